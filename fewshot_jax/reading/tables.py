"""Tables of text, as programs and spreadsheets save them."""

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import files

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")  # A thousand and more, or three decimals?
# What separates nothing: quoted text, a comma that may be decimal, and padding after a mark.
_INERT = re.compile(r'"[^"]*"|(?<=\d),(?=\d)|(?<=[,;])\s+')


class Line(NamedTuple):
    path: Path
    number: int
    cells: list[str]  # Without the empty ones at the end.

    @property
    def where(self) -> str:
        return f"Line {self.number} of {self.path}"

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def read(path: Path, starts: Callable[[list[str]], object], titled: bool = True) -> list[Line]:
    """Returns the lines from the first that `starts` the table, which tells the separator.

    Empty lines are left out, and so are comments of one cell. Where the table may be `titled`, a
    line of words goes last, since "x and y in pixels" looks like a header.
    """
    texts = io.StringIO(files.read_text(path)).readlines()
    found = [i for i, text in enumerate(texts) for x in _lines(path, [text]) if starts(x.cells)]
    if not found:
        return []
    first = min(found, key=lambda i: titled and _separator(texts[i]) == " ")
    return _lines(path, texts[first:], first)


def is_comment(cells: list[str]) -> bool:
    """Needs a space after its #, unlike a name such as #1, or a spreadsheet's #N/A."""
    return cells[0].split()[:1] == ["#"]


def heading(cell: str) -> str:
    """Is the same for Image A, image_a and imageA, and after the # that NumPy puts first."""
    return re.sub(r"[\s_]", "", cell.lstrip("#").casefold())


def columns(header: Line, names: Sequence[str]) -> list[int]:
    """Returns the place of each of these headings, which the header must have once."""
    found = [*map(heading, header.cells)]
    for name in names:
        count = found.count(heading(name))
        require(count == 1, f"{header.where} has {count} columns named {name}. It needs one.")
    return [found.index(heading(name)) for name in names]


def check_width(line: Line, header: Line) -> None:
    """A decimal comma in a table of commas would otherwise shift the columns in silence."""
    require(
        len(line.cells) <= len(header.cells),
        f"{line.where} has more cells than the header. Name every column.",
    )


def numbers(lines: Sequence[Line]) -> list[list[float]]:
    """Reads every cell. A comma is a decimal one only if the table leaves no doubt."""
    cells = [cell for line in lines for cell in line.cells]
    decimal_comma = not any("." in cell for cell in cells) and any(
        "," in cell and not _GROUPED.fullmatch(cell) for cell in cells
    )
    return [[_number(cell, line.where, decimal_comma) for cell in line.cells] for line in lines]


def _number(cell: str, where: str, decimal_comma: bool) -> float:
    try:
        number = float(cell.replace(",", ".") if decimal_comma else cell)
    except ValueError:
        number = math.nan
    require(
        math.isfinite(number),
        f"{where} has {cell!r} for a number. Write it like 1234.5, with no other marks.",
    )
    return number


def _separator(text: str) -> str:
    """`csv.Sniffer` takes Excel's decimal commas for separators, and gives up on a title."""
    bare = _INERT.sub("", text.strip())
    commonest = max(";\t,", key=bare.count)
    return commonest if commonest in bare else " " if " " in bare else ","


def _lines(path: Path, texts: list[str], skipped: int = 0) -> list[Line]:
    reader = csv.reader(texts, delimiter=_separator(texts[0]), skipinitialspace=True)
    lines = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (is_comment(cells) and len(cells) == 1):
                lines.append(Line(path, skipped + reader.line_num, cells))
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Save it as CSV.") from None
    return lines
