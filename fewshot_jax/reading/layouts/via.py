"""The JSON exports and projects of VGG Image Annotator 1 and 2."""

import functools
import math
from pathlib import Path
from typing import Any

from fewshot_jax.errors import require
from fewshot_jax.reading.instances import Hint, Shape, understood
from fewshot_jax.reading.layouts import sheets
from fewshot_jax.reading.masks import Frame, Labels
from fewshot_jax.runtime import documents

_CLASS = ("class", "label", "category", "type", "name")  # Attributes, in order of preference.


def read(path: Path) -> list[sheets.Sheet]:
    document = documents.parse_json(path.read_bytes(), path, "Export it again.")
    with understood(path, "is not in VIA's format"):
        entries = _values(document.get("_via_img_metadata", document))
        regions = [(str(x["filename"]), [*filter(None, _values(x["regions"]))]) for x in entries]
        attributes = [region["region_attributes"] for _, found in regions for region in found]
        keys = sorted({key for given in attributes for key, value in given.items() if value})
    usual = [key for wanted in _CLASS for key in keys if key.strip().lower() == wanted]
    require(
        usual or len(keys) < 2,
        f"{path} is ambiguous: any of the attributes {', '.join(keys)} may be the class. "
        "Rename the one that is to `class` in VIA.",
    )
    draw = functools.partial(_draw, next(iter(usual + keys), None))
    return [sheets.Sheet([n], functools.partial(draw, r, f"{n} in {path}")) for n, r in regions]


def _values(items: Any) -> list[Any]:
    return [*(items.values() if isinstance(items, dict) else items)]


def _draw(key: str | None, regions: list[Any], where: str, frame: Frame) -> Labels:
    """VIA saves no sizes, and its browser may or may not have applied an EXIF orientation."""
    require(
        frame.orientation == 1 or frame.drawn_on != "auto" or not regions,
        f"{where} is ambiguous: its picture has an EXIF orientation. Set data.drawn_on to upright "
        "if VIA showed it as viewers do, or else to stored.",
    )
    height, width = frame.shape
    size = (width, height) if frame.drawn_on == "stored" and frame.orientation > 4 else frame.shape
    found = ((name, _shape(x["shape_attributes"])) for x in regions for name in _classes(x, key))
    return frame.fit(sheets.draw([found], size, where, frame.prompted), where)


def _classes(region: dict[str, Any], key: str | None) -> list[str]:
    value = region["region_attributes"].get(key, "") if key else "object"
    ticked = [name for name in value if value[name]] if isinstance(value, dict) else [value]
    return [str(name).strip() for name in ticked] or [""]


def _shape(shape: dict[str, Any]) -> Shape:
    match shape["name"]:
        case "polygon" | "polyline" as kind:
            points = [*zip(shape["all_points_x"], shape["all_points_y"], strict=True)]
            return sheets.polygon(points) if kind == "polygon" else Hint("a polyline", points)
        case "rect":
            corners = 0, 0, shape["width"], shape["height"]
            return sheets.rectangle(corners, 0, (shape["x"], shape["y"]))
        case "circle" | "ellipse":
            outline = sheets.ellipse(*(shape.get(r) or shape["r"] for r in ("rx", "ry")))
            degrees = math.degrees(shape.get("theta", 0))
            return sheets.polygon(outline, degrees, (shape["cx"], shape["cy"]))
    require(shape["name"] == "point", f"the shape {shape['name']!r} is unknown")
    return Hint("a point", [shape["cx"], shape["cy"]])
