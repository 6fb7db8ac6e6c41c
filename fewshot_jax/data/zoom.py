"""Shows small objects larger in training. A picture has five views, so features can be cached."""

import itertools

import numpy as np
from jaxtyping import Bool, UInt8

_TILE = 0.6  # Of each side, so that the four corners' tiles overlap.


def zoom(
    picture: UInt8[np.ndarray, "h w 3"],
    masks: Bool[np.ndarray, "n h w"],
    rng: np.random.Generator,
    below: float,
) -> tuple[UInt8[np.ndarray, "rows columns 3"], Bool[np.ndarray, "n rows columns"]]:
    """If the first mask covers a share under `below`, draws the whole picture or a corner's tile.

    A view's chance follows that mask's share of it, so the object never leaves the picture.
    """
    mask = masks[0]
    if not 0 < mask.mean() < below or mask.shape != picture.shape[:2]:
        return picture, masks
    sides = (max(round(_TILE * side), 1) for side in mask.shape)
    tiles = itertools.product(*((slice(side), slice(-side, None)) for side in sides))
    views = [(slice(None), slice(None)), *tiles]
    shares = np.array([mask[view].mean() for view in views])
    view = views[rng.choice(len(views), p=shares / shares.sum())]
    return picture[view], masks[:, *view]
