"""COCO's instance JSON, with exact masks as run lengths."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from pycocotools import mask as rle

from fewshot_jax.exports.regions import Classes, Picture, Region
from fewshot_jax.reading.masks import WRITER
from fewshot_jax.runtime.text import encodable

DESCRIPTION = "Predicted by fewshot segment"


def document(
    classes: Classes, pictures: Iterable[Picture], description: str = DESCRIPTION
) -> Iterator[bytes]:
    """Is ASCII, since pycocotools reads in the locale's encoding."""
    head = {
        "info": {"description": description, "contributor": WRITER},
        "licenses": [],
        "categories": [{"id": id_, "name": encodable(name)} for id_, name in classes.items()],
    }
    yield f'{json.dumps(head)[:-1]}, "annotations": ['.encode()
    images, count = [], 0
    for number, picture in enumerate(pictures, 1):
        height, width = picture.size
        name = encodable(picture.name)
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for region in picture.shown:
            count += 1
            annotation = {"id": count, "image_id": number, **_annotation(region, picture.size)}
            yield b", " * (count > 1) + json.dumps(annotation).encode()
    yield f'], "images": {json.dumps(images)}}}'.encode()


def _annotation(region: Region, size: Sequence[int]) -> dict[str, Any]:
    runs = rle.frPyObjects({"size": [*size], "counts": _lengths(region, *size)}, *size)
    return {
        "category_id": region.class_id,
        "segmentation": {"size": [*size], "counts": runs["counts"].decode()},
        "area": int(rle.area(runs)),
        "bbox": [*map(float, region.box)],
        "iscrowd": 0,
    } | ({} if region.score is None else {"score": region.score})


def _lengths(region: Region, height: int, width: int) -> list[int]:
    """Returns the runs down the whole picture's columns, in time that goes by the region's box."""
    x, y = np.nonzero(np.diff(region.inside.T, prepend=False, append=False))
    changes, times = np.unique((x + region.box[0]) * height + y + region.box[1], return_counts=True)
    # A run that ends one column and begins the next does not change there.
    return np.trim_zeros(np.diff([0, *changes[times == 1], height * width]), "b").tolist()
