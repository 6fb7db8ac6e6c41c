"""YOLO polygons: a text file for each picture, with a line `class x y x y …` for each object."""

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from fewshot_jax.errors import require
from fewshot_jax.reading.instances import Hint, Shape
from fewshot_jax.reading.layouts import sheets
from fewshot_jax.reading.layouts.items import Found, named, paired
from fewshot_jax.reading.layouts.tree import Name, Tree, as_name, part
from fewshot_jax.reading.masks import Frame, Labels
from fewshot_jax.runtime import documents, files

_OVERHANG = 0.5  # Tools let a polygon leave its picture a little. Pixel coordinates go far beyond.


def recognises(tree: Tree) -> bool:
    return any(tree.pictures_at(stem) for _, stem in _label_files(tree))


def scan(tree: Tree, kind: str) -> Found:
    described = [*tree.ending(".yaml", ".yml"), *tree.called("classes.txt")]
    table, settings = _settings([tree.paths[name] for name in described])
    base = next((name.parent for name in described if tree.paths[name] == table), Name())
    parts = _parts(tree, base, settings)
    draw = functools.partial(_draw, settings.get("names"), table)
    found = paired(tree, ((name, stem, draw) for name, stem in _label_files(tree)))
    items = [item._replace(part=parts.get(item.picture, item.part)) for item in found.items]
    return Found(items, found.orphans)


def read(path: Path, frame: Frame) -> Labels:
    """Reads a file by itself. Its names lie beside it, or where an export would have them."""
    above = list(path.absolute().parents[:3])
    for folder in above if "labels" in (above[0].name, above[0].parent.name) else above[:1]:
        described = [*folder.glob("[!.]*.y*ml"), *folder.glob("classes.txt")]
        table, settings = _settings(sorted(described))
        if table:
            break
    return _draw(settings.get("names"), table, path, frame)


def _label_files(tree: Tree) -> Iterator[tuple[Name, Name]]:
    """Yields each with its picture's stem. For Ultralytics, the last `labels` means `images`."""
    for name in tree.ending(".txt"):
        before, labels, after = f"/{name.parent}/".rpartition("/labels/")
        if labels and name.name != "classes.txt":
            yield name, Name(f"{before}/images/{after}{name.stem}".lstrip("/"))


def _settings(paths: list[Path]) -> tuple[Path | None, dict[str, Any]]:
    """Finds the file that names the classes. Label Studio writes a plain list."""
    lists = [path for path in paths if path.suffix.lower() == ".txt"]
    parsed = {  # This loader makes only strings, so a class called `no` or `007` keeps its name.
        path: documents.parse_yaml(path.read_bytes(), path, "Correct it.", yaml.BaseLoader)
        for path in paths
        if path not in lists
    }
    found = {path: d for path, d in parsed.items() if isinstance(d, dict) and "names" in d}
    found = found or {path: {"names": [*files.read_lines(path).values()]} for path in lists}
    for path in () if found else parsed:
        require(path.name != "data.yaml", f"{path} has no `names`. List the classes there.")
    tables = [(path, d | {"names": _names(path, d)}) for path, d in found.items()]
    require(
        all(settings["names"] == tables[0][1]["names"] for _, settings in tables),
        f"{' and '.join(map(str, found))} name different classes. Remove one, or give each data "
        "set's own folder in data.root, with commas between them.",
    )
    return tables[0] if tables else (None, {})


def _names(path: Path, settings: dict[str, Any]) -> dict[int, str]:
    require(
        "kpt_shape" not in settings,
        f"{path} describes key points, not outlines. Export again as YOLO segmentation.",
    )
    if isinstance(names := settings["names"], list):
        names = {str(i): name for i, name in enumerate(names)}
    require(
        isinstance(names, dict)
        and all(i.isdecimal() and isinstance(n, str) and n.strip() for i, n in names.items()),
        f"The names in {path} must be a list, or a number and a name each. Correct them.",
    )
    return {int(i): name.strip() for i, name in names.items()}


def _parts(tree: Tree, base: Name, settings: dict[str, Any]) -> dict[Name, str | None]:
    parts: dict[Name, str | None] = {}
    for key in ("test", "val", "train"):  # Parts that overlap are no division.
        entries = settings.get(key, [])
        for entry in set(map(str, entries if isinstance(entries, list) else [entries])):
            parts |= dict.fromkeys(_listed(tree, base, entry), part(key))
    return parts


def _listed(tree: Tree, base: Name, entry: str) -> Iterable[Name]:
    """Returns the pictures of a text file or of a folder, as written on any machine."""
    if (listing := tree.locate(entry, [base])) and listing not in tree.pictures:
        return tree.listed(listing, tree.pictures)
    steps = as_name(entry).parts
    found = (tree.under(base.joinpath(*steps[i:])) for i in range(len(steps)))
    return next(filter(None, found), [])


def _draw(names: dict[int, str] | None, table: Path | None, path: Path, frame: Frame) -> Labels:
    lines = files.read_lines(path).items()
    regions = [_region(line, f"Line {number} of {path}", frame) for number, line in lines]
    drawn = sheets.draw([regions], frame.shape, str(path), frame.prompted)
    return drawn if names is None else named(drawn, names, path, table)


def _region(line: str, where: str, frame: Frame) -> tuple[int, Shape]:
    """The fractions are of the upright picture, which is what Ultralytics trains on."""
    try:
        id_, *numbers = map(float, line.split())
    except ValueError:
        id_, numbers = -1.0, []
    require(
        id_ >= 0 and id_.is_integer() and len(numbers) >= 4 and len(numbers) % 2 == 0,
        f"{where} is not `class x y x y …`, with spaces between numbers. Correct it, or export "
        "again as YOLO segmentation.",
    )
    require(
        all(-_OVERHANG <= x <= 1 + _OVERHANG for x in numbers),
        f"{where} has coordinates far outside 0 to 1. Divide them by the picture's width and "
        "height.",
    )
    points = np.reshape(numbers, (-1, 2)) * frame.shape[::-1]
    if len(points) == 2:  # A centre and a size.
        return int(id_), Hint("box", points[0] + np.outer([-0.5, 0.5], points[1]))
    return int(id_), sheets.polygon(points)
