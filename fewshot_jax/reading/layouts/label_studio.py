"""Label Studio's JSON and JSON-MIN exports, whose coordinates are percentages."""

import functools
import io
import re
import urllib.parse
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_jax.errors import require
from fewshot_jax.reading.instances import Hint, Shape, understood
from fewshot_jax.reading.layouts import sheets
from fewshot_jax.reading.masks import Frame, Labels, Mask
from fewshot_jax.reading.pictures import SUFFIXES, check_size
from fewshot_jax.runtime import documents


def read(path: Path) -> list[sheets.Sheet]:
    tasks = documents.parse_json(path.read_bytes(), path, "Export it again.")
    with understood(path, "is not a Label Studio export of pictures"):
        return [_sheet(task, path) for task in (tasks if isinstance(tasks, list) else [tasks])]


def _sheet(task: dict[str, Any], path: Path) -> sheets.Sheet:
    links = (re.sub(r".*\?d=|\?.*", "", str(value)) for value in task.get("data", task).values())
    names = [urllib.parse.unquote(link) for link in links if link.lower().endswith(SUFFIXES)]
    require(names, f"task {task.get('id')} names no picture")
    # An upload gains eight digits before its name, and has its spaces replaced.
    original = re.sub(r"^(.*/)?[0-9a-f]{8}-(?!.*/)", "", names[0])
    draw = functools.partial(_draw, _regions(task), f"{original} in {path}")
    return sheets.Sheet([names[0], original, original.replace("_", " ")], draw)


def _regions(task: dict[str, Any]) -> list[dict[str, Any]]:
    """Takes the annotation that is marked as the truth, or else the last."""
    if "data" not in task:  # JSON-MIN has a list of regions for each tool.
        listed = (x for value in task.values() if isinstance(value, list) for x in value)
        return [x for x in listed if isinstance(x, dict) and "original_width" in x]
    done = [x for x in task["annotations"] if not x.get("was_cancelled")]
    done.sort(key=lambda annotation: bool(annotation.get("ground_truth")))
    regions: dict[object, dict[str, Any]] = {}  # A shape and its label may be two results.
    for i, result in enumerate(done[-1]["result"] if done else []):
        if "original_width" in result:
            regions.setdefault(result.get("id", i), {}).update(result | result["value"])
    return [*regions.values()]


def _draw(regions: list[dict[str, Any]], where: str, frame: Frame) -> Labels:
    found = ((name, _shape(x, frame.shape)) for x in regions for name in _classes(x))
    return sheets.draw([found], frame.shape, where, frame.prompted)


def _classes(region: dict[str, Any]) -> list[str]:
    """A tool that has no labels to choose from is a class itself."""
    chosen = [region[key] for key in region if key.endswith("labels")]
    return [*map(str, chosen[0])] or [""] if chosen else [region.get("from_name", "object")]


def _shape(region: dict[str, Any], size: tuple[int, int]) -> Shape:
    def pixels(values: Any) -> Any:
        return np.array(values, float) * size[::-1] / 100

    if "rle" in region:
        return _brush(region["rle"], int(region["original_height"]), int(region["original_width"]))
    if "points" in region:
        return sheets.polygon(pixels(region["points"]))
    origin = pixels([region["x"], region["y"]])  # An ellipse's centre, or a rectangle's corner.
    if "radiusX" in region:
        outline = sheets.ellipse(*pixels([region["radiusX"], region["radiusY"]]))
        return sheets.polygon(outline, region.get("rotation", 0), origin)
    if "height" in region:
        corners = 0, 0, *pixels([region["width"], region["height"]])
        return sheets.rectangle(corners, region.get("rotation", 0), origin)
    return Hint("a point", origin)


def _brush(packed: list[int], height: int, width: int) -> Mask:
    """Unpacks runs of RGBA bytes. Each repeats one byte, or spells out several."""
    check_size((height, width), "a brush")
    bits = io.StringIO("".join(f"{int(byte):08b}" for byte in packed))

    def take(count: int) -> int:
        require(len(text := bits.read(count)) == count, "a brush is cut off")
        return int(text, 2)

    total, depth, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    require((total, depth) == (height * width * 4, 8), "a brush is not the size of its picture")
    rgba = bytearray()
    while len(rgba) < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        rgba += take(8).to_bytes() * length if repeats else take(8 * length).to_bytes(length)
    alpha = np.frombuffer(rgba, np.uint8)[3:total:4].reshape(height, width)
    return alpha > alpha.max() // 2
