"""PF-PASCAL: a table of pairs for each split, and a MATLAB file for each picture and class."""

import functools
import re
from pathlib import Path, PureWindowsPath

from fewshot_jax.config.settings import Settings
from fewshot_jax.data.pascal import CLASSES
from fewshot_jax.data.splits import SplitName
from fewshot_jax.errors import require
from fewshot_jax.matching.config import PAIRS_TO_TRAIN
from fewshot_jax.matching.pairs import Pair, from_matlab, lists_folder
from fewshot_jax.reading import tables

FOLDER = "PF-PASCAL"
LENGTH = "image"
TRAINING_PAIRS, TEST_PAIRS = PAIRS_TO_TRAIN["pf_pascal"], 299
_COLUMNS = ("source_image", "target_image", "class")
_CLASSES = {str(number): name for number, name in enumerate(CLASSES, 1)}
_FLIPS = {"0": False, "false": False, "1": True, "true": True}


def read_pairs(settings: Settings, root: Path, split: SplitName) -> list[Pair]:
    """Keypoints come from the MATLAB files, as in the released code, even if the list has some."""
    folder = lists_folder(settings, root)
    names = [f"{part}_pairs.csv" for part in (("trn", "train") if split == "train" else (split,))]
    found = [folder / name for name in names if (folder / name).is_file()]
    require(
        found,
        f"{folder} has no {' or '.join(names)}. Set data.root to the {FOLDER} folder, or "
        "data.splits to the folder of its pair lists.",
    )
    path = found[0]
    needed = {*map(tables.heading, _COLUMNS)}
    lines = tables.read(path, lambda cells: needed <= {*map(tables.heading, cells)})
    require(lines, f"{path} has no header that names {', '.join(_COLUMNS)}. Add it.")
    flips = "flip" in map(tables.heading, lines[0].cells)
    columns = tables.columns(lines[0], (*_COLUMNS, "flip") if flips else _COLUMNS)
    return [_pair(root, line.where, *map(line.cell, columns)) for line in lines[1:]]


def _pair(root: Path, where: str, source: str, target: str, number: str, flip: str = "0") -> Pair:
    name = _CLASSES.get(_whole(number), "")
    require(source and target, f"{where} lacks a picture. Give both.")
    require(name, f"{where} has the class {number!r}. Give a number from 1 to {len(CLASSES)}.")
    require(_whole(flip) in _FLIPS, f"{where} has the flip {flip!r}. Give 0 or 1.")
    pictures = [PureWindowsPath(text) for text in (source, target)]  # Which takes either slash.
    source, target = (f"JPEGImages/{picture.name}" for picture in pictures)
    paths = [root / "Annotations" / name / f"{picture.stem}.mat" for picture in pictures]
    annotate = functools.partial(from_matlab, *paths)
    return Pair(
        f"{name} {source} {target}", name, source, target, annotate, paths, _FLIPS[_whole(flip)]
    )


def _whole(cell: str) -> str:
    return re.sub(r"[.,]0+$", "", cell).casefold()
