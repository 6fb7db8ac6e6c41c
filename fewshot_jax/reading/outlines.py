"""The limits on an outline, within which drawing it takes little time and memory."""

import numpy as np
from numpy.typing import ArrayLike

from fewshot_jax.errors import require

MAX_LENGTH = 10_000_000  # In pixels. pycocotools takes 40 bytes for each.
MAX_POINTS = 20_000  # Only for Pillow, whose time can grow with their square.


def check_length(points: ArrayLike) -> None:
    """Takes x, y, x, y, …, flat or in pairs."""
    corners = np.reshape(points, (-1, 2))
    length = np.hypot(*(corners - np.roll(corners, 1, 0)).T).sum()
    require(length <= MAX_LENGTH, f"an outline is longer than the limit of {MAX_LENGTH:,} pixels")
