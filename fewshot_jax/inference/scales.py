"""Chooses how finely to tile a query, so that the model sees it as it saw the supports.

Sizes alone cannot say. A query with eight times the support's pixels may be the same scene from a
better camera, or eight times as much scene. The model's features then decide.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fewshot_jax.inference import tiles
from fewshot_jax.inference.looks import Look
from fewshot_jax.inference.tiles import Shape, Window
from fewshot_jax.inference.views import LARGE

_ALIKE = 1.8  # Sides within this ratio are of about one size.
_PROBES = ((0.5, 0.5), (0.2, 0.8), (0.8, 0.25))  # Where the tiles that are tried lie.
# These three were set on mosaics and on single pictures of eight kinds, with DINOv2's features.
_BUSIER = 0.04  # How much less smooth than the supports a query must be, for tiles to be tried.
_SMOOTHNESS = 3.0  # Its weight in `_unlikeness`.
_BETTER = 0.25  # By how much tiles must beat the whole.


class Framing(NamedTuple):
    """How one support shows a class."""

    shape: Shape  # The support's.
    side: int  # The longer one of what the model sees.

    @property
    def zoom(self) -> float:
        return max(self.shape) / self.side


def from_sizes(shape: Shape, framings: Sequence[Framing], size: int) -> int | None:
    """Returns a class's count of tiles, or None where the sizes leave it open."""
    if max(shape) < LARGE * size:
        return 1
    alike = [framing for framing in framings if _alike(shape, framing.shape)]
    usual = sorted(alike or framings, key=lambda framing: framing.zoom)[len(alike or framings) // 2]
    if alike:
        return tiles.bounded(shape, usual.zoom)
    if usual.zoom > 1:  # Between the supports' framing and their pixel size.
        return tiles.bounded(shape, math.sqrt(usual.zoom * max(shape) / usual.side))
    return None


def from_looks(
    shape: Shape,
    framings: Sequence[Framing],
    supports: Sequence[Look],
    look_at: Callable[[Window], Look],
) -> int:
    """Returns the count, down to the supports' pixel size, whose tiles look most like them."""
    by_pixels = max(shape) / statistics.median(framing.side for framing in framings)
    finest = tiles.bounded(shape, max(by_pixels, max(shape) / min(shape) / 2))
    smoothness = statistics.median(look.smoothness for look in supports)
    if finest == 1 or (whole := look_at(np.s_[:, :])).smoothness > smoothness - _BUSIER:
        return 1
    costs = {1: _unlikeness([whole], supports, smoothness) - _BETTER}
    for count in sorted({round(finest / step) for step in (1, 2, 4)} - {0, 1}):
        seen = [look_at(_probe(shape, count, place)) for place in _PROBES]
        costs[count] = _unlikeness(seen, supports, smoothness)
    return min(costs, key=costs.__getitem__)


def _unlikeness(seen: Sequence[Look], supports: Sequence[Look], smoothness: float) -> float:
    likeness = statistics.mean(max(map(look.likeness, supports)) for look in seen)
    apart = abs(statistics.mean(look.smoothness for look in seen) - smoothness)
    return math.log(max(1 - likeness, 1e-3)) + _SMOOTHNESS * apart


def _probe(shape: Shape, count: int, place: tuple[float, float]) -> Window:
    height, width = tiles.tile_shape(shape, count)
    top, left = int(place[0] * (shape[0] - height)), int(place[1] * (shape[1] - width))
    return slice(top, top + height), slice(left, left + width)


def _alike(a: Shape, b: Shape) -> bool:
    return all(max(pair) < _ALIKE * min(pair) for pair in zip(sorted(a), sorted(b), strict=True))
