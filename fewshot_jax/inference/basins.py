"""A watershed: divides a map among its hills, and finds the passes between them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_AROUND = [(y, x) for y in range(3) for x in range(3)]


class Pass(NamedTuple):
    height: float
    one: int
    other: int


def hills(
    height: Float[np.ndarray, "h w"],
) -> tuple[Int[np.ndarray, "h w"], Float[np.ndarray, " hills"]]:
    """Returns the hill that each pixel climbs, and their summits. Hill 0 is all that is at 0."""
    padded, (rows, columns) = np.pad(height, 1), height.shape
    here = np.arange(height.size).reshape(height.shape)
    uphill, steepest = here.copy(), np.zeros_like(height)
    for y, x in _AROUND:
        slope = (padded[y : y + rows, x : x + columns] - height) / (np.hypot(y - 1, x - 1) or 1)
        better = (slope > steepest) & (height > 0)
        uphill[better], steepest[better] = here[better] + (y - 1) * columns + x - 1, slope[better]
    summit = uphill.ravel()
    while not np.array_equal(summit, further := summit[summit]):
        summit = further
    tops = (uphill == here).ravel() & (height.ravel() > 0)
    numbers = (np.cumsum(tops) * tops)[summit].reshape(height.shape)
    return numbers, np.append(0, height.ravel()[tops])


def passes(numbers: Int[np.ndarray, "h w"], height: Float[np.ndarray, "h w"]) -> list[Pass]:
    """Returns the highest crossing between each two hills that touch, the highest first."""
    found = []
    head, tail, whole = slice(-1), slice(1, None), slice(None)
    for a, b in (
        ((head, whole), (tail, whole)),
        ((whole, head), (whole, tail)),
        ((head, head), (tail, tail)),
        ((head, tail), (tail, head)),
    ):
        border = (numbers[a] != numbers[b]) & (numbers[a] > 0) & (numbers[b] > 0)
        pairs = np.sort([numbers[a][border], numbers[b][border]], 0)
        found.append(np.vstack([np.minimum(height[a][border], height[b][border]), pairs]))
    crossings = np.hstack(found)
    crossings = crossings[:, np.argsort(-crossings[0], kind="stable")]
    firsts = np.sort(np.unique(crossings[1] * (numbers.max() + 1) + crossings[2], True)[1])
    return [Pass(level, int(a), int(b)) for level, a, b in crossings[:, firsts].T.tolist()]
