"""What every export is written from: pictures, and the regions in them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Integer
from pycocotools import mask as rle

Classes = Mapping[int, str]  # Names by id, without the background.


class Region(NamedTuple):
    """One object, or all of a class. It is small, and `Region(*fields)` restores it from JSON."""

    class_id: int
    box: Sequence[int]  # Left, top, width and height.
    runs: str  # The mask inside the box, in COCO's compressed run lengths.
    score: float | None = None

    @staticmethod
    def of(
        class_id: int,
        mask: Bool[np.ndarray, "h w"],
        score: float | None = None,
        origin: tuple[int, int] = (0, 0),
    ) -> "Region":
        """The mask may be a part of the picture, whose top left pixel is at `origin`, as x, y."""
        x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
        inside = np.asfortranarray(mask[y : y + height, x : x + width], np.uint8)
        runs = rle.encode(inside)["counts"].decode() if width else ""
        box = int(origin[0] + x), int(origin[1] + y), width, height
        return Region(int(class_id), box, runs, None if score is None else float(score))

    @property
    def inside(self) -> Bool[np.ndarray, "height width"]:
        """The mask inside the box."""
        return np.ascontiguousarray(rle.decode({"size": self.box[:1:-1], "counts": self.runs}) > 0)


class Picture(NamedTuple):
    name: str  # As `relative_names` gives it.
    size: Sequence[int]  # Height and width, upright.
    regions: Sequence[Region]

    @property
    def shown(self) -> list[Region]:
        """No tool takes a region without pixels."""
        return [region for region in self.regions if region.runs]


def by_class(
    labels: Integer[np.ndarray, "h w"], scores: Mapping[int, float | None]
) -> list[Region]:
    """Returns a region for each id in `scores` that has pixels."""
    regions = (Region.of(id_, labels == id_, score) for id_, score in scores.items())
    return [region for region in regions if region.runs]
