"""PF-WILLOW, and any folder of its form: class folders of pictures, each with a MATLAB file."""

import functools
import itertools
import logging
from pathlib import Path, PureWindowsPath

import numpy as np

from fewshot_jax.config.settings import Settings
from fewshot_jax.data.division import held_out_classes
from fewshot_jax.data.splits import SplitName
from fewshot_jax.errors import listing, require
from fewshot_jax.matching.pairs import Annotation, Pair, annotation, from_matlab, lists_folder
from fewshot_jax.reading import tables
from fewshot_jax.reading.pictures import SUFFIXES, picture_shape

FOLDER = "PF-WILLOW"
LENGTH = "keypoints"
TEST_PAIRS = 900
_POINTS = 10  # Of each picture in the list.
_COLUMNS = (
    *("imageA", "imageB"),
    *(f"{axis}{i + 1}" for axis in ("XA", "YA", "XB", "YB") for i in range(_POINTS)),
)
_MARGIN = 0.05  # Of a side: a part that the frame cuts off may be marked just outside it.


def read_pairs(settings: Settings, root: Path, split: SplitName) -> list[Pair]:
    """The benchmark is only for testing. `data.test_classes` leaves the others for training."""
    path = lists_folder(settings, root) / "test_pairs.csv"
    listed = settings.data.splits or path.exists()
    pairs = read_list(path) if listed else _ordered_pairs(root, warn=split == "test")
    if not settings.data.test_classes:
        require(
            split == "test",
            f"{FOLDER} has only test pairs. Score a model with --mode=eval --model=DIR, or set "
            "data.test_classes to train on the other classes.",
        )
        return pairs
    names = dict(enumerate(sorted({pair.class_name for pair in pairs})))
    held_out = {names[c] for c in held_out_classes(names, 0, settings.data.test_classes)}
    chosen = [pair for pair in pairs if (pair.class_name in held_out) != (split == "train")]
    require(chosen, "data.test_classes names every class. Leave one for training.")
    return chosen


def read_list(path: Path) -> list[Pair]:
    require(path.is_file(), f"{path} does not exist. Check data.splits.")
    lines = _in_published_order(path)
    form = f"two pictures, then {_POINTS} x and {_POINTS} y for each"
    require(lines, f"{path} has no line of {form}. Restore it.")
    for line in lines:
        require(
            len(line.cells) == len(_COLUMNS) and _begins_with_pictures(line.cells),
            f"{line.where} is not {form}. Correct it.",
        )
    numbers = tables.numbers([line._replace(cells=line.cells[2:]) for line in lines])
    points = np.reshape(numbers, (-1, 2, 2, _POINTS)).swapaxes(2, 3)
    pairs: list[Pair] = []
    for line, both in zip(lines, points, strict=True):
        source, target = map(_picture, line.cells[:2])
        annotate = functools.partial(annotation, [*both])
        id_ = f"{len(pairs) + 1} {source} {target}"
        pairs.append(Pair(id_, source.partition("/")[0], source, target, annotate, [path]))
    return pairs


def _in_published_order(path: Path) -> list[tables.Line]:
    """Follows the header's names. A list that has none of them is taken in its own order."""
    coordinates = {*map(tables.heading, _COLUMNS[2:])}
    lines = tables.read(path, lambda cells: not coordinates.isdisjoint(map(tables.heading, cells)))
    if not lines:
        return tables.read(path, _begins_with_pictures)
    header, *rows = lines
    columns = tables.columns(header, _COLUMNS)
    for row in rows:
        tables.check_width(row, header)
    return [row._replace(cells=[*map(row.cell, columns)]) for row in rows]


def _begins_with_pictures(cells: list[str]) -> bool:
    return len(cells) > 1 and all(map(_picture, cells[:2]))


def _picture(cell: str) -> str:
    """Returns CLASS/NAME, without the folders before them, or nothing for other text."""
    path = PureWindowsPath(cell)  # Which takes either slash.
    is_picture = path.suffix.lower() in SUFFIXES and path.parent.name
    return f"{path.parent.name}/{path.name}" if is_picture else ""


def _ordered_pairs(root: Path, warn: bool) -> list[Pair]:
    pictures = [p for p in sorted(root.glob("[!.]*/[!.]*")) if p.suffix.lower() in SUFFIXES]
    labelled = [p for p in pictures if p.with_suffix(".mat").is_file()]
    pairs = [
        _pair(*both)
        for _, group in itertools.groupby(labelled, lambda path: path.parent)
        for both in itertools.permutations(group, 2)
    ]
    require(
        pairs,
        f"{root} has no test_pairs.csv, and no class folder with two pictures that each have a "
        ".mat file. Set data.root to the folder that holds the class folders.",
    )
    unused = {*pictures} - {root / pair.source for pair in pairs}
    if unused and warn:
        logging.getLogger(__name__).warning(
            "Left out, without a .mat file or a partner:%s", listing(sorted(map(str, unused)))
        )
    return pairs


def _pair(source: Path, target: Path) -> Pair:
    name, paths = source.parent.name, [path.with_suffix(".mat") for path in (source, target)]
    annotate = functools.partial(_annotate, source, target)
    first, second = f"{name}/{source.name}", f"{name}/{target.name}"
    return Pair(f"{first} {second}", name, first, second, annotate, [*paths, source, target])


def _annotate(*pictures: Path) -> Annotation:
    paths = [picture.with_suffix(".mat") for picture in pictures]
    found = from_matlab(*paths)
    for picture, path, points in zip(pictures, paths, found.points, strict=True):
        height, width = picture_shape(picture)
        require(
            (np.abs(points / (width, height) - 0.5) <= 0.5 + _MARGIN).all(),
            f"{path} has points outside its picture, which a viewer shows as {width} × {height}",
        )
    return found
