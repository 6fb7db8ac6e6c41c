"""From the user's (picture, mask) pairs to arrays at the model's input size."""

import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image

from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import annotations, classes
from fewshot_jax.inference.annotations import Annotation, Source
from fewshot_jax.reading import labelme, paints, pictures
from fewshot_jax.reading.fitting import DRAWN_ON
from fewshot_jax.reading.masks import KINDS, Colour, Key, Mask
from fewshot_jax.reading.squashing import squash_mask, squash_picture
from fewshot_jax.runtime.files import user_path

MASK_KINDS = ("auto", *KINDS)

_FLAGS = {"mask_kind": "--mask-kind", "drawn_on": "--drawn-on"}
_SMALL = 1e-3  # Of a picture: about one cell of a 32 × 32 grid of features.
_SWAPPED = "Check that the picture and the mask are not swapped."
_LOG = logging.getLogger(__name__)


class Supports(NamedTuple):
    pictures: UInt8[np.ndarray, "shots s s 3"]
    masks: Bool[np.ndarray, "classes shots s s"]
    legend: classes.Legend
    mask_names: list[str]  # For messages.

    @property
    def shown(self) -> Bool[np.ndarray, "classes shots"]:
        return np.asarray(self.masks.any((2, 3)))


class _Support(NamedTuple):
    picture: UInt8[np.ndarray, "s s 3"]
    annotation: Annotation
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


def read(
    pairs: Any, size: int, names: Any, kind: str, drawn_on: str, *, flags: bool = False
) -> Supports:
    """With `flags`, messages name the command's options, and not the keywords in Python."""
    try:
        for key, value, choices in (
            ("mask_kind", kind, MASK_KINDS),
            ("drawn_on", drawn_on, DRAWN_ON),
        ):
            require(value in choices, f"data.{key} is {value!r}. Choose from {', '.join(choices)}.")
        checked = classes.check_names(names)
        found = [_one(n, pair, size, kind, drawn_on) for n, pair in _numbered(pairs)]
        return _gather(found, kind, checked)
    except InputError as error:
        message = str(error)  # The readers name the keys of a training config.
        for key, flag in _FLAGS.items():
            message = message.replace(f"data.{key}", flag if flags else key)
        raise InputError(message) from None


def _numbered(pairs: Any) -> Iterable[tuple[int, Sequence[Any]]]:
    usage = "Give the supports as a list of pairs: [(picture, mask), ...]."
    require(isinstance(pairs, Iterable), usage)
    for number, pair in enumerate(pairs, 1):
        require(isinstance(pair, tuple | list) and len(pair) == 2, usage)
        yield number, pair


def _one(number: int, pair: Sequence[Any], size: int, kind: str, drawn_on: str) -> _Support:
    """Only one support at a time is held at its own size."""
    try:
        image, mask = map(as_source, pair)
        picture, annotation = _decode(image, mask, kind, drawn_on)
    except InputError as error:
        raise InputError(f"Support {number}: {error}") from None
    name = pictures.describe(mask, f"mask of support {number}")
    masks = {key: _squash(area, size, name) for key, area in annotation.masks.items()}
    return _Support(squash_picture(picture, size), annotation._replace(masks=masks), name)


def _decode(image: Source, mask: Source, kind: str, drawn_on: str) -> tuple[np.ndarray, Annotation]:
    stored = _embedded(image, mask) if annotations.is_labelme(image) else image
    picture = pictures.read_picture(stored)
    shape = len(picture), picture.shape[1]
    try:
        return picture, annotations.read(mask, stored, shape, kind, drawn_on)
    except InputError as error:
        if "swapped" in str(error) or np.unique(paints.pack(picture)).size > 16:
            raise
        raise InputError(f"{error} Its picture has as few colours as a mask. {_SWAPPED}") from None


def _embedded(image: Source, mask: Source) -> bytes:
    assert isinstance(image, Path)
    require(annotations.is_labelme(mask), f"{image} is a labelme file, not a picture. {_SWAPPED}")
    if data := labelme.read(image).picture_data:
        return data
    raise InputError(f"{image} has no picture inside. Give the picture's own file.")


def _squash(mask: Mask, size: int, name: str) -> Mask:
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


def _gather(supports: list[_Support], kind: str, names: classes.Names) -> Supports:
    require(supports, "There are no supports. Give at least one picture with its mask.")
    mask_names = [support.mask_name for support in supports]
    keyed = _same_colours([support.annotation for support in supports], names)
    holders = {key: name for name, masks in zip(mask_names, keyed, strict=True) for key, _ in masks}
    require(
        holders,
        f"No support has any foreground: there is only background or void in "
        f"{', '.join(mask_names)}. Mark the object in at least one mask."
        + " If 255 is the object, set data.mask_kind to binary."
        * (kind == "ids"),
    )
    ids, legend = classes.number(holders, names, _palette(supports, kind))
    channels = {id_: i for i, (id_, _) in enumerate(legend.classes[1:])}
    squashed = np.stack([support.picture for support in supports])
    stacked = np.zeros((len(channels), *squashed.shape[:3]), bool)
    for shot, masks in enumerate(keyed):
        for key, mask in masks:
            stacked[channels[ids[key]], shot] |= mask
    return Supports(squashed, stacked, legend, mask_names)


def _same_colours(found: list[Annotation], names: classes.Names) -> list[list[tuple[Key, Mask]]]:
    """Returns each support's masks, with a blurred colour replaced by the one that was meant."""
    exact = [key for annotation in found if not annotation.blurred for key in annotation.masks]
    known = [key for key in (*exact, *names) if isinstance(key, tuple)]

    def meant(key: Key) -> Key:
        if not isinstance(key, tuple):
            return key
        known.append(key)
        return next(c for c in known if np.abs(np.subtract(c, key)).max() <= annotations.BLUR)

    return [[(meant(k) if a.blurred else k, mask) for k, mask in a.masks.items()] for a in found]


def _palette(supports: list[_Support], kind: str) -> dict[int, Colour]:
    """Joins the supports' palettes. An id has the colour of the first mask that holds it."""
    palette: dict[int, Colour] = {}
    used: dict[int, tuple[Colour, str]] = {}
    for _, annotation, name in supports:
        palette = annotation.palette | palette
        for id_, colour in annotation.palette.items():
            if id_ in annotation.masks:
                first, holder = used.setdefault(id_, (colour, name))
                require(
                    first == colour or kind == "ids",
                    f"Id {id_} is the colour {first} in {holder} and {colour} in {name}, which is "
                    "ambiguous. Set data.mask_kind to ids or colours, whichever marks a class.",
                )
    return palette | {id_: colour for id_, (colour, _) in used.items()}
