"""Chooses what the model sees of a support: all of it, or windows around its small objects."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Int, UInt8

from fewshot_jax.inference import tiles
from fewshot_jax.reading import squashing
from fewshot_jax.reading.masks import Key, Mask

Picture = UInt8[np.ndarray, "_h _w 3"]

LARGE = 2  # In model inputs. Cutting up a picture with shorter sides would show little more.
_SMALL = 0.005  # Of a picture: five cells of a 32 × 32 grid of features.
_LONG = 4  # The ratio of sides from which squashing distorts too much.
CONTEXT = 3  # A window's side, in its object's.
_MOST_WINDOWS = 4
_KEPT_PIXELS = 2**20


class View(NamedTuple):
    """A modest picture keeps its pixels, for any model. A larger one is held at the input size."""

    picture: Picture
    masks: dict[Key, Mask]  # Of all the classes in it. None is empty.
    subjects: tuple[Key, ...]  # The classes that it is an example of.
    side: int  # The longer one, in the support's pixels.

    def mask(self, keys: Iterable[Key]) -> Mask:
        return np.logical_or.reduce([self.masks[key] for key in keys])

    def renamed(self, keys: Mapping[Key, Key]) -> "View":
        masks = {keys.get(key, key): mask for key, mask in self.masks.items()}
        return self._replace(masks=masks, subjects=tuple(keys.get(k, k) for k in self.subjects))


def of(picture: Picture, masks: Mapping[Key, Mask], size: int) -> tuple[View, ...]:
    """Every class of `masks` is the subject of a view."""
    windows = {key: [*_windows(mask, size)] for key, mask in masks.items()}
    subjects: dict[tuple[int, ...], list[Key]] = {} if masks else {_whole(picture.shape): []}
    for key, boxes in windows.items():
        for box in boxes or [_whole(picture.shape)]:
            subjects.setdefault(box, []).append(key)
    return tuple(_view(picture, masks, box, keys, size) for box, keys in subjects.items())


def squash_mask(mask: Mask, size: int) -> Bool[np.ndarray, "s s"]:
    """Never loses a whole mask: one that falls between the samples keeps the cells it touches."""
    squashed = squashing.squash_mask(mask, size)
    if not squashed.any():
        rows, columns = np.nonzero(mask)
        squashed[rows * size // mask.shape[0], columns * size // mask.shape[1]] = True
    return squashed


def objects(
    mask: Mask,
) -> tuple[Int[np.ndarray, "n 2"], Int[np.ndarray, "n 2"], Int[np.ndarray, " n"]]:
    """Returns the connected parts' (top, left), (height, width) and areas, the largest first."""
    stats = cv2.connectedComponentsWithStats(np.ascontiguousarray(mask).view(np.uint8))[2][1:]
    stats = stats[np.argsort(-stats[:, 4], kind="stable")]
    return stats[:, 1::-1], stats[:, 3:1:-1], stats[:, 4]


def _whole(shape: tuple[int, ...]) -> tuple[int, ...]:
    return 0, 0, *shape[:2]


def _windows(mask: Mask, size: int) -> Iterator[tuple[int, ...]]:
    """Yields (top, left, bottom, right) around the largest objects, if that is worth its cost."""
    shape = np.array(mask.shape)
    if shape.max() < LARGE * size:
        return
    corners, extents, areas = objects(mask)
    finest = tiles.tile_shape(mask.shape, tiles.bounded(mask.shape, math.inf))  # Of such a query.
    sides = np.minimum(shape, max(size, *finest, CONTEXT * extents[0].max()))
    hard_to_see = areas[0] < _SMALL * mask.size or shape.max() >= _LONG * shape.min()
    if not hard_to_see or math.prod(sides) * LARGE**2 > mask.size:
        return
    centres = (corners + extents // 2)[areas >= areas[0] / 10]  # The rest are specks.
    for _ in range(_MOST_WINDOWS):
        if len(centres):
            start = (centres[0] - sides // 2).clip(0, shape - sides)
            yield *start.tolist(), *(start + sides).tolist()
            centres = centres[((centres < start) | (centres >= start + sides)).any(1)]


def _view(
    picture: Picture, masks: Mapping[Key, Mask], box: tuple[int, ...], keys: list[Key], size: int
) -> View:
    top, left, bottom, right = box
    window, side = np.s_[top:bottom, left:right], max(bottom - top, right - left)
    part = picture[window].copy()  # A slice would keep the whole picture in memory.
    inside = {key: mask[window].copy() for key, mask in masks.items() if mask[window].any()}
    if part[..., 0].size > _KEPT_PIXELS:
        part = squashing.squash_picture(part, size)
        inside = {key: squash_mask(mask, size) for key, mask in inside.items()}
    return View(part, inside, tuple(key for key in keys if key in inside), side)
