"""PASCAL VOC's classes, its palette, and its label images, which hold class + 1 at each pixel."""

from pathlib import Path

import numpy as np
import scipy  # It imports each of its parts on first use.
from jaxtyping import Integer
from PIL import Image

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.masks import Mask

CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle"),
    *("bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person"),
    *("pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)
VOID = 255


def colour(id_: int) -> tuple[int, ...]:
    """VOC's palette deals an id's bits out to the three channels, from their top bits down."""
    return tuple(sum((id_ >> 3 * i + c & 1) << 7 - i for i in range(3)) for c in range(3))


def read(path: Path, classes: int) -> tuple[dict[int, Mask], Mask]:
    """Returns the masks by class, and the void mask, of a PNG or one of SBD's `.mat` files."""
    labels = _read_sbd(path) if path.suffix == ".mat" else np.asarray(Image.open(path))
    present = [int(label) for label in np.unique(labels) if label not in (0, VOID)]
    require(
        labels.ndim == 2 and max(present, default=0) <= classes,
        f"{path} must hold class indices from 0 to {classes}, or {VOID}, and not colours",
    )
    return {label - 1: labels == label for label in present}, labels == VOID


def _read_sbd(path: Path) -> Integer[np.ndarray, "h w"]:
    with path.open("rb") as file:
        try:
            # MATLAB stores columns first, and OpenCV and Pillow want rows.
            return np.ascontiguousarray(scipy.io.loadmat(file)["GTcls"]["Segmentation"][0, 0])
        except Exception:  # SciPy has no one error for a damaged file.
            raise InputError(f"{path} does not decode as one of SBD's class masks") from None
