"""Hands masks back to labelling tools and spreadsheets. docs/exports.md describes the files.

Nothing here writes to disk. Each function returns contents by their path in the output folder, to
be read once, so that the caller decides what may be replaced.
"""

import functools
import io
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from fewshot_jax.exports import areas, coco, cvat, labelme, yolo
from fewshot_jax.exports.regions import Classes
from fewshot_jax.exports.regions import Picture as Picture
from fewshot_jax.exports.regions import Region as Region
from fewshot_jax.exports.regions import by_class as by_class
from fewshot_jax.runtime.files import Content

FORMATS = ("coco", "cvat", "yolo", "labelme", "areas")
SUBFOLDERS = ("yolo/images", "yolo/labels", "yolo", "labelme")  # The inner ones first.

# The file of a format that is about all the pictures.
SHARED: dict[str, tuple[str, Callable[[Classes, Iterable[Picture]], Iterator[bytes]]]] = {
    "coco": ("coco.json", coco.document),
    "cvat": ("cvat.xml", cvat.document),
    "yolo": ("yolo/data.yaml", yolo.settings),
    "areas": ("areas.csv", areas.table),
    "objects": ("objects.csv", areas.objects),  # With it, each region is one object.
}
# Where a format has a copy of each picture and its labels, their suffix, and their writer.
_OWN = {
    "yolo": ("yolo/images", "yolo/labels", ".txt", yolo.labels),
    "labelme": ("labelme", "labelme", ".json", labelme.document),
}


def relative_names(paths: Sequence[Path]) -> list[str]:
    """Names pictures from the folder that holds them all, as CVAT does when it is given that."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100  Keeps links.
    shared = len(os.path.commonprefix([steps[:-1] for steps in parts]))  # noqa: RUF071  By folder.
    return ["/".join(steps[max(shared, 1) :]) for steps in parts]


def shared_files(
    formats: Collection[str], classes: Classes, pictures: Iterable[Picture]
) -> dict[str, Content]:
    """Each file goes through `pictures` once, so several formats need more than an iterator."""
    counted = {"areas": functools.partial(areas.table, counted="objects" in formats)}
    writers = {name: counted.get(f, write) for f, (name, write) in SHARED.items() if f in formats}
    return {name: write(classes, pictures) for name, write in writers.items()}


def own_names(formats: Collection[str], stem: str, source: Path | None) -> list[str]:
    """Returns the keys of `own_files`, without reading the picture."""
    return [
        name
        for f, (copies, labels, suffix, _) in _OWN.items()
        if f in formats
        for name in (f"{copies}/{stem}{_suffix(source)}", f"{labels}/{stem}{suffix}")
    ]


def own_files(
    formats: Collection[str],
    classes: Classes,
    picture: Picture,
    stem: str,
    source: Path | None,
    pixels: UInt8[np.ndarray, "h w 3"],
) -> dict[str, Content]:
    """Returns one picture's labels, for the tools that want a copy of it beside them.

    A `source` that is a JPEG is copied. Tools differ on other files, so they get the `pixels`.
    """
    writers = [write for f, (*_, write) in _OWN.items() if f in formats]
    copy = _copy(source, pixels) if writers else b""
    named = picture._replace(name=stem + _suffix(source))
    contents = [content for write in writers for content in (copy, write(classes, named))]
    return dict(zip(own_names(formats, stem, source), contents, strict=True))


def _suffix(source: Path | None) -> str:
    return ".jpg" if source and source.suffix.lower() in (".jpg", ".jpeg", ".jfif") else ".png"


def _copy(source: Path | None, pixels: UInt8[np.ndarray, "h w 3"]) -> bytes:
    if source and _suffix(source) == ".jpg":
        return source.read_bytes()
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG", compress_level=1)
    return png.getvalue()
