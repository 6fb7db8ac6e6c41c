"""Ultralytics' segmentation labels: a line for each polygon, and the classes in `data.yaml`."""

from collections.abc import Iterable, Iterator

import yaml

from fewshot_jax.exports.polygons import polygons
from fewshot_jax.exports.regions import Classes, Picture
from fewshot_jax.runtime.text import encodable


def settings(classes: Classes, pictures: Iterable[Picture]) -> Iterator[bytes]:
    """Ultralytics insists on both parts. Without a `path`, it looks for them beside this file."""
    names = dict(enumerate(map(encodable, classes.values())))
    content = {"train": "images", "val": "images", "names": names}
    yield yaml.safe_dump(content, sort_keys=False).encode()


def labels(classes: Classes, picture: Picture) -> Iterator[bytes]:
    """YOLO numbers its classes from 0 without gaps."""
    numbers = {id_: number for number, id_ in enumerate(classes)}
    for region in picture.shown:
        for polygon in polygons(region):
            fractions = " ".join(f"{x:.6f}" for x in (polygon / picture.size[::-1]).flat)
            yield f"{numbers[region.class_id]} {fractions}\n".encode()
