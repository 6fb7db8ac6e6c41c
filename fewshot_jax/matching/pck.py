"""The percentage of correct keypoints: those within α times a length of their true place."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from fewshot_jax.evaluation import intervals
from fewshot_jax.matching.flow import Points
from fewshot_jax.protocols import Row


def length(
    rule: str, points: Points, box: Float[np.ndarray, "2 2"], sides: Float[np.ndarray, " 2"]
) -> float:
    """Returns the longer side of the source's picture, of its box, or of its keypoints' extent."""
    if rule == "image":
        return float(sides.max())
    if rule == "padded_keypoints":  # The released code's fault: it measures its padding too.
        points = np.vstack([points, (-1, -1)])
    return float(np.ptp(box if rule == "box" else points, axis=0).max())


def correct(moved: Points, truth: Points, length: float, alphas: Sequence[float]) -> list[int]:
    """Counts the correct points at each α."""
    distances = np.linalg.norm(moved - truth, axis=-1)
    return [int((distances <= alpha * length).sum()) for alpha in alphas]


def summarise(
    rows: Sequence[Row], names: Mapping[int, str], alphas: Sequence[float]
) -> dict[str, Any]:
    """Returns the scores at the first α, and the same again for every α."""
    by_alpha = {f"{alphas[i]:g}": _at(i, rows, names) for i in np.argsort(alphas)}
    return by_alpha[f"{alphas[0]:g}"] | {"by_alpha": by_alpha}


def interval(rows: Sequence[Row]) -> intervals.Interval | None:
    """Returns the 95% interval of `pck`."""
    return intervals.interval(estimate(rows))


def estimate(rows: Sequence[Row]) -> intervals.Estimate:
    """A pair's target is its query."""
    pictures = [(row["target"], row["source"]) for row in rows]
    classes, shares = np.array([row["class"] for row in rows]), _shares(rows, "correct", 0) / 100
    return intervals.of_ratios(pictures, classes, shares, np.ones(len(rows)), pooled=True)


def _at(alpha: int, rows: Sequence[Row], names: Mapping[int, str]) -> dict[str, Any]:
    shares = _shares(rows, "correct", alpha)
    classes, points = (np.array([row[key] for row in rows]) for key in ("class", "points"))
    return {
        "pck": float(shares.mean()),
        "pck_per_point": float(np.average(shares, weights=points)),
        "per_class": {
            name: float(shares[classes == c].mean()) if c in classes else None
            for c, name in names.items()
        },
        "baselines": {"identity_pck": float(_shares(rows, "identity", alpha).mean())},
    }


def _shares(rows: Sequence[Row], key: str, alpha: int) -> Float[np.ndarray, " pairs"]:
    return np.array([100 * row[key][alpha] / row["points"] for row in rows])
