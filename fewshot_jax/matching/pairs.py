"""What a benchmark's reader offers: pairs of pictures, and a way to read each one's keypoints."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import require
from fewshot_jax.reading.keypoints import read_matlab
from fewshot_jax.runtime import files


class Annotation(NamedTuple):
    """The source's, then the target's, in their own pixels."""

    points: Float[np.ndarray, "2 points 2"]
    boxes: Float[np.ndarray, "2 2 2"]


class Pair(NamedTuple):
    id: str  # The same only for the same keypoints.
    class_name: str
    source: str  # A path in the data folder.
    target: str
    annotate: Callable[[], Annotation]
    files: Sequence[Path]  # Those that `annotate` rests on.
    flip: bool = False  # Training mirrors both pictures.


def lists_folder(settings: Settings, usual: Path) -> Path:
    return files.user_path(settings.data.splits) if settings.data.splits else usual


def annotation(
    points: Sequence[Float[np.ndarray, "_points 2"]],
    boxes: Sequence[Float[np.ndarray, "2 2"] | None] = (None, None),
) -> Annotation:
    """Keeps the points that both pictures show. The extent of its points stands in for no box."""
    source, target = map(len, points)
    require(source == target, f"its source has {source} keypoints and its target {target}")
    common = np.stack(points)[:, np.isfinite(points).all((0, 2))]
    require(common.size, "no keypoint is visible in both of its pictures")
    extents = [[np.nanmin(p, axis=0), np.nanmax(p, axis=0)] for p in points]
    corners = np.array([e if box is None else box for box, e in zip(boxes, extents, strict=True)])
    require(np.isfinite(corners).all(), "its box is not finite")
    return Annotation(common, corners)


def from_matlab(source: Path, target: Path) -> Annotation:
    read = [read_matlab(path) for path in (source, target)]
    return annotation([points for points, _ in read], [box for _, box in read])
