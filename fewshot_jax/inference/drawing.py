"""Shows labels: as an image of ids, over their picture, and in a notebook."""

import io
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from jaxtyping import Bool, UInt, UInt8
from PIL import Image, ImageDraw, PngImagePlugin

from fewshot_jax.inference.classes import Legend
from fewshot_jax.reading.fitting import nearest
from fewshot_jax.reading.masks import WRITER
from fewshot_jax.runtime.text import printable

Picture = UInt8[np.ndarray, "h w 3"]
Labels = UInt[np.ndarray, "h w"]

_PREVIEW, _KEY_WIDTH, _LINE = 640, 240, 20


def label_image(labels: Labels, legend: Legend) -> Image.Image:
    """Returns a palette image, or 16-bit grey where an id is past what a palette holds."""
    image = Image.fromarray(labels)
    if labels.dtype == np.uint8:
        image.putpalette([channel for id_ in range(256) for channel in legend.colour(id_)])
    return image


def overlay(picture: Picture, labels: Labels, legend: Legend) -> Image.Image:
    """Tints each class and outlines it in white, so that it shows on any colour."""
    image = Image.fromarray(picture)
    for id_, _ in legend.classes[1:]:
        if (mask := (labels == id_).view(np.uint8)).any():
            image.paste(legend.colour(id_), mask=Image.fromarray(mask * 128))
            image.paste("white", mask=Image.fromarray((mask - cv2.erode(mask, _pen(image))) * 255))
    return image


def outline(image: Image.Image, inside: Bool[np.ndarray, "h w"], origin: Sequence[int]) -> None:
    """Outlines one object, whose box is `inside` and has its top left corner at `origin`."""
    mask = inside.view(np.uint8)
    core = cv2.erode(mask, _pen(image), borderValue=(0,))
    image.paste("white", (origin[0], origin[1]), Image.fromarray((mask - core) * 255))


def _pen(image: Image.Image) -> UInt8[np.ndarray, "side side"]:
    return np.ones((3 + 2 * (max(image.size) // 1500),) * 2, np.uint8)


def preview(
    picture: Picture, labels: Labels, legend: Legend, presence: Mapping[int, float]
) -> bytes:
    """Returns a small PNG of the overlay, above each class's colour, presence and name."""
    small = Image.fromarray(picture)
    small.thumbnail((_PREVIEW, _PREVIEW))
    size = max(small.width, _KEY_WIDTH), small.height + _LINE * len(presence) + 4
    canvas = Image.new("RGB", size, "white")
    canvas.paste(overlay(np.asarray(small), nearest(labels, small.size[::-1]), legend))
    draw = ImageDraw.Draw(canvas)
    for line, (id_, name) in enumerate(legend.classes[1:]):
        top = small.height + 4 + line * _LINE
        draw.rectangle((4, top + 2, 18, top + 16), legend.colour(id_), "black")
        draw.text((24, top), f"{presence[id_]:.2f}  {printable(name)}", "black", font_size=14)
    return encode(canvas, "PNG")


def encode(image: Image.Image, file_format: str) -> bytes:
    buffer = io.BytesIO()
    signature = PngImagePlugin.PngInfo()
    signature.add_text("Software", WRITER)  # A mask that is read again is then known to be upright.
    image.save(buffer, file_format, quality=90, pnginfo=signature)
    return buffer.getvalue()
