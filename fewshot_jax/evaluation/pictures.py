"""Draws masks over pictures, and lays pictures side by side."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, UInt8
from PIL import Image, ImageDraw, ImageFont

from fewshot_jax.evaluation import fonts

Picture = UInt8[np.ndarray, "_h _w 3"]

BLUE, GREEN, RED = (40, 120, 255), (30, 220, 90), (255, 50, 70)
_PANEL, _CAPTION, _GAP, _TYPE = 224, 20, 4, 14


class Panels(NamedTuple):
    """An episode's pictures, by their captions."""

    given: Mapping[str, Picture]  # The same for every model.
    answered: Mapping[str, Picture]
    number: int  # The class's place in the report, for a name that no font can draw.


def overlay(picture: Picture, mask: Bool[np.ndarray, "h w"], colour: tuple[int, ...]) -> Picture:
    """Tints the mask and outlines it in white, so that it shows on any colour."""
    tinted = np.where(mask[..., None], (picture + np.array(colour)) // 2, picture).astype(np.uint8)
    tinted[mask & (cv2.erode(mask.astype(np.uint8), np.ones((3, 3))) == 0)] = 255
    return tinted


def strip(episode: Panels) -> Picture:
    """Lays pictures in a row, each under its caption."""
    panels = {**episode.given, **episode.answered}
    canvas = Image.new("RGB", (len(panels) * (_PANEL + _GAP), _CAPTION + _PANEL + _GAP), "white")
    for i, (caption, picture) in enumerate(panels.items()):
        left = i * (_PANEL + _GAP)
        canvas.paste(Image.fromarray(picture).resize((_PANEL, _PANEL)), (left, _CAPTION))
        text, font = _drawable(caption, episode.number)
        ImageDraw.Draw(canvas).text((left + 2, 2), text, "black", font, font_size=_TYPE)
    return np.asarray(canvas)


def _drawable(caption: str, number: int) -> tuple[str, ImageFont.FreeTypeFont | None]:
    """Pillow's own font has little besides ASCII."""
    if caption.isascii():
        return caption, None
    if font := fonts.find(caption):
        return caption, ImageFont.truetype(font.path, _TYPE)
    return f"{caption.partition(':')[0]}: class {number}", None
