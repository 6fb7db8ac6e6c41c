"""labelme's JSON file for one picture."""

import base64
import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from fewshot_jax.exports.polygons import polygons
from fewshot_jax.exports.regions import Classes, Picture, Region
from fewshot_jax.runtime.text import encodable

_VERSION = "5.8.3"  # Of labelme, whose format this is.
_MOST_CORNERS = 5000  # Of one polygon. Nobody could edit more.


def document(classes: Classes, picture: Picture) -> Iterator[bytes]:
    """The picture's name is its path from this file. Is ASCII, as labelme reads in the locale's."""
    shapes = [
        {"label": encodable(classes[region.class_id]), "group_id": number, "flags": {}, **shape}
        for number, region in enumerate(picture.shown, 1)
        for shape in _shapes(region)
    ]
    height, width = picture.size
    content = {"version": _VERSION, "flags": {}, "shapes": shapes, "imagePath": picture.name}
    image = {"imageData": None, "imageHeight": height, "imageWidth": width}
    yield json.dumps({**content, **image}).encode()


def _shapes(region: Region) -> list[dict[str, Any]]:
    parts = [*polygons(region)]
    if max(map(len, parts)) <= _MOST_CORNERS:
        return [{"shape_type": "polygon", "points": part.round(2).tolist()} for part in parts]
    left, top, width, height = region.box
    Image.fromarray(region.inside.view(np.uint8)).save(png := io.BytesIO(), "PNG")
    corners = [[left, top], [left + width - 1, top + height - 1]]
    mask = base64.b64encode(png.getvalue()).decode()
    return [{"shape_type": "mask", "points": corners, "mask": mask}]
