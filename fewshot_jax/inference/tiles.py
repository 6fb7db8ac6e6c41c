"""Cuts a picture into overlapping tiles, and blends their answers into one."""

import itertools
import math
import numbers
from typing import Any, Literal

import numpy as np
from jaxtyping import Float

from fewshot_jax.errors import require
from fewshot_jax.inference import voting
from fewshot_jax.inference.voting import Found
from fewshot_jax.models.margins import Margins, resize

Shape = tuple[int, int]
Window = tuple[slice, slice]
Tiles = Literal["auto", "off"] | int  # A count is how many tiles' sides make up the longer side.

_MOST_CHOSEN = 256  # Tiles of one picture, at a scale that the user did not ask for.
_MOST_ASKED = 32  # The largest count that a user may give.
_OVERLAP = 0.25  # The least, of a tile's side.
_MOST_VALUES = 2**26  # In the canvases of all classes.
_EARLIER = 0.05  # The weight of an earlier answer, where a tile's middle has 1.


def check_tiles(tiles: Any) -> None:
    counts = isinstance(tiles, numbers.Integral) and not isinstance(tiles, bool)
    require(
        tiles in range(1, _MOST_ASKED + 1) if counts else tiles in ("auto", "off"),
        f"tiles is {tiles!r}. Give auto, off, or a number from 1 to {_MOST_ASKED}: how many times "
        "a tile's side goes into the picture's longer side.",
    )


def tile_shape(shape: Shape, count: int) -> Shape:
    """Tiles are square, where the picture's shorter side allows it."""
    side = math.ceil(max(shape) / count)
    return min(shape[0], side), min(shape[1], side)


def windows(shape: Shape, count: int) -> list[Window]:
    rows, columns = map(_spans, shape, tile_shape(shape, count))
    return [*itertools.product(rows, columns)]


def bounded(shape: Shape, count: float) -> int:
    """Returns the nearest count that does not make too many tiles."""
    counts = range(1, round(min(count, _MOST_CHOSEN)) + 1)
    over = (n for n in counts if len(windows(shape, n)) > _MOST_CHOSEN)
    return max(next(over, len(counts) + 1) - 1, 1)


def _spans(length: int, side: int) -> list[slice]:
    steps = min(math.ceil((length - side) / (side * (1 - _OVERLAP))), length - side)
    starts = np.linspace(0, length - side, steps + 1).round().astype(int).tolist()
    return [slice(start, start + side) for start in starts]


class Canvas:
    """Gathers the tiles' votes for some classes, at about the resolution that the model gives.

    Each tile's weight falls to nothing at its border, so no seam shows. An `earlier` answer for
    the one class stands wherever no tile is added.
    """

    def __init__(self, shape: Shape, count: int, earlier: Found | None = None) -> None:
        self._shape, self._tile, self._earlier = shape, tile_shape(shape, count), earlier
        self._found: list[Found] = []
        self._sums = np.zeros((0, 0, 0), np.float32)  # The classes' log odds, and the weights.

    def add(self, window: Window, votes: list[Margins]) -> None:
        if self._tile == self._shape:
            self._found = [Found(each, 1.0) for each in votes]
            return
        if not self._sums.size:
            self._sums = np.zeros((len(votes) + 1, *self._grid(votes)), np.float32)
            if self._earlier:
                (self._sums[0],) = _EARLIER * resize(self._earlier.margins, *self._sums.shape[1:])
                self._sums[1] = _EARLIER
        rows, columns = map(_on_grid, window, self._shape, self._sums.shape[1:])
        part = self._sums[:, rows, columns]
        weight = np.outer(*map(_fade, part.shape[1:]))
        for channel, each in zip(part, votes, strict=False):
            channel += weight * voting.log_odds(resize(each, *weight.shape))
        part[-1] += weight

    def found(self) -> list[Found]:
        share = math.prod(self._tile) / math.prod(self._shape)
        return self._found or [Found((x / self._sums[-1])[None], share) for x in self._sums[:-1]]

    def _grid(self, votes: list[Margins]) -> list[int]:
        shape = np.array(self._shape)
        grid = np.minimum(shape, shape * votes[0].shape[1:] / self._tile)
        shrink = min(1, math.sqrt(_MOST_VALUES / len(votes) / grid.prod()))
        return np.ceil(grid * shrink).astype(int).tolist()


def _on_grid(span: slice, length: int, cells: int) -> slice:
    start = min(round(span.start * cells / length), cells - 1)
    return slice(start, max(round(span.stop * cells / length), start + 1))


def _fade(length: int) -> Float[np.ndarray, " length"]:
    return np.sin(np.pi * (np.arange(length, dtype=np.float32) + 0.5) / length) ** 2
