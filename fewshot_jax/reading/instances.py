"""COCO's `instances_*.json`: polygons and run lengths, as a mask for each class."""

import array
import contextlib
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from pycocotools import mask as rle

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import fitting
from fewshot_jax.reading.masks import Mask, check_outline
from fewshot_jax.reading.pictures import check_size
from fewshot_jax.runtime import documents

_FARTHEST = 100_000  # pycocotools walks each edge in memory, and a NaN would take all there is.
_LOG = logging.getLogger(__name__)


class Hint(NamedTuple):
    """A mark that shows where an object is, and not its area."""

    kind: str  # Such as `box` or `a point`.
    points: ArrayLike  # As x, y, x, y, … in pixels. A box has two opposite corners.


# Polygons as x, y, x, y, …, or run lengths as COCO gives them. A crowd's also have its `bbox`.
Shape: TypeAlias = list[array.array] | dict[str, Any] | Mask | Hint


class Picture(NamedTuple):
    file_name: str
    size: tuple[int, int]  # Height and width.
    shapes: list[tuple[Any, Shape]]  # With their classes.


class Instances(NamedTuple):
    names: list[str]  # A class is a position here. They are in the order of the categories' ids.
    pictures: list[Picture]
    contributor: str  # Some tools write their name there.


def load(path: Path, boxes: bool = False) -> Instances:
    """With `boxes`, an object that has only a box is kept, and a size may be null."""
    remedy = "Restore it, or export it again as COCO instance segmentation."
    document = documents.parse_json(path.read_bytes(), path, remedy, object_hook=_compact)
    with understood(path, "is not in COCO's format", remedy):
        return _index(document, boxes)


@contextlib.contextmanager
def understood(
    where: object, fault: str = "cannot be drawn", remedy: str = "Export it again."
) -> Iterator[None]:
    """Whatever goes wrong while a tool's fields are read is the file's fault."""
    try:
        yield
    except (LookupError, ValueError, TypeError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(f"{where} {fault}: {cause}. {remedy}") from None


def masks(picture: Picture) -> dict[Any, Mask]:
    """Joins each class's instances, crowds included, as pycocotools draws them."""
    parts: dict[Any, list[dict[str, Any]]] = {}
    for class_id, shape in picture.shapes:
        if _is_stray_crowd(shape, picture.size):
            _LOG.warning("%s has a crowd of another shape, which is left out.", picture.file_name)
        elif not isinstance(shape, Hint):
            parts.setdefault(class_id, []).extend(_runs(shape, picture))
    drawn = {c: rle.decode(rle.merge(parts[c])) > 0 for c in sorted(parts) if parts[c]}
    return {c: np.ascontiguousarray(mask) for c, mask in drawn.items() if mask.any()}


def unplaced(picture: Picture) -> Mask:
    """Returns the boxes of the crowds that `masks` leaves out, where nothing is known."""
    area = np.zeros(picture.size, bool)
    for _, shape in picture.shapes:
        if isinstance(shape, dict) and _is_stray_crowd(shape, picture.size):
            x, y, width, height = shape["bbox"] or (0, 0, *picture.size[::-1])
            top, bottom, left, right = (max(0, round(v)) for v in (y, y + height, x, x + width))
            area[top:bottom, left:right] = True
    return area


def _is_stray_crowd(shape: Shape, size: tuple[int, int]) -> bool:
    """Tools that resize or crop a data set move its polygons and boxes, and forget its runs."""
    return isinstance(shape, dict) and "bbox" in shape and not fitting.fits(_run_size(shape), size)


def _compact(entry: dict[str, Any]) -> dict[str, Any]:
    """Shrinks an annotation as soon as it is parsed: Python's floats take four times the room."""
    if "image_id" not in entry or "category_id" not in entry:
        return entry
    try:
        shape = _shape(entry)
    except (TypeError, ValueError):
        raise ValueError(f"a shape of image {entry['image_id']} is not a list of numbers") from None
    return {"image_id": entry["image_id"], "category_id": entry["category_id"], "shape": shape}


def _shape(entry: dict[str, Any]) -> Shape:
    outline = entry.get("segmentation")
    if isinstance(outline, dict) and outline:
        return outline | {"bbox": entry.get("bbox")} if entry.get("iscrowd") else outline
    if outline and any(outline):
        several = any(isinstance(part, list) and len(part) != 2 for part in outline)
        return [array.array("d", part) for part in (outline if several else [np.ravel(outline)])]
    x, y, width, height = entry.get("bbox") or [np.nan] * 4
    # A box of no size is what an editor leaves behind of an object that was rubbed out.
    return Hint("box", [x, y, x + width, y + height]) if width and height else []


def _index(document: dict[str, Any], boxes: bool) -> Instances:
    categories = sorted(document["categories"], key=lambda category: int(category["id"]))
    classes = {int(category["id"]): c for c, category in enumerate(categories)}
    pictures = {str(image["id"]): _picture(image, boxes) for image in document["images"]}
    distinct = len(classes) == len(categories) and len(pictures) == len(document["images"])
    require(distinct, "two categories or two images share an id")
    for annotation in document["annotations"]:
        image, category = str(annotation["image_id"]), int(annotation["category_id"])
        if image not in pictures or category not in classes:
            raise ValueError(f"image {image} or its category {category} is not listed")
        if isinstance(annotation["shape"], Hint) and not boxes:
            raise ValueError(f"an object of image {image} has no segmentation")
        pictures[image].shapes.append((classes[category], annotation["shape"]))
    names = [str(category["name"] or "").strip() for category in categories]
    if "" in names:
        raise ValueError(f"category {categories[names.index('')]['id']} has no name")
    info = document.get("info")
    contributor = str(info.get("contributor")) if isinstance(info, dict) else ""
    return Instances(names, list(pictures.values()), contributor)


def _picture(image: dict[str, Any], optional: bool) -> Picture:
    unknown = optional and image["height"] is None  # Label Studio's, for one it did not open.
    size = (0, 0) if unknown else (int(image["height"]), int(image["width"]))
    return Picture(str(image["file_name"]), size, [])


def _runs(
    shape: list[array.array] | dict[str, Any] | Mask, picture: Picture
) -> list[dict[str, Any]]:
    if isinstance(shape, list):
        # Under three points there is no area, and pycocotools would take two for a box.
        polygons = [polygon.tolist() for polygon in shape if len(polygon) >= 6]
        for polygon in polygons:
            check_outline(polygon[: len(polygon) // 2 * 2], _FARTHEST)
        return rle.frPyObjects(polygons, *picture.size) if polygons else []
    if isinstance(shape, dict):
        size, counts = _run_size(shape), shape.get("counts")
        # pycocotools would fill the pixels that the runs leave out with whatever memory holds.
        lengths = _unpack(counts) if isinstance(counts, str) else counts
        covers = isinstance(lengths, list) and sum(lengths) == math.prod(size) and min(lengths) >= 0
        require(
            covers and fitting.fits(size, picture.size),
            f"a run-length mask does not cover its picture of {picture.size}",
        )
        runs = rle.frPyObjects({"size": size, "counts": lengths}, *size)
        if size == picture.size:
            return [runs]
        check_size(size, "a run-length mask")
        shape = rle.decode(runs) > 0
    fitted = fitting.fit(np.asarray(shape), picture.size, f"A mask of {picture.file_name}")
    return [rle.encode(np.asfortranarray(fitted, np.uint8))]


def _run_size(shape: dict[str, Any]) -> tuple[int, int]:
    match shape.get("size"):
        case [int() | float() as height, int() | float() as width] if 1 <= height * width < 2**32:
            return abs(int(height)), abs(int(width))
    raise InputError("a run-length mask has no height and width")


def _unpack(text: str) -> list[int] | None:
    """Reads COCO's compressed runs: signed, five bits a letter, each from the last but one."""
    lengths: list[int] = []
    value = shift = 0
    for letter in text:
        code = ord(letter) - 48
        if not 0 <= code < 64 or shift > 30:
            return None
        value |= (code & 31) << shift
        shift += 5
        if not code & 32:
            value -= (1 << shift) if code & 16 else 0
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return None if shift else lengths
