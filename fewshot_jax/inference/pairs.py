"""Reads one support, and says by which id, colour or name its mask knows each class."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import labelme, paints, pictures
from fewshot_jax.reading.masks import BLUR, LOSSY, Colour, Key, Labels, Mask, Photo, read_mask
from fewshot_jax.reading.squashing import resize_mask, squash_mask, squash_picture
from fewshot_jax.runtime.files import user_path

Source = Path | Image.Image | np.ndarray

_SMALL = 1e-3  # Of a picture: about one cell of a 32 × 32 grid of features.
_SWAPPED = "Check that the picture and the mask are not swapped."
_LOG = logging.getLogger(__name__)


class Support(NamedTuple):
    """At the model's input size, so that only one support at a time is held at its own."""

    picture: UInt8[np.ndarray, "s s 3"]
    masks: dict[Key, Mask]  # None is empty. A binary mask is id 1.
    palette: dict[int, Colour]  # The file's own, where its indices are the ids.
    blurred: bool  # Whether colours may be a few levels off.
    only_void: bool  # Whether void is all that is marked.
    mask_name: str


def as_source(value: Any) -> Source:
    if isinstance(value, str | os.PathLike):
        return user_path(value)
    if isinstance(value, Image.Image):
        return value
    require(
        hasattr(value, "__array__"),
        f"A picture or mask must be a path, a PIL image or an array, not {type(value).__name__}.",
    )
    return np.asarray(value)


def read(number: int, pair: Sequence[Any], size: int, kind: str, drawn_on: str) -> Support:
    image, mask = map(as_source, pair)
    stored = _embedded(image, mask) if _is_labelme(image) else image
    picture, orientation = pictures.read_picture(stored), pictures.picture_orientation(stored)
    shape = len(picture), picture.shape[1]
    try:
        if _is_labelme(mask):
            labels = labelme.read(mask, stored, shape, orientation, drawn_on)
        else:
            labels = read_mask(mask, shape, kind, orientation=orientation, drawn_on=drawn_on)
    except InputError as error:
        if isinstance(error, Photo) or np.unique(paints.pack(picture)).size > 16:
            raise
        raise InputError(f"{error} Its picture has as few colours as a mask. {_SWAPPED}") from None
    masks, (palette, blurred) = labels.masks, _storage(mask, labels)
    if masks and kind == "binary":
        masks = {1: np.logical_or.reduce([*masks.values()])}
    elif masks and labels.kind == "binary":
        # Alone, one paint is just an object. Beside other supports it tells their classes apart.
        key = labels.paint or _tint(mask, masks[1]) or _tint(mask, masks[1], orientation) or 1
        masks, blurred = {key: masks[1]}, labels.paint is None
    name = pictures.describe(mask, f"mask of support {number}")
    masks = {key: _squash(area, size, name) for key, area in masks.items()}
    only_void = not masks and bool(labels.void.any())
    return Support(squash_picture(picture, size), masks, palette, blurred, only_void, name)


def _is_labelme(source: Source) -> TypeGuard[Path]:
    return isinstance(source, Path) and source.suffix.lower() == ".json"


def _embedded(image: Path, mask: Source) -> bytes:
    require(_is_labelme(mask), f"{image} is a labelme file, not a picture. {_SWAPPED}")
    if data := labelme.picture_inside(image):
        return data
    raise InputError(f"{image} has no picture inside. Give the picture's own file.")


def _squash(mask: Mask, size: int, name: str) -> Bool[np.ndarray, "s s"]:
    squashed = squash_mask(mask, size)
    area = np.count_nonzero(mask)
    if area < _SMALL * mask.size or not squashed.any():
        _LOG.warning(
            "%s has a class of only %d pixels, which the model may miss at its input of %d × %d. "
            "Crop supports and queries closer to it.",
            *(name, area, size, size),
        )
    if not squashed.any():  # It fell between the samples: keep the cells that it touches.
        rows, columns = np.nonzero(mask)
        squashed[rows * size // mask.shape[0], columns * size // mask.shape[1]] = True
    return squashed


def _storage(source: Source, labels: Labels) -> tuple[dict[int, Colour], bool]:
    """Returns the palette of a file of ids, and whether its format is lossy."""
    if isinstance(source, np.ndarray) or _is_labelme(source):
        return {}, False
    with pictures.opened(source, pictures.describe(source, "mask")) as image:
        values = image.getpalette() if labels.kind == "ids" else None
        entries = np.reshape(values or [], (-1, 3)).tolist()
        return dict(enumerate(map(tuple, entries))), image.format in LOSSY


def _tint(source: Source, mask: Mask, orientation: int = 1) -> Colour | None:
    """Returns the flat colour of soft or transparent paint. Greys and cut-outs have none."""
    name = pictures.describe(source, "mask")
    colour, _ = pictures.split_alpha(pictures.read_pixels(source, name))
    if colour.shape[2] == 1:
        return None
    pixels = pictures.upright(pictures.eight_bits(colour, name), orientation)
    if not (painted := pixels[resize_mask(mask, *pixels.shape[:2])]).size:
        return None
    middle = np.median(painted, axis=0)
    flat = (np.abs(painted - middle).max(-1) <= BLUR).mean() > 0.8
    red, green, blue = map(int, middle)
    return (red, green, blue) if flat and np.ptp(middle) > 2 * BLUR else None
