"""COCO's `instances_*.json`: polygons and run lengths, as a mask for each class."""

import array
import logging
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as rle

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import fitting
from fewshot_jax.reading.masks import Mask, check_outline
from fewshot_jax.reading.pictures import check_size
from fewshot_jax.runtime import documents, files

# Polygons as x, y, x, y, …, or run lengths as COCO gives them. A crowd's also have its `bbox`.
Shape = list[array.array] | dict[str, Any]

_FARTHEST = 100_000  # pycocotools walks each edge in memory, and a NaN would take all there is.
_LOG = logging.getLogger(__name__)


class Picture(NamedTuple):
    file_name: str
    size: tuple[int, int]  # Height and width.
    shapes: list[tuple[int, Shape]]  # With their classes.


class Instances(NamedTuple):
    names: list[str]  # A class is a position here. They are in the order of the categories' ids.
    pictures: list[Picture]
    contributor: str  # Some tools write their name there.


def load(path: Path, boxes: bool = False) -> Instances:
    """With `boxes`, an object that has only a box is kept, and a size may be null."""
    remedy = "Restore it, or export it again as COCO instance segmentation."
    try:
        document = documents.parse_json(files.read_text(path), path, remedy, object_hook=_compact)
        return _index(document, boxes)
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{path} lacks a field {error}. {remedy}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not in COCO's format ({error}). {remedy}") from None


def masks(picture: Picture) -> dict[int, Mask]:
    """Joins each class's instances, crowds included, as pycocotools draws them."""
    parts: dict[int, list[dict[str, Any]]] = {}
    for class_id, shape in picture.shapes:
        if _is_stray_crowd(shape, picture.size):
            _LOG.warning("%s has a crowd of another shape, which is left out.", picture.file_name)
        else:
            parts.setdefault(class_id, []).extend(_runs(shape, picture))
    drawn = {c: rle.decode(rle.merge(runs)) > 0 for c, runs in sorted(parts.items()) if runs}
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
    shape = entry.get("segmentation")
    if isinstance(shape, list):
        try:
            shape = [array.array("d", polygon) for polygon in shape]
        except TypeError:
            raise ValueError(
                f"a polygon of image {entry['image_id']} is not a list of numbers"
            ) from None
    elif isinstance(shape, dict) and shape and entry.get("iscrowd"):
        shape["bbox"] = entry.get("bbox")
    return {"image_id": entry["image_id"], "category_id": entry["category_id"], "shape": shape}


def _index(document: dict[str, Any], boxes: bool) -> Instances:
    categories = sorted(document["categories"], key=lambda category: int(category["id"]))
    classes = {int(category["id"]): c for c, category in enumerate(categories)}
    pictures = {
        str(image["id"]): Picture(str(image["file_name"]), _size(image, boxes), [])
        for image in document["images"]
    }
    if len(classes) < len(categories) or len(pictures) < len(document["images"]):
        raise ValueError("two categories or two images share an id")
    for annotation in document["annotations"]:
        image, category = str(annotation["image_id"]), int(annotation["category_id"])
        if image not in pictures or category not in classes:
            raise ValueError(f"image {image} or its category {category} is not listed")
        shape = annotation["shape"] or []
        if not ((shape or boxes) and isinstance(shape, list | dict)):
            raise ValueError(f"an object of image {image} has no segmentation")
        pictures[image].shapes.append((classes[category], shape))
    names = [str(category["name"] or "").strip() for category in categories]
    if "" in names:
        raise ValueError(f"category {categories[names.index('')]['id']} has no name")
    info = document.get("info")
    contributor = str(info.get("contributor")) if isinstance(info, dict) else ""
    return Instances(names, list(pictures.values()), contributor)


def _size(image: dict[str, Any], optional: bool) -> tuple[int, int]:
    if optional and image["height"] is None:  # Label Studio's, for a picture it did not open.
        return 0, 0
    return int(image["height"]), int(image["width"])


def _runs(shape: Shape, picture: Picture) -> list[dict[str, Any]]:
    if isinstance(shape, list):
        # Under three points there is no area, and pycocotools would take two for a box.
        polygons = [polygon.tolist() for polygon in shape if len(polygon) >= 6]
        for polygon in polygons:
            require(
                all(abs(x) < _FARTHEST for x in polygon),
                f"a polygon has a coordinate that is not a number under {_FARTHEST}",
            )
            check_outline(polygon[: len(polygon) // 2 * 2])
        return rle.frPyObjects(polygons, *picture.size) if polygons else []
    size, counts = _run_size(shape), shape.get("counts")
    # pycocotools would fill the pixels that the runs leave out with whatever memory holds.
    lengths = _unpack(counts) if isinstance(counts, str) else counts
    covers = isinstance(lengths, list) and sum(lengths) == size[0] * size[1] and min(lengths) >= 0
    require(
        covers and fitting.fits(size, picture.size),
        f"a run-length mask does not cover its picture of {picture.size}",
    )
    runs = rle.frPyObjects({"size": size, "counts": lengths}, *size)
    if size != picture.size:
        name = f"A run-length mask of {picture.file_name}"
        check_size(size, name)
        runs = rle.encode(np.asfortranarray(fitting.fit(rle.decode(runs), picture.size, name)))
    return [runs]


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
