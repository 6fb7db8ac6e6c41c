"""From logits to a mask of any size, on the host: each size would need a compilation of its own."""

from typing import TypeAlias

import numpy as np
from jaxtyping import Float

# The foreground's logit less the background's.
Margins: TypeAlias = Float[np.ndarray, "_votes _rows _columns"]


def of(logits: Float[np.ndarray, "votes rows columns 2"]) -> Margins:
    return logits[..., 1] - logits[..., 0]


def resize(margins: Margins, height: int, width: int, rows: slice = slice(None)) -> Margins:
    """Returns these `rows` of a bilinear resize, at two reads a value whatever the sizes."""
    return _along(_along(margins, 1, height, rows), 2, width, slice(None))


def _along(x: Margins, axis: int, new: int, part: slice) -> Margins:
    """Aligns the corners, and rounds positions as PyTorch does."""
    last = np.float32(x.shape[axis] - 1)
    step = last / np.float32(max(new - 1, 1))
    share, low = np.modf(np.minimum(step * np.float32(np.arange(*part.indices(new))), last))
    before, after = (x.take(low.astype(np.intp) + i, axis, mode="clip") for i in range(2))
    return before + share.reshape(-1, *[1] * (2 - axis)) * (after - before)
