"""A figure that can be taken again on some of its rows, which is what an interval needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.bool_]

HALVES = 400
Z_95 = 1.96
FEWEST_ROWS = 10  # for an interval


@dataclass(frozen=True)
class Measure:
    size: int
    on: Callable[[Rows], float]

    @property
    def value(self) -> float:
        return self.on(np.ones(self.size, dtype=bool))


def ratio(parts: Sequence[float], wholes: Sequence[float]) -> Measure:
    top, bottom = np.array(parts), np.array(wholes)
    return Measure(len(top), lambda rows: float(top[rows].sum() / max(1, bottom[rows].sum())))


def mean(values: Sequence[float]) -> Measure:
    return ratio(values, [1] * len(values))


def margin(first: Measure, second: Measure) -> float | None:
    """Half the width of a paired 95% interval for their difference.

    It comes from random halves of the rows, which vary about as much as bootstrap samples do.
    A bootstrap would repeat rows, and Dist-n and Ent-n would count that as dullness.
    """
    if first.size < FEWEST_ROWS:
        return None
    random = np.random.default_rng(0)
    halves = (random.permutation(first.size) < first.size // 2 for _ in range(HALVES))
    return Z_95 * float(np.std([second.on(rows) - first.on(rows) for rows in halves]))
