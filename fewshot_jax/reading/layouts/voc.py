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
from fewshot_jax.reading.layouts.items import Found, Frame, Reader, Skip, named, paired
from fewshot_jax.reading.layouts.tree import Name, Tree, part_of, stem
from fewshot_jax.reading.masks import Labels
from fewshot_jax.reading.pictures import opened
from fewshot_jax.runtime import files

ONLY_VOID = "pictures whose masks are only void (set data.mask_kind=binary if white is the object)"
_MASK_FOLDERS = ("SegmentationClassAug", "SegmentationClassPNG", "SegmentationClass")
_PASCAL_NAME = re.compile(r"(20(0[7-9]|1[0-2])_)?\d{6}")
_SIDE = 500  # The longer one of PASCAL's pictures, at most.


def scan(tree: Tree, kind: str) -> Found:
    tables = functools.cache(functools.partial(_names, tree))
    found = _pair(tree, lambda base: _reader(tree, kind, *tables(base)))
    first, *others = (tables(base)[0][1:] for base in mask_folders(tree))
    agreed = all(names == first for names in others)
    return found._replace(classes=first or range(1, voc.VOID)) if agreed else found


def scan_cvat(tree: Tree, kind: str) -> Found:
    def reader(base: Name) -> Reader:
        if not (table := tree.find(base / "labelmap.txt")):
            raise InputError(f"{tree.root / base} has no labelmap.txt. Restore it from the export.")
        return legends.by_colour(tree.paths[table], "upright")  # CVAT applies EXIF orientations.

    return _pair(tree, reader)


def mask_folders(tree: Tree) -> dict[Name, Name]:
    """Returns the masks' folder of each data set in the tree."""
    folders = {f for parent in {n.parent for n in tree.pictures} for f in (parent, *parent.parents)}
    return {f.parent: f for name in _MASK_FOLDERS[::-1] for f in sorted(folders) if f.name == name}


def _pair(tree: Tree, reader: Callable[[Name], Reader]) -> Found:
    """Gives each mask its picture. `reader` returns how to read the masks of a data set."""
    items, orphans = [], []
    for base, folder in mask_folders(tree).items():
        require(
            tree.under(photos := base / "JPEGImages"),
            f"{tree.root / base} has masks and no pictures. Put them in its JPEGImages folder. "
            "CVAT does so when it exports with Save images.",
        )
        read, masks = reader(base), tree.under(folder)
        found = paired(tree, ((n, photos / stem(n.relative_to(folder)), read) for n in masks))
        items += [item._replace(part=part_of(base)) for item in found.items]
        orphans += found.orphans
    return Found(items, orphans, [name for name in tree.pictures if "JPEGImages" not in name.parts])


def _names(tree: Tree, base: Name) -> tuple[list[str | None], str]:
    """Returns the names by id, if there are any, and where they come from."""
    masks = [tree.paths[name] for name in tree.under(mask_folders(tree)[base])]
    if not (own := tree.find(base / "class_names.txt")):
        table = "PASCAL's list, which applies without a class_names.txt,"
        return [None, *voc.CLASSES] if _are_pascals(masks) else [], table
    lines = [line for line in files.read_lines(tree.paths[own]).values() if line != "__ignore__"]
    if lines and lines[0].strip("_").lower() == "background":
        return [None, *lines[1:]], str(tree.paths[own])
    # The first line might be another word for the background, unless the last id needs its name.
    require(
        lines and any(_holds(mask, len(lines)) for mask in masks),
        f"{tree.paths[own]} must begin with _background_, which is id 0. Add that line.",
    )
    return [None, *lines], str(tree.paths[own])


def _holds(path: Path, id_: int) -> bool:
    with contextlib.suppress(InputError), opened(path, str(path)) as image:
        wanted = voc.colour(id_) if image.mode.startswith("RGB") else (id_,)
        return bool((np.atleast_3d(np.asarray(image))[..., : len(wanted)] == wanted).all(-1).any())
    return False


def _reader(tree: Tree, kind: str, names: list[str | None], table: str) -> Reader:
    by_key = {key: name for i, name in enumerate(names) for key in (i, voc.colour(i))}
    ids: dict[object, int] = {voc.colour(i): i for i in range(256)}

    def read(path: Path, frame: Frame) -> Labels:
        chosen = kind
        if kind == "auto":
            chosen = "colours" if legends.mode(path).startswith("RGB") else "ids"
        labels = frame.read(path, chosen)
        if kind == "auto" and not labels.masks and labels.void.any():
            raise Skip(ONLY_VOID)
        if chosen == "binary" and len(names) != 2:  # Joined classes take no one class's name.
            return Labels(dict(zip([tree.name], labels.masks.values(), strict=False)), labels.void)
        if not names:
            return Labels({ids.get(key, key): m for key, m in labels.masks.items()}, labels.void)
        return named(labels, by_key, path, table)

    return read


def _are_pascals(masks: list[Path]) -> bool:
    """People copy PASCAL's folders and file names, but not its sizes and void outlines too."""
    for path in masks[:5] if all(_PASCAL_NAME.fullmatch(path.stem) for path in masks) else ():
        with contextlib.suppress(InputError), opened(path, str(path)) as image:
            # Anyone numbers files. So a name without a year needs the side that most of PASCAL has.
            if (side := max(image.size)) == _SIDE or ("_" in path.stem and side < _SIDE):
                values = np.atleast_3d(np.asarray(image))[..., 0]  # In colour, void has 224 there.
                if np.isin(values, (224, 255)).any() and ((values > 0) & (values < 224)).any():
                    return True
    return False
