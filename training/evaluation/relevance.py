"""How near each reply is to the human one."""

from collections.abc import Mapping, Sequence

import numpy as np
from rapidfuzz.distance import LCSseq
from sacrebleu.metrics.bleu import BLEU, MAX_NGRAM_ORDER

from server.network import Floats
from server.words import words
from training.evaluation.measure import Measure, Rows, mean

EMBEDDING_SCORES = ("embedding_greedy", "embedding_average", "embedding_extreme")


def bleu(replies: Sequence[str], references: Sequence[str]) -> Measure:
    """Corpus BLEU with sacrebleu's defaults, but without case."""
    metric = BLEU(lowercase=True)
    scores = [metric.corpus_score([a], [[b]]) for a, b in zip(replies, references, strict=True)]
    table = np.array([[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scores])

    def on(rows: Rows) -> float:
        length, reference_length, *sums = table[rows].sum(0).tolist()
        matched, totals = sums[:MAX_NGRAM_ORDER], sums[MAX_NGRAM_ORDER:]
        return BLEU.compute_bleu(matched, totals, length, reference_length, "exp").score

    return Measure(len(table), on)


def rouge_l(reply: Sequence[str], reference: Sequence[str]) -> float:
    """The F1 of the longest common subsequence."""
    return 2 * LCSseq.similarity(reply, reference) / (len(reply) + len(reference))


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-12)
    return unit


def _extremes(vectors: Floats) -> Floats:
    return np.take_along_axis(vectors, np.abs(vectors).argmax(0)[None], 0).ravel()


def embedding_scores(reply: Floats, reference: Floats) -> tuple[float, float, float]:
    """Greedy, average and extreme, from a row per word. Greedy is the mean of both directions."""
    if not len(reply) or not len(reference):
        return 0, 0, 0
    cosines = _unit(reply) @ _unit(reference).T
    return (
        float(cosines.max(0).mean() + cosines.max(1).mean()) / 2,
        float(_unit(reply.mean(0)) @ _unit(reference.mean(0))),
        float(_unit(_extremes(reply)) @ _unit(_extremes(reference))),
    )


def relevance_measures(
    replies: Sequence[str], references: Sequence[str], vectors: Mapping[str, Floats]
) -> dict[str, Measure]:
    def embed(text: Sequence[str]) -> Floats:
        return np.array([vectors[word] for word in text if word in vectors])

    pairs = [(words(a), words(b)) for a, b in zip(replies, references, strict=True)]
    columns = zip(*(embedding_scores(embed(a), embed(b)) for a, b in pairs), strict=True)
    return {
        "bleu": bleu(replies, references),
        "rouge_l": mean([rouge_l(a, b) for a, b in pairs]),
        **{name: mean(column) for name, column in zip(EMBEDDING_SCORES, columns, strict=True)},
    }
