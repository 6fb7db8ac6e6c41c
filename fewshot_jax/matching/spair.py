"""SPair-71k: a list of pairs for each split, and a JSON file for each pair."""

import functools
import re
from pathlib import Path

import numpy as np

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import pascal
from fewshot_jax.data.splits import SplitName
from fewshot_jax.errors import InputError, require
from fewshot_jax.matching.config import PAIRS_TO_TRAIN
from fewshot_jax.matching.pairs import Annotation, Pair, annotation, lists_folder
from fewshot_jax.runtime import documents, files

FOLDER = "SPair-71k"
LENGTH = "box"
TRAINING_PAIRS, TEST_PAIRS = PAIRS_TO_TRAIN["spair"], 12_234
CLASSES = tuple(name for name in pascal.CLASSES if name not in ("diningtable", "sofa"))
_LINE = re.compile(r"\d+-(\w+)-(\w+):(\w+)")


def read_pairs(settings: Settings, root: Path, split: SplitName) -> list[Pair]:
    part = "trn" if split == "train" else split
    path = lists_folder(settings, root / "Layout" / "large") / f"{part}.txt"
    require(path.is_file(), f"{path} does not exist. Set data.root to the {FOLDER} folder.")
    lines = files.read_lines(path).items()
    folder = root / "PairAnnotation" / part
    return [_pair(line, folder, f"Line {i} of {path}") for i, line in lines]


def read_annotation(path: Path) -> Annotation:
    saved = documents.parse_json(path.read_bytes(), path, "Restore it")
    try:
        points, boxes = (
            [np.array(saved[f"{side}_{key}"], float).reshape(rows, 2) for side in ("src", "trg")]
            for key, rows in (("kps", len(saved["src_kps"])), ("bndbox", 2))
        )
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{path} is not the annotation of a pair ({error!r})") from None
    return annotation(points, boxes)


def _pair(line: str, folder: Path, where: str) -> Pair:
    if not (match := _LINE.fullmatch(line)):
        raise InputError(f"{where} is {line!r}, not ID-SOURCE-TARGET:CLASS. Correct it.")
    source, target, name = match.groups()
    path = folder / f"{line}.json"
    # Windows allows no colon in a name, so archivers there write an underscore.
    if not path.exists() and (renamed := path.with_name(path.name.replace(":", "_"))).exists():
        path = renamed
    source, target = (f"JPEGImages/{name}/{stem}.jpg" for stem in (source, target))
    return Pair(line, name, source, target, functools.partial(read_annotation, path), [path])
