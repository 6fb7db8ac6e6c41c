"""The tables that name the ids or colours of a data set's masks."""

import re
from collections.abc import Callable
from pathlib import Path

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import tables
from fewshot_jax.reading.layouts.items import Drawn, Frame, named
from fewshot_jax.reading.pictures import opened
from fewshot_jax.runtime import files

Reader = Callable[[Path, Frame], Drawn]

_RGB = r"(?P<r>\d+)[\s,;]+(?P<g>\d+)[\s,;]+(?P<b>\d+)"
_COLOUR_LINES = (rf"(?P<name>.+?)\s*[:,;\t]\s*{_RGB}\s*(:.*)?", rf"{_RGB}\s+(?P<name>.+)")


def by_colour(table: Path, drawn_on: str | None = None) -> Reader:
    """Reads CVAT's labelmap.txt and its kin. `drawn_on` is for a tool whose habit is known."""
    names = _colours(table)
    background = next((c for c, name in names.items() if name.lower() == "background"), (0, 0, 0))
    names.pop(background, None)
    by_key = {key: name for i, (c, name) in enumerate(names.items(), 1) for key in (i, c)}

    def read(path: Path, frame: Frame) -> Drawn:
        frame = frame._replace(drawn_on=drawn_on or frame.drawn_on)
        kind = "ids" if mode(path) == "L" else "colours"  # One channel holds the labels' positions.
        return named(frame.read(path, kind, background=background), by_key, path, table)

    return read


def by_id(table: Path) -> Reader:
    """Reads Roboflow's _classes.csv."""
    names: dict[int, str] = {}
    lines = tables.read(table, _is_header) or tables.read(table, lambda cells: cells[0].isdecimal())
    for line in (line for line in lines if not _is_header(line.cells)):
        id_, *name = filter(None, line.cells)
        require(
            id_.isdecimal() and len(name) == 1 and names.setdefault(int(id_), *name) == name[0],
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
        if match := next(filter(None, (re.fullmatch(form, line) for form in _COLOUR_LINES)), None):
            colour, name = tuple(map(int, match.group(*"rgb"))), match["name"]
            require(
                names.setdefault(colour, name) == name,
                f"{path} gives {names[colour]} and {name} one colour, so masks cannot tell them "
                "apart. Change one in your labelling tool, and export again.",
            )
        elif names or re.search(r"\d", line):  # Words alone may be a header.
            raise InputError(
                f"Line {number} of {path} is neither `name:red,green,blue` nor "
                "`red green blue name`. Correct it."
            )
    return names
