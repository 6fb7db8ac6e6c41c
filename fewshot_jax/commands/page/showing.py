"""Pictures for the browser, as the model reads them. Browsers open few formats, each in its way."""

import functools
import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from fewshot_jax.commands.page import classes
from fewshot_jax.commands.page.project import Project, stamp
from fewshot_jax.inference import drawing
from fewshot_jax.inference.views import Picture
from fewshot_jax.reading.pictures import opened, read_picture

_THUMBNAIL = 400
_EXACT = 2**21  # Pixels. A larger picture would take too long as a PNG.


def whole(project: Project, name: str) -> tuple[bytes, str]:
    """Also returns the media type."""
    image = Image.fromarray(project.pixels(name))
    kind = "png" if image.width * image.height <= _EXACT or max(image.size) > 65500 else "jpeg"
    image.save(file := io.BytesIO(), kind, quality=95, subsampling=0, compress_level=1)
    return file.getvalue(), f"image/{kind}"


def thumbnail(project: Project, name: str, revision: str) -> bytes:
    with project.reading(name) as path:
        small = _small(path, stamp(path), project.bands)
    ids = project.shown(name, revision).ids if revision else None
    if ids is None:
        return drawing.encode(Image.fromarray(small), "JPEG")
    ids = cv2.resize(ids, small.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    legend = classes.legend(project.labels.classes)
    return drawing.encode(drawing.overlay(small, ids, legend), "JPEG")


@functools.lru_cache(256)
def _small(path: Path, version: str, bands: tuple[int, ...]) -> Picture:
    with opened(path, str(path)) as image:
        image.draft(None, (_THUMBNAIL, _THUMBNAIL))  # A JPEG is then decoded at a smaller size.
        source = image if image.format in ("JPEG", "MPO") else path
        small = Image.fromarray(read_picture(source, bands))
    small.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return np.asarray(small)
