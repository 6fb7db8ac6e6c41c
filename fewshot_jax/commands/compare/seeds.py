"""How much a score would move with other training seeds. docs/compare.md gives the method."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fewshot_jax.evaluation import intervals
from fewshot_jax.evaluation.intervals import Estimate, Interval

Scores = Sequence[float]  # Of one trained method, with one for each seed.


class _Spread(NamedTuple):
    seeds: int
    variance: float


def deviation(scores: Scores) -> float | None:
    return float(np.std(scores, ddof=1)) if len(scores) > 1 else None


def interval(estimate: Estimate, *methods: Scores) -> Interval | None:
    """Widens the interval over pictures by the seeds of the methods that `estimate` rests on."""
    pictures = intervals.reach(estimate)
    if pictures is None:
        return None
    return intervals.around(estimate, math.hypot(pictures, reach(*methods)))


def reach(*methods: Scores) -> float:
    """Returns half the width of the 95% interval of one mean, or of the difference of two.

    Welch's is too narrow where one side has very few seeds, and Student's where the spreads differ,
    so this is the wider of the two. In Student's, a lone seed is lent the other side's spread.
    """
    known = [_Spread(len(x), float(np.var(x, ddof=1))) for x in methods if len(x) > 1]
    if not any(spread.variance for spread in known):
        return 0
    freedom = sum(spread.seeds - 1 for spread in known)
    pooled = sum((spread.seeds - 1) * spread.variance for spread in known) / freedom
    student = intervals.student(sum(pooled / max(len(x), 1) for x in methods), freedom)

    total = sum(spread.variance / spread.seeds for spread in known)
    parts = sum((spread.variance / spread.seeds) ** 2 / (spread.seeds - 1) for spread in known)
    return max(student, intervals.student(total, total**2 / parts))
