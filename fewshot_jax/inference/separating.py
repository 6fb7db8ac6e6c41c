"""Decides where one object of a class ends and the next begins.

A mask is cut at its necks, which are the passes between the hills of its distance from the edge. A
slight neck parts two cells, but not a head from its body, so the supports say which kind this is.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from fewshot_jax.inference import basins

Mask = Bool[np.ndarray, "h w"]
Numbers = Int[np.ndarray, "h w"]  # Each pixel's object, from 1 and without gaps.

_DEEPEST = 32  # Pixels. A thicker part is looked at more coarsely.
_RIPPLE, _RIPPLE_PIXELS = 0.04, 0.3  # A neck that narrows by less is no neck.
_OVAL = 0.965  # Cells and fruit are above it, and few people, animals or vehicles.
_SPECK, _FAINT = 0.01, 0.6  # Of the largest object's area and sureness. Less is no object.


class Example(NamedTuple):
    """What the supports show of a class's objects."""

    oval: bool


class _Part(NamedTuple):
    radius: float  # Of the largest disc in it.
    moments: Float[np.ndarray, "6"]

    @property
    def area(self) -> float:
        return float(self.moments[0])

    @property
    def ovalness(self) -> float:
        """1 for an ellipse, 0.95 for a rectangle and 0.83 for a triangle."""
        _, x, y, xx, xy, yy = (self.moments / self.area).tolist()
        spread = (xx - x * x + 1 / 12) * (yy - y * y + 1 / 12) - (xy - x * y) ** 2
        return self.area / (4 * math.pi * math.sqrt(spread))


Apart = Callable[[_Part, _Part, float], bool]  # Of two parts, and half the width of their neck.


def example(masks: Iterable[Bool[np.ndarray, "_h _w"]]) -> Example:
    parts = [part for mask in masks for part in _parts(_cut(mask, _ovals_apart))]
    ovalness = np.average([p.ovalness for p in parts], weights=[p.area for p in parts])
    return Example(bool(ovalness > _OVAL))


def separate(mask: Mask, probability: Float[np.ndarray, "h w"], example: Example) -> Numbers:
    numbers = _cut(mask, _ovals_apart if example.oval else _figures_apart)
    owners, values = numbers[mask], probability[mask]
    areas = np.bincount(owners)
    # Counted from a half, or from the threshold where that is lower.
    sureness = np.bincount(owners, values - min(values.min(), 0.5)) / np.maximum(areas, 1)
    kept = (areas > _SPECK * areas.max()) & (sureness >= _FAINT * sureness[areas.argmax()])
    return (np.cumsum(kept, dtype=np.int32) * kept)[numbers]


def _has_neck(one: _Part, other: _Part, neck: float) -> bool:
    radius = min(one.radius, other.radius)
    return radius - neck > max(_RIPPLE * radius, _RIPPLE_PIXELS)


def _ovals_apart(one: _Part, other: _Part, neck: float) -> bool:
    """A part that is much the smaller is a bump."""
    return min(one.area, other.area) > 0.05 * max(one.area, other.area)


def _figures_apart(one: _Part, other: _Part, neck: float) -> bool:
    alike = min(one.area, other.area) > 0.3 * max(one.area, other.area)
    return alike and neck < 0.3 * min(one.radius, other.radius)


def _cut(mask: Mask, apart: Apart) -> Numbers:
    _, blobs, boxes, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    numbers, count = np.zeros(mask.shape, np.int32), 0
    for blob, (left, top, width, height, _) in enumerate(boxes.tolist()[1:], 1):
        # With a rim of background, but where the picture ends and the object may go on.
        box = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
        inside = blobs[box] == blob
        own = _cut_blob(inside, apart)[inside]
        numbers[box][inside] = count + own
        count += int(own.max())
    return numbers


def _cut_blob(inside: Mask, apart: Apart) -> Numbers:
    depth = cv2.distanceTransform(inside.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    if inside.all() or depth.max() <= 2:
        return inside.astype(np.int32)
    step, (height, width) = math.ceil(depth.max() / _DEEPEST), inside.shape
    for axis, length in enumerate(inside.shape):
        depth = np.maximum.reduceat(depth, np.arange(0, length, step), axis)
    depth = cv2.GaussianBlur(depth / step, (0, 0), 1) * (depth > 0)
    hills, radii = basins.hills(depth)
    parts = [p._replace(radius=r) for p, r in zip(_parts(hills), radii[1:].tolist(), strict=True)]
    owners = _joined(dict(enumerate(parts, 1)), basins.passes(hills, depth), apart)
    return owners[hills][np.ix_(np.arange(height) // step, np.arange(width) // step)]


def _joined(
    parts: dict[int, _Part], passes: list[basins.Pass], apart: Apart
) -> Int[np.ndarray, " hills"]:
    """Returns each hill's object. Ripples go first, so that `apart` is asked about whole parts."""
    owner = [*range(len(parts) + 1)]

    def find(hill: int) -> int:
        while owner[hill] != hill:
            owner[hill] = owner[owner[hill]]
            hill = owner[hill]
        return hill

    for stays_apart in (_has_neck, apart, apart):
        for neck, one, other in passes:
            a, b = find(one), find(other)
            if a != b and not stays_apart(parts[a], parts[b], neck):
                kept, gone, owner[b] = parts[a], parts.pop(b), a
                parts[a] = _Part(max(kept.radius, gone.radius), kept.moments + gone.moments)
    return np.unique([*map(find, range(len(owner)))], return_inverse=True)[1].astype(np.int32)


def _parts(numbers: Numbers) -> list[_Part]:
    y, x = np.nonzero(numbers)
    owners = numbers[y, x]
    sums = [np.bincount(owners, term) for term in (None, x, y, x * x, x * y, y * y)]
    return [_Part(0.0, moments) for moments in np.stack(sums, 1)[1:]]
