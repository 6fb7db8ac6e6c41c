"""The pixels that a user's keypoints count in, where a picture has an EXIF orientation."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from fewshot_jax.errors import require
from fewshot_jax.reading.keypoints import Points
from fewshot_jax.reading.pictures import picture_orientation, upright
from fewshot_jax.runtime import documents

_CORNERS = np.array([[(0, 0), (1, 0)], [(0, 1), (1, 1)]])


class Frame(NamedTuple):
    """Relates the user's x and y to shares of the upright picture's sides."""

    size: Int[np.ndarray, " 2"]  # The width and height, as the user has them.
    origin: Int[np.ndarray, " 2"]  # The upright picture's top left corner, in shares of those.
    axes: Int[np.ndarray, "2 2"]  # Where its x and y point.

    def shares(self, points: Points) -> Points:
        return (points / self.size - self.origin) @ self.axes.T

    def points(self, shares: Points) -> Points:
        return (self.origin + shares @ self.axes) * self.size


def frame(picture: Path, shape: tuple[int, ...], drawn_on: str) -> Frame:
    """`shape` is the upright picture's."""
    corners = upright(_CORNERS, picture_orientation(picture) if drawn_on == "stored" else 1)
    axes = np.stack([corners[0, 1], corners[1, 0]]) - corners[0, 0]
    return Frame(np.array(shape[1::-1]) @ np.abs(axes), corners[0, 0], axes)


def check_known(picture: Path, keypoints: Path, drawn_on: str) -> None:
    """labelme turns a picture upright. Pillow and MATLAB, for two, leave it as it is stored."""
    if drawn_on != "auto" or picture_orientation(picture) == 1:
        return
    is_json = keypoints.suffix.lower() == ".json"
    require(
        is_json and documents.mentions(keypoints, '"shapes"'),
        f"{keypoints} is ambiguous: {picture} has an EXIF orientation, which some tools apply and "
        "others ignore. Pass --drawn-on upright if the points count in the picture as viewers show "
        "it, or --drawn-on stored if in its pixels as they lie in the file.",
    )
