"""A picture with its keypoints and its object's box, and changes that move all three together."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from fewshot_jax.matching.flow import Points


class View(NamedTuple):
    picture: UInt8[np.ndarray, "h w 3"]
    points: Points
    box: Float[np.ndarray, "2 2"]  # Two opposite corners, as points.

    @property
    def sides(self) -> Float[np.ndarray, " 2"]:
        """The width and the height."""
        return np.array(self.picture.shape[1::-1], float)


def squash_picture(picture: UInt8[np.ndarray, "h w 3"], size: int) -> UInt8[np.ndarray, "s s 3"]:
    """Pillow's resize antialiases, unlike OpenCV's, which segmentation uses."""
    return np.asarray(Image.fromarray(picture).resize((size, size), Image.Resampling.BILINEAR))


def squash(view: View, size: int) -> View:
    scale = size / view.sides
    return View(squash_picture(view.picture, size), view.points * scale, view.box * scale)


def mirror(view: View) -> View:
    points, box = (x * (-1, 1) + (view.sides[0], 0) for x in (view.points, view.box))
    return View(view.picture[:, ::-1], points, box)


def random_crop(view: View, rng: np.random.Generator) -> View:
    """Cuts each edge anywhere between the picture's and the object's, and keeps every keypoint."""
    kept, sides = np.vstack([view.box, view.points]), view.sides.astype(int)
    low = np.clip(np.floor(kept.min(0)).astype(int), 0, sides - 1)
    high = np.clip(np.floor(kept.max(0)).astype(int) + 1, 1, sides)
    left, top = corner = rng.integers(0, low, endpoint=True)
    right, bottom = rng.integers(high, sides, endpoint=True)
    return View(view.picture[top:bottom, left:right], view.points - corner, view.box - corner)
