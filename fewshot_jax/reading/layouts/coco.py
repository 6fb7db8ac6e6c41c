"""COCO's instance JSON, as COCO, CVAT, Roboflow, Label Studio, FiftyOne and labelme lay it out."""

import functools
from pathlib import Path

import numpy as np

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import instances
from fewshot_jax.reading.layouts.items import BOXES, Drawn, Found, Frame, Item, Skip, join
from fewshot_jax.reading.layouts.tree import Name, Tree, part, part_of
from fewshot_jax.reading.masks import WRITER
from fewshot_jax.reading.pictures import check_size

MARKS = "a JSON file with images, annotations and categories"
_UPRIGHT = ("Label Studio", WRITER)  # The contributors known to apply an EXIF orientation.


def recognises(tree: Tree) -> bool:
    return bool(_documents(tree))


def scan(tree: Tree, kind: str) -> Found:
    items, orphans = [], []
    for name in _documents(tree):
        path = tree.paths[name]
        content = instances.load(path, boxes=True)
        subset = name.stem.removeprefix("instances_")
        side = next(filter(None, map(part, name.stem.split("_"))), part_of(name.parent))
        folders = _picture_folders(name.parent, subset)
        for entry in content.pictures:
            if picture := tree.locate(entry.file_name, folders):
                draw = functools.partial(_draw, path, entry, content)
                items.append(Item(picture, name, draw, side))
            else:
                orphans.append(f"{entry.file_name} in {name}")
    return Found(items, orphans)


def _documents(tree: Tree) -> list[Name]:
    """COCO keeps captions and key points beside its instances, for the same pictures."""
    names = tree.ending(".json")
    usual = [name for name in names if name.name.startswith(("instances_", "_annotations.coco"))]
    fields = ("images", "annotations", "categories")
    return usual or [name for name in names if all(tree.mentions(name, f) for f in fields)]


def _picture_folders(folder: Name, subset: str) -> list[Name]:
    """Beside the JSON, and then beside its folder. The subset's own folder goes first."""
    inner = (subset, f"images/{subset}", f"{subset}/images", "", "images", "data", "JPEGImages")
    return [base / name for base in (folder, folder.parent) for name in inner]


def _draw(
    path: Path, entry: instances.Picture, content: instances.Instances, frame: Frame
) -> Drawn:
    if not entry.shapes:
        return Drawn({}, np.zeros(frame.shape, bool))
    if not all(any(outline) for _, outline in entry.shapes):  # Tools write [] or [[]] for a box.
        raise Skip(BOXES)
    where = f"{entry.file_name} in {path}"
    check_size(entry.size, where)
    if content.contributor in _UPRIGHT:
        require(
            frame.orientation < 5 or entry.size == frame.shape,
            f"{where} is not the size of its picture, which an EXIF orientation turns. "
            "Label Studio distorts the outlines of such pictures: export as YOLO instead.",
        )
        frame = frame._replace(drawn_on="upright")
    try:
        masks = join([(content.names[c], mask) for c, mask in instances.masks(entry).items()])
        void = functools.reduce(lambda a, b: a & ~b, masks.values(), instances.unplaced(entry))
    except (ValueError, TypeError) as error:
        raise InputError(f"{where} cannot be drawn: {error}. Export it again.") from None
    return frame.fit(Drawn(masks, void), where)
