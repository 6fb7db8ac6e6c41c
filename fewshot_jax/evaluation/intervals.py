"""How much a score would move on other pictures of the same classes: a jackknife by picture.

Episodes share their queries and supports, so they are not independent, and more of them on the
same pictures must not narrow the interval for ever. docs/evaluation.md gives the method.
"""

import collections
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Int, Real

from fewshot_jax.protocols import Row

Interval = tuple[float, float]
Column = Real[np.ndarray, " rows"]

MIN_QUERIES = 10  # Different pictures. Fewer say too little about their own spread.


class Estimate(NamedTuple):
    """A score in percent, with each row's part in it and in its error."""

    score: float
    pictures: list[tuple[str, ...]]  # Each row's query, and then its supports.
    shares: Column
    errors: Column
    least: float = 0  # That such a score can be.


def miou(rows: Sequence[Row]) -> Estimate:
    classes, tp, fp, fn = (np.array([r[key] for r in rows]) for key in ("class", "tp", "fp", "fn"))
    pictures = [
        tuple(r.get("originals", {}).get(id_, id_) for id_ in (r["query"], *r["supports"]))
        for r in rows
    ]
    return of_ratios(pictures, classes, tp, tp + fp + fn, pooled=False)


def of_ratios(
    pictures: Sequence[tuple[str, ...]],
    classes: Int[np.ndarray, " rows"],
    parts: Column,
    wholes: Column,
    pooled: bool,
) -> Estimate:
    """Averages each class's Σ parts / Σ wholes: alike, or by its wholes if they are `pooled`."""
    group = _numbered(classes.tolist())
    totals = np.bincount(group, wholes)
    ratios = 100 * np.bincount(group, parts) / np.maximum(totals, 1)
    weights = totals / totals.sum() if pooled else np.full(len(totals), 1 / len(totals))
    score = float(weights @ ratios)

    query = _numbered(zip(group, (shown[0] for shown in pictures), strict=True))
    rest = totals[group] - np.bincount(query, wholes)[query]
    # Over a query's rows, these sum to what its class's ratio would lose without that picture.
    errors = (100 * parts - ratios[group] * wholes) / np.maximum(rest, 1)
    # A class with one query shows no spread. Its distance from the other classes stands in.
    counts = np.bincount(group)[group]
    errors = np.where(rest, errors, (ratios[group] - score) / counts)
    return Estimate(score, [*pictures], weights[group] / counts, weights[group] * errors)


def mean(estimates: Sequence[Estimate]) -> Estimate:
    """Averages folds, which may share pictures."""
    return Estimate(
        float(np.mean([e.score for e in estimates])),
        [shown for e in estimates for shown in e.pictures],
        np.concatenate([e.shares for e in estimates]) / len(estimates),
        np.concatenate([e.errors for e in estimates]) / len(estimates),
        estimates[0].least,
    )


def difference(a: Estimate, b: Estimate) -> Estimate:
    """Returns a − b. What a picture does to both cancels."""
    shares, errors = np.r_[a.shares, b.shares] / 2, np.r_[a.errors, -b.errors]
    return Estimate(a.score - b.score, a.pictures + b.pictures, shares, errors, least=-100)


def interval(estimate: Estimate) -> Interval | None:
    """Returns the 95% interval, or None where there are too few pictures."""
    half = reach(estimate)
    return None if half is None else around(estimate, half)


def around(estimate: Estimate, half: float) -> Interval:
    return max(estimate.score - half, estimate.least), min(estimate.score + half, 100)


def reach(estimate: Estimate) -> float | None:
    """Returns half of the interval's width, before it is cut off."""
    query = _numbered(shown[0] for shown in estimate.pictures)
    shares, queries = np.bincount(query, estimate.shares), np.bincount(query, estimate.errors) ** 2
    if len(queries) < MIN_QUERIES:
        return None
    variance = max(
        _variance(estimate),
        queries.sum(),  # That estimate is noisy, and supports can only add to this one.
        # A rare class's two pictures may agree by chance, so all lend it their spread.
        np.mean(queries / shares**2) * np.sum(shares**2),
    )
    # Where a few large objects decide the score, they are all that the variance rests on.
    freedom = queries.sum() ** 2 / np.square(queries).sum() if queries.any() else 1
    return student(float(variance), freedom)


def student(variance: float, freedom: float) -> float:
    return float(scipy.special.stdtrit(freedom, 0.975) * np.sqrt(variance))


def _variance(estimate: Estimate) -> float:
    """Summing by picture counts a row again for each support. Summing by pair takes that back."""
    by_picture = collections.defaultdict[str, float](float)
    by_pair = collections.defaultdict[frozenset[str], float](float)
    for (query, *supports), error in zip(estimate.pictures, estimate.errors.tolist(), strict=True):
        by_picture[query] += error
        for support in dict.fromkeys(supports):
            by_picture[support] += error
            by_pair[frozenset((query, support))] += error
    return sum(x**2 for x in by_picture.values()) - sum(x**2 for x in by_pair.values())


def _numbered(keys: Iterable[Hashable]) -> Int[np.ndarray, " rows"]:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
