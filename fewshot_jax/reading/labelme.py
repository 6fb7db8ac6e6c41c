"""Reads labelme's JSON files, and draws their shapes as its own exports do."""

import base64
import math
import os
import re
from collections.abc import Hashable
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageDraw

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import hints, pictures
from fewshot_jax.reading.fitting import fit
from fewshot_jax.reading.instances import Hint, understood
from fewshot_jax.reading.masks import Frame, Key, Labels, Mask, check_classes, check_outline
from fewshot_jax.reading.prompts import Prompt, fit_prompts, joined
from fewshot_jax.runtime import documents
from fewshot_jax.runtime.text import folded, nfc

_BACKGROUND, _VOID = "_background_", "__ignore__"
_HINTS = dict.fromkeys(("point", "points"), hints.POINT)
_HINTS |= dict.fromkeys(("rectangle", "oriented_rectangle", "rotation"), hints.RECTANGLE)
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # labelme's own.
_APPLIES_EXIF = (3, 11)  # The first version that did so however a picture was opened.
# How well small copies of two pictures correlate: if one is the other saved again, or retouched.
_SAME, _ALIKE = 0.998, 0.8
_FAR = 1_000_000  # Pillow's drawing time grows with a shape's size, even outside the picture.
_MAX_POINTS = 20_000  # Its time can grow with their square too.


def read(path: Path, picture: pictures.Source, frame: Frame) -> Labels:
    """Returns the labels of a picture, which must be the file's own."""
    document = _document(path)
    codes = {_BACKGROUND: 0, _VOID: 1}
    size, prompts = _picture_shape(document, path), dict[Hashable, tuple[str, Prompt]]()
    canvas = Image.new("I", size[::-1])
    for number, item in enumerate(document["shapes"], 1):
        with understood(f"Shape {number} of {path}", remedy="Redraw it in labelme."):
            label, kind = _label(item), _HINTS.get(item.get("shape_type"))
            if kind in frame.prompted and label not in (_BACKGROUND, _VOID):
                group = item.get("group_id")  # With the label, it names one object.
                for _, prompt in hints.prompts([(label, Hint(kind, _points(item)))]):
                    key = len(prompts) if group is None else (label, str(group))
                    _, earlier = prompts.get(key, (label, None))
                    prompts[key] = label, joined(earlier, prompt) if earlier else prompt
            else:
                _draw(canvas, item, codes.setdefault(label, len(codes)))
    check_classes(len(codes) - 2, frame.shape, str(path))
    drawn_on = _drawn_on(document, path, picture, frame)
    drawn = fit(np.asarray(canvas), frame.shape, str(path), frame.orientation, drawn_on)
    masks: dict[Key, Mask] = {name: m for name in [*codes][2:] if (m := drawn == codes[name]).any()}
    found = tuple(prompts.values())
    fitted = fit_prompts(found, size, frame.shape, str(path), frame.orientation, drawn_on)
    return Labels(masks, drawn == codes[_VOID], prompts=fitted)


def picture_inside(path: Path) -> bytes | None:
    return _document(path)["imageData"]


def _drawn_on(document: dict[str, Any], path: Path, picture: pictures.Source, frame: Frame) -> str:
    """Refuses another picture's file. Says which way up labelme showed this one, if it can."""
    name = pictures.describe(picture, "picture")
    meant = PureWindowsPath(str(document.get("imagePath") or ""))  # Which takes either slash.
    # People rename a picture and its JSON together, which leaves imagePath behind.
    renamed = _stem(name) not in (_stem(meant), _stem(path))
    renamed &= bool(meant.name and (isinstance(picture, Path) or getattr(picture, "filename", "")))
    least = _SAME if renamed else _ALIKE
    if document["imageData"]:
        # labelme shows the picture inside as it is stored, whatever EXIF it has kept.
        with pictures.opened(document["imageData"], f"The picture inside {path}") as image:
            shown = _small(pictures.shown(image))
        given = _small(picture)
        ways = {"upright": shown, "stored": pictures.upright(shown, frame.orientation)}
        likeness = {way: _likeness(pixels, given) for way, pixels in ways.items()}
        require(
            max(likeness.values()) >= least,
            f"{path} was drawn on the picture inside it, which is another picture than {name}. "
            "Pair it with its own, or set its imageData to null and correct its imagePath.",
        )
        return max(likeness, key=likeness.__getitem__)
    # A path in a file is followed no further than that file's own folder.
    original = path.parent / meant.name
    beside = len(meant.parts) == 1 and meant.suffix.lower() in pictures.SUFFIXES
    if beside and os.path.isfile(original) and original != picture:  # noqa: PTH113  Any length.
        renamed = _likeness(_small(original), _small(picture)) < least
    require(
        not renamed,
        f"{path} was drawn on {meant.name!r}, which is another picture than {name}. Pair it with "
        "its own, or correct its imagePath.",
    )
    version = tuple(map(int, re.findall(r"\d{1,9}", str(document.get("version")))))
    return "upright" if version >= _APPLIES_EXIF else frame.drawn_on


def _stem(path: object) -> str:
    return folded(PureWindowsPath(str(path)).stem)


def _small(picture: pictures.Source) -> UInt8[np.ndarray, "32 32"]:
    return np.asarray(Image.fromarray(pictures.read_picture(picture)).convert("L").resize((32, 32)))


def _likeness(a: UInt8[np.ndarray, "32 32"], b: UInt8[np.ndarray, "32 32"]) -> float:
    """Is their correlation. The added level squared makes two flat pictures alike."""
    (first, both), (_, second) = np.cov(a.ravel(), b.ravel())
    return float((both + 1) / (math.sqrt(first * second) + 1))


def _document(path: Path) -> dict[str, Any]:
    """Has imageData as bytes, or None."""
    try:
        document = documents.parse_json(path.read_bytes(), path, "Save it again from labelme.")
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}). Check the path.") from None
    except documents.Malformed as error:
        raise pictures.Undecodable(str(error)) from None
    require(
        isinstance(document, dict) and isinstance(document.get("shapes"), list),
        f'{path} is not a labelme file: it has no list of "shapes". Check the path.',
    )
    try:
        data = document.get("imageData")
        return document | {"imageData": base64.b64decode(data) if data else None}
    except (ValueError, TypeError):
        raise pictures.Undecodable(
            f"The picture inside {path} does not decode. Save the file again from labelme."
        ) from None


def _picture_shape(document: dict[str, Any], path: Path) -> tuple[int, int]:
    height, width = document.get("imageHeight", ""), document.get("imageWidth", "")
    if (data := document["imageData"]) and not (height and width):  # Early versions state no size.
        return pictures.picture_shape(data, f"The picture inside {path}")
    require(
        all(isinstance(side, int | float) and side % 1 == 0 for side in (height, width)),
        f"{path} does not give imageHeight and imageWidth as whole numbers. "
        "Save it again from labelme.",
    )
    pictures.check_size((height, width), f"The picture of {path}")
    return int(height), int(width)


def _label(item: Any) -> str:
    label = item.get("label") if isinstance(item, dict) else None
    require(isinstance(label, str | int) and str(label).strip(), "it has no label")
    return nfc(str(label).strip())


def _draw(canvas: Image.Image, item: dict[str, Any], code: int) -> None:
    """Paints over earlier shapes, which is how `_background_` cuts holes."""
    kind = item.get("shape_type") or "polygon"
    points = _points(item)
    draw = ImageDraw.Draw(canvas)
    if kind in ("polygon", "oriented_rectangle", "rotation", "quadrilateral"):
        if len(points) > 2:
            draw.polygon(points, fill=code, outline=code)
    elif kind in ("line", "linestrip"):
        draw.line(points, fill=code, width=_LINE_WIDTH, joint="curve")
    elif kind in ("point", "points"):
        for point in points:
            draw.circle(point, _POINT_RADIUS, fill=code, outline=code)
    elif kind == "rectangle":
        require(len(points) in (2, 4), "a rectangle needs two or four corners")
        xs, ys = zip(*points, strict=True)
        draw.rectangle((min(xs), min(ys), max(xs), max(ys)), fill=code, outline=code)
    elif kind == "circle":
        require(len(points) == 2, "a circle needs two points")
        draw.circle(points[0], math.dist(*points), fill=code, outline=code)
    elif kind == "mask":
        require(len(points) == 2 and item.get("mask"), "a mask needs two corners and its pixels")
        with pictures.opened(base64.b64decode(item["mask"]), "its mask") as image:
            inside = Image.fromarray(np.asarray(image.convert("L")) > 0)
        canvas.paste(code, (int(points[0][0]), int(points[0][1])), inside)
    else:
        raise InputError(f"its type {kind!r} is unknown")


def _points(item: dict[str, Any]) -> list[tuple[float, float]]:
    try:
        points = [(float(x), float(y)) for x, y in item["points"]]
    except (KeyError, ValueError, TypeError):
        raise InputError("its points are not pairs of numbers") from None
    count = len(points)
    require(count <= _MAX_POINTS, f"it has {count:,} points, past the limit of {_MAX_POINTS:,}")
    check_outline(points, _FAR)
    return points
