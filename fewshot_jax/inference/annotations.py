"""Reads one support's mask, and says by which id, colour or name it knows each class."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from fewshot_jax.reading import labelme, pictures
from fewshot_jax.reading.masks import Colour, Key, Mask, read_mask
from fewshot_jax.reading.squashing import resize_mask

Source = Path | Image.Image | np.ndarray

BLUR = 16  # How far compression or a soft brush moves a flat colour's channels.


class Annotation(NamedTuple):
    masks: dict[Key, Mask]  # None is empty. A binary mask is id 1.
    palette: dict[int, Colour]  # The file's own, where its indices are the ids.
    blurred: bool = False  # Whether colours may be a few levels off.


def is_labelme(source: Source) -> bool:
    return isinstance(source, Path) and source.suffix.lower() == ".json"


def read(
    source: Source, picture: pictures.Source, shape: tuple[int, int], kind: str, drawn_on: str
) -> Annotation:
    orientation = pictures.picture_orientation(picture)
    if isinstance(source, Path) and is_labelme(source):
        masks = labelme.read_for(source, picture, shape, orientation, drawn_on).masks
        if kind == "binary" and masks:
            masks = {1: np.logical_or.reduce([*masks.values()])}
        return Annotation(masks, {})
    labels = read_mask(source, shape, kind, orientation=orientation, drawn_on=drawn_on)
    palette, lossy = _storage(source)
    if kind != "auto" or labels.kind != "binary" or not labels.masks:
        return Annotation(labels.masks, palette if labels.kind == "ids" else {}, lossy)
    # Alone, one paint is just an object. Beside other supports it tells their classes apart.
    mask = labels.masks[1]
    key = labels.paint or _tint(source, mask) or _tint(source, mask, orientation) or 1
    return Annotation({key: mask}, {}, labels.paint is None)


def _storage(source: Source) -> tuple[dict[int, Colour], bool]:
    """Returns the file's palette, and whether its format is lossy."""
    if isinstance(source, np.ndarray):
        return {}, False
    with pictures.opened(source, pictures.describe(source, "mask")) as image:
        entries = np.reshape(image.getpalette() or [], (-1, 3)).tolist()
        return dict(enumerate(map(tuple, entries))), image.format in ("JPEG", "MPO")


def _tint(source: Source, mask: Mask, orientation: int = 1) -> Colour | None:
    """Returns the flat colour of soft or transparent paint. Greys and cut-outs have none."""
    if (pixels := _colours(source)) is None:
        return None
    pixels = pictures.upright(pixels, orientation)
    if not (painted := pixels[resize_mask(mask, *pixels.shape[:2])]).size:
        return None
    middle = np.median(painted, axis=0)
    flat = (np.abs(painted - middle).max(-1) <= BLUR).mean() > 0.8
    red, green, blue = map(int, middle)
    return (red, green, blue) if flat and np.ptp(middle) > 2 * BLUR else None


def _colours(source: Source) -> UInt8[np.ndarray, "h w 3"] | None:
    """Returns RGB without regard to transparency, or None if there is only grey."""
    name = pictures.describe(source, "mask")
    if not isinstance(source, np.ndarray):
        with pictures.opened(source, name) as image:
            turn = pictures.pending_turn(image)
            source = pictures.upright(pictures.shown(image), turn)
    colour, _ = pictures.split_alpha(np.atleast_3d(source))
    return pictures.eight_bits(colour, name) if colour.shape[2] == 3 else None
