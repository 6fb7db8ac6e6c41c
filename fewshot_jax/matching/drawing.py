"""Shows matches: as lines between two pictures, and as one picture warped onto the other."""

import colorsys

import cv2
import numpy as np
from PIL import Image, ImageDraw

from fewshot_jax.evaluation.pictures import Picture
from fewshot_jax.matching.flow import Flow, Points

_HEIGHT = 512  # Of the two pictures, side by side.
_WIDEST = 4 * _HEIGHT
_LONGEST = 4096  # A warp needs several arrays of floats as large as its picture.


def dots(picture: Picture, points: Points) -> Picture:
    """Marks the points. The same index has the same colour in any picture."""
    image = Image.fromarray(picture)
    draw, radius = ImageDraw.Draw(image), max(min(image.size) / 70, 2)
    for i, point in enumerate(points):
        draw.circle(tuple(point), radius, _colour(i), "white")
    return np.asarray(image)


def lines(left: Picture, starts: Points, right: Picture, ends: Points) -> Picture:
    """Lays two pictures side by side, and joins their points."""
    (left, starts), (right, ends) = _at_height(left, starts), _at_height(right, ends)
    image = Image.fromarray(np.hstack([dots(left, starts), dots(right, ends)]))
    for i, (start, (x, y)) in enumerate(zip(starts, ends, strict=True)):
        ImageDraw.Draw(image).line((*start, x + left.shape[1], y), _colour(i), 2)
    return np.asarray(image)


def warp(source: Picture, flow: Flow, shape: tuple[int, ...]) -> Picture:
    """Gives the source the pose of a target of this shape. What lies outside it is black."""
    size = _limited(shape)
    source = cv2.resize(source, _limited(source.shape), interpolation=cv2.INTER_AREA)
    shift = cv2.resize(flow.astype(np.float32), size) / len(flow)  # In shares of the sides.
    x, y = ((np.arange(side, dtype=np.float32) + 0.5) / side for side in size)
    columns = (x + shift[..., 0]) * source.shape[1] - 0.5
    rows = (y[:, None] + shift[..., 1]) * source.shape[0] - 0.5
    return cv2.remap(source, columns, rows, cv2.INTER_LINEAR)


def _limited(shape: tuple[int, ...]) -> tuple[int, int]:
    scale = min(_LONGEST / max(shape[:2]), 1)
    return max(round(shape[1] * scale), 1), max(round(shape[0] * scale), 1)


def _at_height(picture: Picture, points: Points) -> tuple[Picture, Points]:
    height, width = picture.shape[:2]
    size = min(max(round(width * _HEIGHT / height), 1), _WIDEST), _HEIGHT
    resized = Image.fromarray(picture).resize(size)
    return np.asarray(resized), points * size / (width, height)


def _colour(index: int) -> tuple[int, ...]:
    """Steps round the hues by the golden ratio, so that neighbours differ most."""
    return tuple(round(255 * x) for x in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.9, 1))
