"""Brings a mask to its upright picture: turned if it must be, and resized."""

import logging

import numpy as np
from jaxtyping import Shaped

from fewshot_jax.errors import require
from fewshot_jax.reading.pictures import upright

# What a mask of a picture with an EXIF orientation may have been drawn on.
DRAWN_ON = ("auto", "upright", "stored")

_MOST_ENLARGED = 4
_FINE = 256  # A mask with a side this long is about as fine as a model's input, at any scale.
_LOG = logging.getLogger(__name__)


def fit(
    mask: Shaped[np.ndarray, "rows columns *layers"],
    shape: tuple[int, int],
    name: str,
    orientation: int = 1,
    drawn_on: str = "auto",
) -> Shaped[np.ndarray, "h w *layers"]:
    """`orientation` is the picture's. `drawn_on` decides where the mask fits it either way."""
    chosen = turn(mask, shape, name, orientation, drawn_on)
    if chosen.shape[:2] == tuple(shape):
        return np.ascontiguousarray(chosen)
    sizes = _sizes(mask.shape, shape, name)
    require(
        fits(chosen.shape[:2], shape),
        f"{sizes}, which is too coarse to outline anything in it. Check that they belong "
        "together, and export the mask at the picture's size.",
    )
    _LOG.warning("%s: resized to fit.", sizes)
    return nearest(chosen, shape)


def turn(
    mask: Shaped[np.ndarray, "rows columns *layers"],
    shape: tuple[int, int],
    name: str,
    orientation: int,
    drawn_on: str,
) -> Shaped[np.ndarray, "h w *layers"]:
    """Returns the mask the same way up as its picture, at its own size."""
    require(drawn_on in DRAWN_ON, f"data.drawn_on must be one of {', '.join(DRAWN_ON)}.")
    ways = {"upright": mask, "stored": upright(mask, orientation)}
    exact = {way: m for way, m in ways.items() if m.shape[:2] == tuple(shape)}
    fitting = exact or {way: m for way, m in ways.items() if _matches(m.shape[:2], shape)}
    fault = ", which is another shape. Check that they belong together."
    if _matches(mask.shape[1::-1], shape):
        fault = ": it lies sideways. Turn it to match the picture as shown."
    require(fitting, _sizes(mask.shape, shape, name) + fault)
    first, *others = fitting.values()
    require(
        drawn_on in fitting or orientation == 1 or all(np.array_equal(first, m) for m in others),
        f"{name} is ambiguous: its picture has the EXIF orientation {orientation}, which some "
        "labelling tools apply and others ignore, and it fits either way. Set data.drawn_on to "
        "upright if it was drawn on the picture as viewers show it, or to stored if on its pixels "
        "as they lie in the file.",
    )
    return fitting.get(drawn_on, first)


def _sizes(own: tuple[int, ...], shape: tuple[int, int], name: str) -> str:
    return f"{name} is {own[1]} × {own[0]} and its picture {shape[1]} × {shape[0]}"


def fits(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether a mask of shape `a` can be resized to `b`."""
    return _matches(a, b) and max(a) >= min(max(b) / _MOST_ENLARGED, _FINE)


def _matches(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    """Whether the shapes are two pixels apart at most, or scaled copies up to rounding."""
    close = max(abs(a[0] - b[0]), abs(a[1] - b[1])) <= 2
    return close or abs(a[0] * b[1] - a[1] * b[0]) <= min(max(*a, *b), a[0] * b[1] / 20)


def nearest(
    mask: Shaped[np.ndarray, "rows columns *layers"], shape: tuple[int, int]
) -> Shaped[np.ndarray, "h w *layers"]:
    """Samples at the new pixels' centres. One on a border takes the later pixel."""
    sides = zip(mask.shape, shape, strict=False)
    return mask[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sides))]
