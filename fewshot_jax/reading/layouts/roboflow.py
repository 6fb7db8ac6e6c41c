"""Roboflow's Semantic Segmentation Masks export: class ids, named in _classes.csv."""

import functools
from pathlib import Path

from fewshot_jax.errors import require
from fewshot_jax.reading import tables
from fewshot_jax.reading.layouts.items import Drawn, Found, Frame, Item, named
from fewshot_jax.reading.layouts.tree import Tree, part_of

MARKS = "_classes.csv beside NAME.jpg and NAME_mask.png"


def recognises(tree: Tree) -> bool:
    return bool(tree.called("_classes.csv"))


def scan(tree: Tree, kind: str) -> Found:
    items, orphans, masks = [], [], []
    for table in tree.called("_classes.csv"):
        names = read_classes(tree.paths[table])
        for mask in tree.pictures:
            if mask.parent != table.parent or not mask.stem.endswith("_mask"):
                continue
            masks.append(mask)
            if pictures := tree.pictures_at(mask.parent / mask.stem.removesuffix("_mask")):
                draw = functools.partial(_draw, tree.paths[mask], names, tree.paths[table])
                items.append(Item(pictures[0], mask, draw, part_of(table.parent)))
            else:
                orphans.append(str(mask))
    return Found(items, orphans, masks)


def read_classes(path: Path) -> dict[int, str]:
    names: dict[int, str] = {}
    lines = tables.read(path, lambda cells: _is_header(cells) or any(map(str.isdecimal, cells)))
    for line in (line for line in lines if not _is_header(line.cells)):
        id_, *name = filter(None, line.cells)
        require(
            id_.isdecimal() and len(name) == 1 and names.setdefault(int(id_), *name) == name[0],
            f"{line.where} is not a new pixel value and a class. Correct it, or export again as "
            "Semantic Segmentation Masks.",
        )
    require(names, f"{path} names no class. Export again as Semantic Segmentation Masks.")
    require(
        names.get(0, "background").lower() == "background",
        f"{path} calls pixel value 0 {names.get(0)}, and 0 is the background. Call it background, "
        "or number the classes from 1.",
    )
    return names


def _is_header(cells: list[str]) -> bool:
    return "pixelvalue" in map(tables.heading, cells)


def _draw(path: Path, names: dict[int, str], table: Path, frame: Frame) -> Drawn:
    return named(frame.read(path, "ids"), names, path, str(table))
