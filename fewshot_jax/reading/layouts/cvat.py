"""CVAT's Segmentation mask and PASCAL VOC exports: VOC's folders, with colours in labelmap.txt."""

import functools
import re
from pathlib import Path

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.layouts import voc
from fewshot_jax.reading.layouts.items import Drawn, Found, Frame, named
from fewshot_jax.reading.layouts.tree import Name, Tree
from fewshot_jax.runtime import files

MARKS = "labelmap.txt beside JPEGImages and SegmentationClass"
_LINE = re.compile(r"(.+?)\s*:\s*(\d+)\s*,\s*(\d+)\s*,\s*(\d+)\s*(:.*)?")


def recognises(tree: Tree) -> bool:
    return any(tree.find(base / "labelmap.txt") for base in voc.mask_folders(tree))


def scan(tree: Tree, kind: str) -> Found:
    return voc.pair(tree, functools.partial(_reader, tree))


def read_labelmap(path: Path) -> dict[tuple[int, ...], str]:
    """Returns the names by colour, in the file's order."""
    names: dict[tuple[int, ...], str] = {}
    for number, line in enumerate(map(str.strip, files.read_text(path).splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        if not (match := _LINE.fullmatch(line)):
            raise InputError(f"Line {number} of {path} is not `name:red,green,blue::`. Correct it.")
        colour = tuple(map(int, match.group(2, 3, 4)))
        require(
            names.setdefault(colour, match[1]) == match[1],
            f"{path} gives {names[colour]} and {match[1]} one colour, so masks cannot tell them "
            "apart. Change one in CVAT, and export again.",
        )
    return names


def _reader(tree: Tree, base: Name) -> voc.Reader:
    if not (found := tree.find(base / "labelmap.txt")):
        raise InputError(f"{tree.root / base} has no labelmap.txt. Restore it from the export.")
    table = tree.paths[found]
    names = read_labelmap(table)
    background = next((c for c, name in names.items() if name.lower() == "background"), (0, 0, 0))
    names.pop(background, None)
    by_key = {key: name for i, (c, name) in enumerate(names.items(), 1) for key in (i, c)}

    def read(path: Path, frame: Frame) -> Drawn:
        frame = frame._replace(drawn_on="upright")  # CVAT applies a picture's EXIF orientation.
        if voc.mode(path) == "L":  # One channel holds the labels' positions.
            labels = frame.read(path, "ids")
        else:
            labels = frame.read(path, "colours", background=background)
        return named(labels, by_key, path, str(table))

    return read
