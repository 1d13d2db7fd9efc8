"""Fit a critic's weights by ridge regression, within each context."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from server.network import Floats
from server.words import words

# With the critic, a sure reply should score this many nats over a surely bad one.
NATS = 30
# Stock phrases are the safest, so without a cost the critic would pick little else.
STOCK_NATS, STOCK_SHARE = 5, 0.03
# On features of variance 1. Held-out contexts choose one.
PENALTIES = (1e3, 3e3, 1e4, 3e4, 1e5, 3e5)
LENGTH_GAIN = 100  # which all but frees that feature from the penalty


class Group(NamedTuple):
    """One context's replies, a row each."""

    features: Floats  # as `server.critic.features` gives them
    logprobs: Floats
    good: NDArray[np.bool_]
    stock: Floats


def stock_shares(replies: Sequence[Sequence[str]]) -> list[Floats]:
    """For each context's replies, how much of each is word pairs that many contexts get."""
    pairs = [[list(pairwise(words(reply))) for reply in group] for group in replies]
    users = Counter(pair for group in pairs for pair in set(chain(*group)))
    stock = {pair for pair, count in users.items() if count > STOCK_SHARE * len(replies)}
    return [
        np.array([fmean(p in stock for p in own) if own else 1 for own in group], np.float32)
        for group in pairs
    ]


def ridge(groups: Sequence[Group], penalties: Sequence[float]) -> list[Floats]:
    """For each penalty, weights whose term, added to the log-probability, predicts the merit.

    Only differences within a context count: those are all that ranking uses.
    """
    wanted = [NATS * g.good - STOCK_NATS * g.stock - g.logprobs for g in groups]
    y = np.concatenate([values - values.mean() for values in wanted]).astype(np.float32)
    x = np.concatenate([group.features - group.features.mean(0) for group in groups])
    scale = x.std(0) + 1e-4
    scale[-2] /= LENGTH_GAIN
    x /= scale
    gram, moments = (x.T @ x).astype(np.float64), x.T @ y
    mean = np.mean([group.features.mean(0) for group in groups], axis=0)
    found = []
    for penalty in penalties:
        weights = np.linalg.solve(gram + penalty * np.eye(len(gram)), moments) / scale
        weights[-1] -= weights @ mean  # a typical reply gets 0
        found.append(weights.astype(np.float32))
    return found


def ranked_right(groups: Sequence[Group], weights: Floats) -> float:
    """How often a good reply outscores a bad one, on average over the contexts."""
    shares = []
    for group in groups:
        scores = group.logprobs + group.features @ weights
        shares.append((scores[group.good, None] > scores[~group.good]).mean())
    return fmean(shares)


def fit(learned: Sequence[Group], held_out: Sequence[Group]) -> tuple[Floats, float]:
    """Weights from all of the groups, and how well their penalty did without the held-out ones."""
    shares = [ranked_right(held_out, weights) for weights in ridge(learned, PENALTIES)]
    (weights,) = ridge([*learned, *held_out], [PENALTIES[np.argmax(shares)]])
    return weights, max(shares)
