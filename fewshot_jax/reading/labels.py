"""Label images, which hold class + 1 at each pixel, as a mask for each class."""

from pathlib import Path

import numpy as np
from jaxtyping import Integer
from PIL import Image

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.masks import Mask

VOID = 255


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
    import scipy.io  # Slow to import, and rarely needed.

    with path.open("rb") as file:
        try:
            # MATLAB stores columns first, and OpenCV and Pillow want rows.
            return np.ascontiguousarray(scipy.io.loadmat(file)["GTcls"]["Segmentation"][0, 0])
        except Exception:  # SciPy has no one error for a damaged file.
            raise InputError(f"{path} does not decode as one of SBD's class masks") from None
