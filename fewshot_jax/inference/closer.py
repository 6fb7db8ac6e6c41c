"""A second, closer look at very small objects.

Tiles that showed such an object large enough would be too many. So coarser tiles only say where it
may be, and windows around those places decide.
"""

import itertools
import statistics
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from jaxtyping import Float

from fewshot_jax.inference import views
from fewshot_jax.inference.tiles import Shape, Window
from fewshot_jax.inference.views import View
from fewshot_jax.reading.masks import Mask

_LEAST, _MOST = 1.5, 4.0  # Zooms. Less gains too little, and more only enlarges a few pixels.
_ALWAYS = 4  # Places. Tiles may all but miss an object, and still rank it among the first.
_FAINT = -4.0  # The log odds from which any further place is worth a look.
_CELLS = 12  # Along a window, on the map in which places are sought.


def usual_zoom(zooms: Iterable[float]) -> float | None:
    """Returns how much closer a class should be seen, if that is worth it."""
    usual = statistics.median_low(zooms)
    return usual if usual >= _LEAST else None


def zoom(mask: Mask) -> float:
    """Returns by how much a view must be enlarged to be a window around its largest object."""
    _, extents, _ = views.objects(mask)
    return float(np.clip(max(mask.shape) / (views.CONTEXT * extents[0].max()), 1, _MOST))


def cropped(view: View, mask: Mask) -> View:
    (corners, extents, _), by = views.objects(mask), zoom(mask)
    window = _around(corners[0] + extents[0] / 2, max(mask.shape) / by, view.picture.shape[:2])
    masks = {key: each[window] for key, each in view.masks.items()}
    return View(view.picture[window], masks, view.subjects, round(view.side / by))


def windows(
    odds: Float[np.ndarray, "rows columns"], shape: Shape, side: float, most: int
) -> list[Window]:
    """Returns windows of a picture around the likeliest places in its map of log odds."""
    grid = np.ceil(np.minimum(np.multiply(shape, _CELLS / side), odds.shape)).astype(int)
    coarse = cv2.resize(odds, grid[::-1].tolist(), interpolation=cv2.INTER_AREA)
    peaks = itertools.islice(_peaks(coarse), most)
    return [_around((peak + 0.5) * shape / grid, side, shape) for peak in peaks]


def _peaks(odds: Float[np.ndarray, "rows columns"]) -> Iterator[np.ndarray]:
    """Smoothing leads to the middle of an object, and each place covers a window's middle."""
    left, reach = cv2.GaussianBlur(odds, (0, 0), 1), _CELLS // views.CONTEXT
    for taken in itertools.count():
        if taken == _ALWAYS:
            left[odds < _FAINT] = -np.inf
        if left.max() == -np.inf:
            return
        yield (peak := np.array(np.unravel_index(left.argmax(), left.shape)))
        left[tuple(slice(max(at - reach, 0), at + reach + 1) for at in peak)] = -np.inf


def _around(centre: np.ndarray, side: float, shape: Shape) -> Window:
    sides = np.minimum(shape, round(side))
    top, left = np.round(centre - sides / 2).astype(int).clip(0, shape - sides).tolist()
    return np.s_[top : top + int(sides[0]), left : left + int(sides[1])]
