"""YOLO polygons: a text file for each picture, with a line `class x y x y …` for each object."""

import array
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import instances
from fewshot_jax.reading.layouts.items import BOXES, Drawn, Found, Frame, Item, Skip, named
from fewshot_jax.reading.layouts.tree import Name, Tree, as_name, part, part_of, stem
from fewshot_jax.runtime import documents, files

MARKS = "images/NAME.jpg beside labels/NAME.txt"
_OVERHANG = 0.5  # Tools let a polygon leave its picture a little. Pixel coordinates go far beyond.


def recognises(tree: Tree) -> bool:
    return any(tree.pictures_at(_picture_stem(name)) for name in _label_files(tree))


def scan(tree: Tree, kind: str) -> Found:
    table, settings = _settings(tree)
    require(
        "kpt_shape" not in settings,
        f"{table} in {tree.root} describes key points, not outlines. Export again as YOLO "
        "segmentation.",
    )
    names = read_names(tree.paths[table], settings["names"]) if table else None
    parts = _parts(tree, table.parent, settings) if table else {}
    table_path = tree.paths[table] if table else None
    items, orphans = [], []
    for label in _label_files(tree):
        if pictures := tree.pictures_at(_picture_stem(label)):
            draw = functools.partial(_draw, tree.paths[label], names, table_path)
            side = parts.get(pictures[0], part_of(label.parent))
            items.append(Item(pictures[0], label, draw, side))
        else:
            orphans.append(str(label))
    return Found(items, orphans)


def read_polygons(path: Path) -> list[tuple[int, list[float]]]:
    """Returns each object's class and its x, y, x, y, … as fractions of the picture."""
    polygons = []
    for number, line in enumerate(files.read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        try:
            id_, *points = map(float, line.split())
        except ValueError:
            id_, points = -1.0, []
        require(
            id_ >= 0 and id_.is_integer() and len(points) >= 4 and len(points) % 2 == 0,
            f"Line {number} of {path} is not `class x y x y …`, with spaces between numbers. "
            "Correct it, or export again as YOLO segmentation.",
        )
        require(
            all(-_OVERHANG <= x <= 1 + _OVERHANG for x in points),
            f"Line {number} of {path} has coordinates far outside 0 to 1. Divide them by the "
            "picture's width and height.",
        )
        polygons.append((int(id_), points))
    return polygons


def read_yaml(path: Path) -> Any:
    # This loader makes only strings, so a class called `no` or `007` keeps its name.
    return documents.parse_yaml(files.read_text(path), path, "Correct it.", yaml.BaseLoader)


def read_names(path: Path, names: Any) -> dict[int, str]:
    if isinstance(names, list):
        names = {str(i): name for i, name in enumerate(names)}
    require(
        isinstance(names, dict)
        and all(i.isdecimal() and isinstance(n, str) and n.strip() for i, n in names.items()),
        f"The names in {path} must be a list, or a number and a name each. Correct them.",
    )
    return {int(i): name.strip() for i, name in names.items()}


def _label_files(tree: Tree) -> list[Name]:
    return [n for n in tree.ending(".txt") if "labels" in n.parts and n.name != "classes.txt"]


def _picture_stem(label: Name) -> Name:
    """Ultralytics' rule: the last `labels` in the path stands for `images`."""
    before, _, after = f"/{stem(label).parent}/".rpartition("/labels/")
    return Name(f"{before}/images/{after}{label.stem}".lstrip("/"))


def _settings(tree: Tree) -> tuple[Name | None, dict[str, Any]]:
    """Finds the file that names the classes. Label Studio writes a plain list."""
    parsed = {name: read_yaml(tree.paths[name]) for name in tree.ending(".yaml", ".yml")}
    found = {n: d for n, d in parsed.items() if isinstance(d, dict) and "names" in d} or {
        name: {"names": files.read_text(tree.paths[name]).strip().splitlines()}
        for name in tree.called("classes.txt")
    }
    tables = {name: read_names(tree.paths[name], d["names"]) for name, d in found.items()}
    require(
        all(names == next(iter(tables.values())) for names in tables.values()),
        f"{' and '.join(map(str, found))} in {tree.root} name different classes. Remove one, or "
        "give each data set's own folder in data.root, with commas between them.",
    )
    require(
        found or not tree.called("data.yaml"),
        f"data.yaml in {tree.root} has no `names`. List the classes there.",
    )
    return next(iter(found.items()), (None, {}))


def _parts(tree: Tree, base: Name, settings: dict[str, Any]) -> dict[Name, str | None]:
    parts: dict[Name, str | None] = {}
    for key in ("test", "val", "train"):  # Parts that overlap are no division.
        entries = settings.get(key, [])
        for entry in set(map(str, entries if isinstance(entries, list) else [entries])):
            parts |= dict.fromkeys(_listed(tree, base, entry), part(key))
    return parts


def _listed(tree: Tree, base: Name, entry: str) -> Iterator[Name]:
    """Yields the pictures of a folder or of a text file, as written on any machine."""
    if listing := tree.locate(entry, [base]):
        lines = files.read_text(tree.paths[listing]).splitlines()
        yield from filter(None, (tree.locate(line, [listing.parent, base]) for line in lines))
        return
    steps = as_name(entry).parts
    for i in range(len(steps)):
        folder = base.joinpath(*steps[i:])
        if inside := [name for name in tree.pictures if name.is_relative_to(folder)]:
            yield from inside
            return


def _draw(path: Path, names: dict[int, str] | None, table: Path | None, frame: Frame) -> Drawn:
    """The fractions are of the upright picture, which is what Ultralytics trains on."""
    polygons = read_polygons(path)
    if any(len(points) == 4 for _, points in polygons):
        raise Skip(BOXES)
    scaled: list[tuple[int, instances.Shape]] = [
        (id_, [array.array("d", (np.reshape(points, (-1, 2)) * frame.shape[::-1]).flat)])
        for id_, points in polygons
    ]
    try:
        masks = instances.masks(instances.Picture(path.name, frame.shape, scaled))
    except InputError as error:
        raise InputError(f"{path} cannot be drawn: {error}. Export it again.") from None
    drawn = Drawn(masks, np.zeros(frame.shape, bool))
    return drawn if names is None else named(drawn, names, path, str(table))
