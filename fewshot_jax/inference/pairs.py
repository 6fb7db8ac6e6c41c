"""Reads one support, and says by which id, colour or name its mask knows each class."""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from PIL import Image

from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import classes, prompting, views
from fewshot_jax.inference.views import View
from fewshot_jax.reading import labelled, labelme, paints, pictures
from fewshot_jax.reading.masks import BLUR, LOSSY, Colour, Key, Labels, Mask, Photo, read_mask
from fewshot_jax.reading.prompts import Prompts
from fewshot_jax.reading.squashing import resize_mask
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import user_path

Source = Path | Image.Image | np.ndarray

_SMALL = 1e-3  # Of a picture: about one cell of a 32 × 32 grid of features.
_SWAPPED = "Check that the picture and the mask are not swapped."
_LOG = logging.getLogger(__name__)


class Reading(NamedTuple):
    """How a task's pictures and masks are understood."""

    names: classes.Names
    mask_kind: str = "auto"
    drawn_on: str = "auto"
    bands: tuple[int, ...] = ()  # Of the queries too.
    rectangles: str = "filled"


class Support(NamedTuple):
    """What is kept of a pair. Only one at a time is held at its own size."""

    shape: tuple[int, int]  # Its picture's.
    views: tuple[View, ...]  # A binary mask is id 1. One that marks only void has no view.
    palette: dict[int, Colour]  # The file's own, where its indices are the ids.
    blurred: bool  # Whether colours may be a few levels off.
    mask_name: str

    @property
    def keys(self) -> list[Key]:
        return [*dict.fromkeys(key for view in self.views for key in view.subjects)]

    @property
    def picture_digest(self) -> str:
        return files.digest([array_digest(view.picture) for view in self.views])

    @property
    def digest(self) -> str:
        """Identifies all that the model is given of it."""
        marks = [
            (
                view.side,
                view.subjects,
                [(key, array_digest(mask)) for key, mask in view.masks.items()],
            )
            for view in self.views
        ]
        return files.digest([self.shape, self.picture_digest, marks])


def array_digest(array: np.ndarray) -> tuple[tuple[int, ...], str]:
    return array.shape, hashlib.sha256(array.tobytes()).hexdigest()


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


def read(number: int, pair: Sequence[Any], size: int, reading: Reading) -> Support:
    if (prompts := prompting.given(pair[1])) is not None:
        return _prompted(number, as_source(pair[0]), prompts, size, reading)
    image, mask = map(as_source, pair)
    stored = _embedded(image, mask) if _is_tool_file(image) else image
    picture = pictures.read_picture(stored, reading.bands)
    shape, orientation = (len(picture), picture.shape[1]), pictures.picture_orientation(stored)
    kind, drawn_on = reading.mask_kind, reading.drawn_on
    try:
        if _is_tool_file(mask):
            labels = labelled.read_labels(
                mask, stored, shape, orientation, drawn_on, reading.rectangles
            )
        else:
            labels = read_mask(mask, shape, kind, orientation=orientation, drawn_on=drawn_on)
    except InputError as error:
        if isinstance(error, Photo) or np.unique(paints.pack(picture)).size > 16:
            raise
        raise InputError(f"{error} Its picture has as few colours as a mask. {_SWAPPED}") from None
    masks, (palette, blurred) = labels.masks, _storage(mask, labels)
    if masks and labels.kind == "binary" and kind != "binary":
        # Alone, one paint is just an object. Beside other supports it tells their classes apart.
        key = labels.paint or _tint(mask, masks[1]) or _tint(mask, masks[1], orientation) or 1
        masks, blurred = {key: masks[1]}, labels.paint is None
    name = pictures.describe(mask, f"mask of support {number}")
    seen = _views(picture, labels._replace(masks=masks), name, size, kind)
    return Support(shape, seen, palette, blurred, name)


def _prompted(number: int, image: Source, prompts: Prompts, size: int, reading: Reading) -> Support:
    picture = pictures.read_picture(image, reading.bands)
    name = pictures.describe(image, f"picture of support {number}")
    shape = len(picture), picture.shape[1]
    labels = Labels({}, np.zeros(shape, bool), "ids", prompts=prompts)
    return Support(shape, _views(picture, labels, name, size, reading.mask_kind), {}, False, name)


def from_export(root: Path, one: labelled.Labelled, size: int, reading: Reading) -> Support:
    picture, name = pictures.read_picture(one.picture, reading.bands), str(root / one.name)
    seen = _views(picture, one.labels, name, size, reading.mask_kind)
    return Support((len(picture), picture.shape[1]), seen, {}, False, name)


def _views(
    picture: views.Picture, labels: Labels, name: str, size: int, kind: str
) -> tuple[View, ...]:
    masks = prompting.with_outlines(picture, labels, name)
    if masks and kind == "binary":
        masks = {1: np.logical_or.reduce([*masks.values()])}
    seen = () if not masks and labels.void.any() else views.of(picture, masks, size)
    _warn_if_small(seen, name, size)
    return seen


def _is_tool_file(source: Source) -> TypeGuard[Path]:
    return isinstance(source, Path) and source.suffix.lower() in labelled.SUFFIXES


def _embedded(image: Path, mask: Source) -> bytes:
    require(
        image.suffix.lower() == ".json" and _is_tool_file(mask),
        f"{image} is a file of labels, not a picture. {_SWAPPED}",
    )
    if data := labelme.picture_inside(image):
        return data
    raise InputError(f"{image} has no picture inside. Give the picture's own file.")


def _warn_if_small(seen: Sequence[View], name: str, size: int) -> None:
    shares = [(key, view.masks[key].mean()) for view in seen for key in view.subjects]
    for key in dict(shares):
        if (share := max(each for other, each in shares if other == key)) < _SMALL:
            _LOG.warning(
                "%s has a class that covers only %.2g%% of what the model sees, which it may miss "
                "at its input of %d × %d. Enlarge supports and queries, or crop closer to it.",
                *(name, 100 * share, size, size),
            )


def _storage(source: Source, labels: Labels) -> tuple[dict[int, Colour], bool]:
    """Returns the palette of a file of ids, and whether its format is lossy."""
    if isinstance(source, np.ndarray) or _is_tool_file(source):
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
