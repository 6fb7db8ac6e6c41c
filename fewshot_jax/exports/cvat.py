"""CVAT for images 1.1, with exact masks."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from fewshot_jax.exports.regions import Classes, Picture, Region
from fewshot_jax.runtime.text import printable


def document(classes: Classes, pictures: Iterable[Picture]) -> Iterator[bytes]:
    yield b'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n  <version>1.1</version>\n'
    meta = Element("meta")
    labels = SubElement(SubElement(meta, "task"), "labels")
    for name in classes.values():
        SubElement(SubElement(labels, "label"), "name").text = _text(name)
    yield _lines(meta)
    for number, picture in enumerate(pictures):
        height, width = map(str, picture.size)
        name = _text(picture.name)
        image = Element("image", id=str(number), name=name, width=width, height=height)
        image.extend(_mask(region, classes[region.class_id]) for region in picture.shown)
        yield _lines(image)
    yield b"</annotations>\n"


def _mask(region: Region, label: str) -> Element:
    """The runs go along the box's rows, and begin with background."""
    pixels = region.inside.ravel()
    changes = np.flatnonzero(np.diff(pixels, prepend=False))
    runs = ", ".join(map(str, np.diff([0, *changes, pixels.size])))
    box = dict(zip(("left", "top", "width", "height"), map(str, region.box), strict=True))
    return Element("mask", {"label": _text(label), "occluded": "0", "rle": runs, **box})


def _text(name: str) -> str:
    """Spells out the characters that XML cannot hold."""
    return printable(name).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def _lines(element: Element) -> bytes:
    indent(element, level=1)
    return f"  {tostring(element, 'unicode')}\n".encode()
