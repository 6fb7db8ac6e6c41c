"""Masks as polygons, for tools that know neither masks nor holes."""

import itertools
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8
from pycocotools import mask as rle

from fewshot_jax.exports.regions import Region

Path = Int[np.ndarray, "_points 2"]  # As x, y in half pixels.
Polygon = Float[np.ndarray, "_points 2"]  # As x, y in pixels, from the picture's top left corner.

# Some tools fill the pixels whose centres are inside, and some all that the outline touches. They
# agree on an outline that runs this far inside the pixels' edges.
_INSET = 0.05
_TOLERANCES = (2.0, 1.0)  # In half pixels: how far an outline may stray to have fewer corners.
_LEAST_IOU = 0.99
_SHORT = 32  # In half pixels. A shorter stretch, as around a small hole, keeps every corner.


def polygons(region: Region) -> Iterator[Polygon]:
    """Yields one for each connected part, with each hole joined to it by a slit of no width."""
    # At twice the size even a single pixel has four corners. The margin ends each walk upwards.
    halves = np.pad(region.inside, 1).repeat(2, 0).repeat(2, 1).view(np.uint8)
    found, tree = cv2.findContours(halves, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    rings = [(ring[:, 0], parent >= 0) for ring, parent in zip(found, tree[0, :, 3], strict=True)]
    slits = dict(_slit(ring, halves) for ring, is_hole in rings if is_hole)
    for ring in (ring for ring, is_hole in rings if not is_hole):
        yield _fewest_corners([*_stretches(ring, slits)]) - 1 + region.box[:2]


def _slit(hole: Path, halves: UInt8[np.ndarray, "h w"]) -> tuple[tuple[int, int], Path]:
    """Returns where a slit from the hole's top meets another ring, and the hole from that top."""
    hole = np.roll(hole, -hole[:, 1].argmin(), axis=0)
    x, y = map(int, hole[0])
    return (x, y - int(halves[y::-1, x].argmin()) + 1), hole


def _stretches(outline: Path, slits: dict[tuple[int, int], Path]) -> Iterator[Path]:
    """Walks an outline, and around each hole whose slit it passes. It uses those `slits` up."""
    pending = [(outline, True)]  # Not by recursion, since holes may hang from holes by thousands.
    while pending:
        path, is_ring = pending.pop()
        if not is_ring:
            yield path
            continue
        path, start, route = np.concatenate([path, path[:1]]), 0, []
        for i, (x, y) in enumerate(path.tolist() if slits else ()):
            if (x, y) in slits:
                route += [(path[start : i + 1], False), (slits.pop((x, y)), True)]
                start = i
        pending += [(path[start:], False), *route[::-1]]


def _fewest_corners(stretches: list[Path]) -> Polygon:
    exact = _simplified(stretches, 0.0)
    origin = np.floor(exact.min(0))
    width, height = map(int, np.ceil(exact.max(0) - origin))
    wanted, _ = _filled(exact - origin, height, width)
    for tolerance in _TOLERANCES:
        simple = _simplified(stretches, tolerance)
        if not 2 < len(simple) < len(exact):
            continue
        drawn = _filled(simple - origin, height, width)
        if all((wanted & x).sum() >= _LEAST_IOU * (wanted | x).sum() for x in drawn):
            return simple
    return exact


def _simplified(stretches: list[Path], tolerance: float) -> Polygon:
    """Keeps the ends of each stretch, so that the two sides of a slit stay together."""
    parts: list[Any] = []
    for path in stretches:
        middle = len(path) // 2  # OpenCV would move the ends of a path that returns to its start.
        for half in (path[: middle + 1], path[middle:]):
            parts += [
                cv2.approxPolyDP(half, tolerance * (len(path) > _SHORT), False)[:, 0].tolist()
            ]
    corners = np.array([point for point, _ in itertools.groupby(itertools.chain(*parts))][:-1])
    return corners // 2 + np.where(corners % 2, 1 - _INSET, _INSET)


def _filled(polygon: Polygon, height: int, width: int) -> list[Bool[np.ndarray, "h w"]]:
    """Returns the pixels whose centres are inside, and those that the polygon touches."""
    (runs,) = rle.frPyObjects([polygon.ravel().tolist()], height, width)
    touched = cv2.fillPoly(np.zeros((height, width), np.uint8), [polygon.astype(np.int32)], (1,))
    return [rle.decode(runs) > 0, touched > 0]
