"""Diversity and the guards that need only words."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from server.words import PARROT_SHARE, Said, is_dull, words
from training.evaluation.measure import Measure, Rows, mean, ratio

Counts = NDArray[np.intp]


def ngrams(text: Sequence[str], n: int) -> list[tuple[str, ...]]:
    return [tuple(text[start : start + n]) for start in range(len(text) - n + 1)]


def distinct(counts: Counts) -> float:
    return len(counts) / int(counts.sum())


def entropy(counts: Counts) -> float:
    """In nats."""
    return float(np.sum(counts / counts.sum() * np.log(counts.sum() / counts)))


def commonest(counts: Counts) -> float:
    return float(counts.max() / counts.sum())


def pooled(items: Sequence[Sequence[Hashable]], statistic: Callable[[Counts], float]) -> Measure:
    """A statistic of how often each item occurs over all rows; 0 if there are none."""
    numbers: dict[Hashable, int] = {}
    ids = np.array([numbers.setdefault(x, len(numbers)) for row in items for x in row], dtype=int)
    owners = np.repeat(np.arange(len(items)), [len(row) for row in items])

    def on(rows: Rows) -> float:
        counts = np.bincount(ids[rows[owners]])
        return statistic(counts[counts > 0]) if len(counts) else 0.0

    return Measure(len(items), on)


def count_measures(messages: Sequence[str], replies: Sequence[str]) -> dict[str, Measure]:
    texts = [words(reply) for reply in replies]
    grams = {n: [ngrams(text, n) for text in texts] for n in (1, 2, 3, 4)}
    borrowed = [Said([m]).borrowed(reply) for m, reply in zip(messages, replies, strict=True)]
    return {
        "dist_1": pooled(grams[1], distinct),
        "dist_2": pooled(grams[2], distinct),
        "ent_4": pooled(grams[4], entropy),
        "words": mean([len(text) for text in texts]),
        "dull": mean([is_dull(reply) for reply in replies]),
        "commonest_reply": pooled([[tuple(text)] for text in texts], commonest),
        "repeated_trigrams": ratio(
            [len(row) - len(set(row)) for row in grams[3]], [len(row) for row in grams[3]]
        ),
        "parrots": mean([share > PARROT_SHARE for share in borrowed]),
    }
