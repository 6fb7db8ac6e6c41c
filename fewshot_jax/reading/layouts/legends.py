"""The tables that name the ids or colours of a data set's masks."""

import re
from pathlib import Path

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import tables
from fewshot_jax.reading.layouts.items import Reader, named
from fewshot_jax.reading.masks import Frame, Labels
from fewshot_jax.reading.pictures import opened
from fewshot_jax.runtime import files

_RGB = r"(?P<r>\d+)[\s,]+(?P<g>\d+)[\s,]+(?P<b>\d+)"
_COLOUR_LINES = (rf"(?P<name>.+?)\s*:\s*{_RGB}\s*(:.*)?", rf"{_RGB}\s+(?P<name>.+)")


def by_colour(table: Path, drawn_on: str | None = None) -> Reader:
    """Reads CVAT's labelmap.txt, or CamVid's label_colors.txt."""
    names = _colours(table)
    background = next((c for c, name in names.items() if name.lower() == "background"), (0, 0, 0))
    names.pop(background, None)
    by_key = {key: name for i, (c, name) in enumerate(names.items(), 1) for key in (i, c)}

    def read(path: Path, frame: Frame) -> Labels:
        frame = frame._replace(drawn_on=drawn_on or frame.drawn_on)
        kind = "ids" if mode(path) == "L" else "colours"  # One channel holds the labels' positions.
        return named(frame.read(path, kind, background=background), by_key, path, table)

    return read


def by_id(table: Path) -> Reader:
    """Reads Roboflow's _classes.csv."""
    names: dict[int, str] = {}
    lines = tables.read(table, _is_header) or tables.read(table, lambda cells: cells[0].isdecimal())
    headings = [*map(tables.heading, lines[0].cells)] if lines else []
    columns = [headings.index(h) for h in ("pixelvalue", "class") if h in headings]
    for line in (line for line in lines if not _is_header(line.cells)):
        by_name = len(columns) == 2 and len(line.cells) <= len(headings)
        id_, *name = map(line.cell, columns) if by_name else filter(None, line.cells)
        id_ = id_.removesuffix(".0")
        require(
            id_.isdecimal()
            and len(name) == 1
            and names.setdefault(int(id_), name[0]) == name[0] != "",
            f"{line.where} is not a new pixel value and a class. Correct it, or export again as "
            "Semantic Segmentation Masks.",
        )
    require(names, f"{table} names no class. Export again as Semantic Segmentation Masks.")
    require(
        names.get(0, "background").lower() == "background",
        f"{table} calls pixel value 0 {names.get(0)}, and 0 is the background. Call it background, "
        "or number the classes from 1.",
    )
    return lambda path, frame: named(frame.read(path, "ids"), names, path, table)


def mode(path: Path) -> str:
    with opened(path, str(path)) as image:
        return image.mode


def _is_header(cells: list[str]) -> bool:
    return "pixelvalue" in map(tables.heading, cells)


def _colours(path: Path) -> dict[tuple[int, ...], str]:
    """Returns the names by colour, in the file's order."""
    names: dict[tuple[int, ...], str] = {}
    for number, line in files.read_lines(path).items():
        if not (match := next(filter(None, (re.fullmatch(x, line) for x in _COLOUR_LINES)), None)):
            forms = "neither `name:red,green,blue::` nor `red green blue name`"
            raise InputError(f"Line {number} of {path} is {forms}. Correct it.")
        colour, name = tuple(map(int, match.group("r", "g", "b"))), match["name"]
        require(
            names.setdefault(colour, name) == name,
            f"{path} gives {names[colour]} and {name} one colour, so masks cannot tell them "
            "apart. Change one in your labelling tool, and export again.",
        )
    return names
