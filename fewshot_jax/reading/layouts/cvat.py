"""CVAT for images 1.1: one XML file, with each picture's shapes."""

import functools
import itertools
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from fewshot_jax.errors import require
from fewshot_jax.reading.instances import Hint, Shape, understood
from fewshot_jax.reading.layouts import sheets
from fewshot_jax.reading.masks import Frame, Labels
from fewshot_jax.reading.pictures import check_size
from fewshot_jax.runtime import documents

_HOLE = "background"  # CVAT's own masks give this label the id 0.


def read(path: Path) -> list[sheets.Sheet]:
    root = documents.parse_xml(path.read_bytes(), path, "Export it again.")
    require(root.find("track") is None, f"{path} is of a video. Export it as CVAT for images.")
    return [
        sheets.Sheet([x.get("name", "")], functools.partial(_draw, path, x), x.get("subset", ""))
        for x in root.findall("image")
    ]


def _draw(path: Path, image: Element, frame: Frame) -> Labels:
    where = f"{image.get('name')} in {path}"
    with understood(where):
        size = int(image.attrib["height"]), int(image.attrib["width"])
        shapes = sorted((x for x in image if x.tag != "tag"), key=_depth)
    layers = itertools.groupby(shapes, lambda x: (_depth(x), x.get("label") == _HOLE))
    regions = (((x.attrib["label"], _shape(x, size)) for x in layer) for _, layer in layers)
    drawn = sheets.draw(regions, size, where, frame.prompted)
    drawn.masks.pop(_HOLE, None)
    return frame._replace(drawn_on="upright").fit(drawn, where)  # CVAT applies EXIF orientations.


def _depth(element: Element) -> int:
    return int(element.get("z_order", 0))


def _shape(element: Element, size: tuple[int, int]) -> Shape:
    def numbers(*names: str) -> list[float]:
        text = ",".join(element.attrib[name] for name in names)
        return [float(number) for number in text.replace(";", ",").split(",")]

    degrees, marks_hole = float(element.get("rotation", 0)), element.get("label") == _HOLE
    if element.tag == "polygon":
        return sheets.polygon(numbers("points"))
    if element.tag == "ellipse":
        return sheets.polygon(sheets.ellipse(*numbers("rx", "ry")), degrees, numbers("cx", "cy"))
    if element.tag == "box":
        corners = np.reshape(numbers("xtl", "ytl", "xbr", "ybr"), (2, 2))
        box = sheets.rectangle(corners - corners.mean(0), degrees, corners.mean(0))
        return sheets.polygon(box.points) if marks_hole else box
    if element.tag == "points" and not marks_hole:
        return Hint("a point", numbers("points"))
    if element.tag != "mask":
        return Hint(f"a <{element.tag}>", numbers("points") if "points" in element.attrib else [])
    left, top, width, height, *runs = map(int, numbers("left", "top", "width", "height", "rle"))
    check_size((height, width), "a mask")
    require(sum(runs) == width * height, "a mask's runs do not fill its box")
    inside = (np.arange(len(runs)) % 2 == 1).repeat(runs).reshape(height, width)
    canvas = Image.new("1", size[::-1])
    canvas.paste(Image.fromarray(inside), (left, top))
    return np.array(canvas)
