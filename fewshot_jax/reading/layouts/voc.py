"""PASCAL VOC's folders, which labelme's converter and CVAT also write."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import voc
from fewshot_jax.reading.layouts import legends
from fewshot_jax.reading.layouts.items import Found, Reader, Skip, named, paired
from fewshot_jax.reading.layouts.tree import Name, Tree, part_of, stem
from fewshot_jax.reading.masks import Frame, Labels
from fewshot_jax.reading.pictures import picture_shape
from fewshot_jax.runtime import files

ONLY_VOID = "pictures whose masks are only void (set data.mask_kind=binary if white is the object)"
_MASK_FOLDERS = ("SegmentationClassAug", "SegmentationClassPNG", "SegmentationClass")
_PASCAL_NAME = re.compile(r"(20(0[7-9]|1[0-2])_)?\d{6}")
_SIDE = 500  # The longer one of PASCAL's pictures, at most.
_IDS: dict[object, int] = {voc.colour(i): i for i in range(256)}
_Legend = tuple[list[str | None], str]  # The names by id, if any, and where they come from.


def scan(tree: Tree, kind: str) -> Found:
    tables = functools.cache(functools.partial(_names, tree))
    found = _pair(tree, lambda base: functools.partial(_read, tree.name, kind, tables(base)))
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


def _names(tree: Tree, base: Name) -> _Legend:
    masks = [tree.paths[name] for name in tree.under(mask_folders(tree)[base])]
    if not (own := tree.find(base / "class_names.txt")):
        table = "PASCAL's list, which applies without a class_names.txt,"
        return [None, *voc.CLASSES] if _are_pascals(masks) else [], table
    lines = [line for line in files.read_lines(tree.paths[own]).values() if line != "__ignore__"]
    if lines and lines[0].strip("_").lower() == "background":
        return [None, *lines[1:]], str(tree.paths[own])
    # The first line might be another word for the background, unless the last id needs its name.
    require(
        lines and any(len(lines) in labels.masks for _, labels in _glances(masks)),
        f"{tree.paths[own]} must begin with _background_, which is id 0. Add that line.",
    )
    return [None, *lines], str(tree.paths[own])


def _are_pascals(masks: list[Path]) -> bool:
    """People copy PASCAL's folders and file names, but not its sizes and void outlines too."""
    named_so = all(_PASCAL_NAME.fullmatch(path.stem) for path in masks)
    outlined = ((p, max(x.void.shape)) for p, x in _glances(masks[:5]) if x.masks and x.void.any())
    # Anyone numbers files. So a name without a year needs the side that most of PASCAL has.
    return named_so and any(n == _SIDE or ("_" in path.stem and n < _SIDE) for path, n in outlined)


def _glances(masks: list[Path]) -> Iterator[tuple[Path, Labels]]:
    for path in masks:
        with contextlib.suppress(InputError):  # Reading it for use will name the fault.
            yield path, _ids(path, Frame(picture_shape(path)), "auto")


def _ids(path: Path, frame: Frame, kind: str) -> Labels:
    """Gives VOC's colours their ids."""
    usual = "colours" if legends.mode(path).startswith("RGB") else "ids"
    labels = frame.read(path, usual if kind == "auto" else kind)
    return Labels({_IDS.get(key, key): mask for key, mask in labels.masks.items()}, labels.void)


def _read(root: str, kind: str, legend: _Legend, path: Path, frame: Frame) -> Labels:
    labels, (names, table) = _ids(path, frame, kind), legend
    if kind == "auto" and not labels.masks and labels.void.any():
        raise Skip(ONLY_VOID)
    if kind == "binary" and len(names) != 2:  # Joined classes take no one class's name.
        names = [None, root]
    return named(labels, dict(enumerate(names)), path, table) if names else labels
