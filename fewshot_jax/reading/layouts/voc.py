"""PASCAL VOC's folders, which labelme's converter and CVAT also write."""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import voc
from fewshot_jax.reading.layouts import legends
from fewshot_jax.reading.layouts.items import Drawn, Found, Frame, Item, Skip, named
from fewshot_jax.reading.layouts.tree import Name, Tree, part, part_of, stem
from fewshot_jax.reading.pictures import opened
from fewshot_jax.runtime import files

ONLY_VOID = "pictures whose masks are only void (set data.mask_kind=binary if white is the object)"
_MASK_FOLDERS = ("SegmentationClassAug", "SegmentationClassPNG", "SegmentationClass")
_PASCAL_NAME = re.compile(r"(20(0[7-9]|1[0-2])_)?\d{6}")
_PASCAL_SIDE = 500  # The longer one, at most.


def scan(tree: Tree, kind: str) -> Found:
    tables = functools.cache(functools.partial(_names, tree))
    found = _pair(tree, lambda base: _reader(tree, kind, *tables(base)))
    first, *others = (tables(base)[0][1:] for base in mask_folders(tree))
    agreed = all(names == first for names in others)
    return found._replace(classes=first or range(1, voc.VOID)) if agreed else found


def scan_cvat(tree: Tree, kind: str) -> Found:
    def reader(base: Name) -> legends.Reader:
        if not (table := tree.find(base / "labelmap.txt")):
            raise InputError(f"{tree.root / base} has no labelmap.txt. Restore it from the export.")
        return legends.by_colour(tree.paths[table], "upright")  # CVAT applies EXIF orientations.

    return _pair(tree, reader)


def mask_folders(tree: Tree) -> dict[Name, Name]:
    """Returns the masks' folder of each data set in the tree."""
    folders = {f for parent in {n.parent for n in tree.pictures} for f in (parent, *parent.parents)}
    return {f.parent: f for name in _MASK_FOLDERS[::-1] for f in sorted(folders) if f.name == name}


def _pair(tree: Tree, reader: Callable[[Name], legends.Reader]) -> Found:
    """Gives each mask its picture. `reader` returns how to read the masks of a data set."""
    items, orphans = [], []
    for base, folder in mask_folders(tree).items():
        require(
            any(name.is_relative_to(base / "JPEGImages") for name in tree.pictures),
            f"{tree.root / base} has masks and no pictures. Put them in its JPEGImages folder. "
            "CVAT does so when it exports with Save images.",
        )
        read, parts = reader(base), _parts(tree, base)
        for mask in (name for name in tree.pictures if name.is_relative_to(folder)):
            id_ = stem(mask.relative_to(folder))
            if pictures := tree.pictures_at(base / "JPEGImages" / id_):
                draw = functools.partial(read, tree.paths[mask])
                items.append(
                    Item(pictures[0], mask, draw, parts.get(stem(pictures[0]), part_of(base)))
                )
            else:
                orphans.append(str(mask))
    return Found(items, orphans, [name for name in tree.pictures if "JPEGImages" not in name.parts])


def _parts(tree: Tree, base: Name) -> dict[Name, str | None]:
    lists = [n for n in tree.ending(".txt") if n.parent == base / "ImageSets/Segmentation"]
    return {
        stem(picture): side
        for side in ("test", "train")  # Lists that overlap are no division.
        for name in lists
        if part(name.stem) == side
        for picture in tree.listed(name, [base / "JPEGImages"])
    }


def _names(tree: Tree, base: Name) -> tuple[list[str | None], str]:
    """Returns the names by id, if there are any, and where they come from."""
    if not (own := tree.find(base / "class_names.txt")):
        table = "PASCAL's list, which applies without a class_names.txt,"
        return [None, *voc.CLASSES] if _is_pascal(tree, base) else [], table
    lines = [line for line in files.read_lines(tree.paths[own]).values() if line != "__ignore__"]
    if lines and lines[0].strip("_").lower() == "background":
        return [None, *lines[1:]], str(tree.paths[own])
    # The first line might be another word for the background, unless the last id needs its name.
    require(
        lines and any(_holds(tree.paths[mask], len(lines)) for mask in _masks(tree, base)),
        f"{tree.paths[own]} must begin with _background_, which is id 0. Add that line.",
    )
    return [None, *lines], str(tree.paths[own])


def _masks(tree: Tree, base: Name) -> list[Name]:
    folder = mask_folders(tree)[base]
    return [name for name in tree.pictures if name.is_relative_to(folder)]


def _holds(path: Path, id_: int) -> bool:
    with contextlib.suppress(InputError), opened(path, str(path)) as image:
        wanted = voc.colour(id_) if image.mode.startswith("RGB") else (id_,)
        return bool((np.atleast_3d(np.asarray(image))[..., : len(wanted)] == wanted).all(-1).any())
    return False


def _reader(tree: Tree, kind: str, names: list[str | None], table: str) -> legends.Reader:
    by_key = {key: name for i, name in enumerate(names) for key in (i, voc.colour(i))}
    ids: dict[object, int] = {voc.colour(i): i for i in range(256)}

    def read(path: Path, frame: Frame) -> Drawn:
        chosen = kind
        if kind == "auto":
            chosen = "colours" if legends.mode(path).startswith("RGB") else "ids"
        labels = frame.read(path, chosen)
        if kind == "auto" and not labels.masks and labels.void.any():
            raise Skip(ONLY_VOID)
        if chosen == "binary" and len(names) != 2:  # Joined classes take no one class's name.
            return Drawn(dict(zip([tree.name], labels.masks.values(), strict=False)), labels.void)
        if not names:
            return Drawn({ids.get(key, key): m for key, m in labels.masks.items()}, labels.void)
        return named(labels, by_key, path, table)

    return read


def _is_pascal(tree: Tree, base: Name) -> bool:
    """People copy PASCAL's folders and file names, but not its sizes and void outlines too."""
    masks = _masks(tree, base)
    named_so = all(_PASCAL_NAME.fullmatch(name.stem) for name in masks)
    return named_so and any(_has_pascals_form(tree.paths[name]) for name in masks[:5])


def _has_pascals_form(path: Path) -> bool:
    with contextlib.suppress(InputError), opened(path, str(path)) as image:
        # Anyone numbers files. So a name without a year needs the side that most of PASCAL has.
        if max(image.size) == _PASCAL_SIDE or ("_" in path.stem and max(image.size) < _PASCAL_SIDE):
            values = np.atleast_3d(np.asarray(image))[..., 0]  # In colour, void has 224 there.
            return bool(np.isin(values, (224, 255)).any() and ((values > 0) & (values < 224)).any())
    return False
