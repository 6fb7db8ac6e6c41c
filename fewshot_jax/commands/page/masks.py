"""A picture's class ids, as the page sends them and as they are stored."""

import io
import zlib
from typing import TypeAlias

import cv2
import numpy as np
from jaxtyping import UInt8
from PIL import Image, PngImagePlugin

from fewshot_jax.errors import require
from fewshot_jax.inference import drawing
from fewshot_jax.inference.classes import Legend
from fewshot_jax.reading.masks import WRITER
from fewshot_jax.reading.pictures import opened

Ids: TypeAlias = UInt8[np.ndarray, "_h _w"]


def to_runs(ids: Ids) -> bytes:
    """Pairs of an id and a length, row after row. Browsers may alter what a canvas reads back."""
    flat = ids.reshape(-1)
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    return np.stack([flat[starts], np.diff(starts, append=flat.size)], 1).astype("<u4").tobytes()


def from_runs(data: bytes, shape: tuple[int, int]) -> Ids:
    values, lengths = np.frombuffer(data, "<u4", len(data) // 8 * 2).reshape(-1, 2).T
    require(
        lengths.sum(dtype=np.int64) == shape[0] * shape[1] and values.max() < 256,
        "The mask does not fit the picture, whose file may have changed. Open the picture again.",
    )
    return np.repeat(values.astype(np.uint8), lengths).reshape(shape)


def present(ids: Ids) -> list[int]:
    """Returns the ids other than the background's."""
    counts = cv2.calcHist([ids], [0], None, [256], [0, 256])  # NumPy would sort a large picture.
    return [id_ for id_ in np.flatnonzero(counts).tolist() if id_]


def to_png(ids: Ids, legend: Legend, **notes: str) -> bytes:
    text = PngImagePlugin.PngInfo()
    for key, value in {"Software": WRITER, **notes}.items():
        text.add_text(key, value)
    image, png = drawing.label_image(ids, legend), io.BytesIO()
    image.save(png, "PNG", pnginfo=text, compress_type=zlib.Z_RLE)  # For masks, twice as quick.
    return png.getvalue()


def from_png(png: bytes, name: str) -> Ids:
    with opened(png, name) as image:
        require(image.mode in ("P", "L"), f"{name} must hold ids. Save it as a palette PNG.")
        return np.asarray(image)


def as_support(ids: Ids, name: str, legend: Legend) -> Image.Image:
    image = drawing.label_image(ids, legend)
    image.info["Software"] = WRITER  # It is of the upright picture.
    image.filename = name  # type: ignore[attr-defined]  # What messages call it.
    return image
