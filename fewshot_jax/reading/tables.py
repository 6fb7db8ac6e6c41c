"""Tables of text, as programs and spreadsheets save them."""

import csv
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import files

_SEPARATORS = ";\t, "  # The later ones are also found within cells.
# A thousand and more, or three decimals? No picture is 20,000 pixels wide.
_GROUPED = re.compile(r"[-+]?([1-9]\d{0,2},|(1\d|[1-9])\.)\d{3}")


class Line(NamedTuple):
    path: Path
    number: int
    cells: list[str]  # Without the empty ones at the end.
    separator: str

    @property
    def where(self) -> str:
        return f"Line {self.number} of {self.path}"

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


def read(path: Path, starts: Callable[[list[str]], object]) -> list[Line]:
    """Returns the lines from the first that `starts` the table, when split at some separator.

    Empty lines are left out, and so are comments of one cell.
    """
    texts = [f"{text}\n" for text in files.read_text(path).split("\n")]
    try:
        for separator, (i, text) in itertools.product(_SEPARATORS, enumerate(texts)):
            if (cells := _cells(next(_split([text], separator)))) and starts(cells):
                return [*_lines(path, texts, i, separator)]
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}). Save it as CSV.") from None
    return []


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
    """Reads every cell. A point or a comma is the decimal mark only if some cell shows it to be."""
    clear = "".join(cell for line in lines for cell in line.cells if not _GROUPED.fullmatch(cell))
    pointed = any("." in cell for line in lines for cell in line.cells)
    mark = "." if "." in clear else "," if "," in clear and not pointed else None
    return [[_number(cell, line, mark) for cell in line.cells] for line in lines]


def _number(cell: str, line: Line, mark: str | None) -> float:
    try:
        number = float(cell.replace(mark or ".", "."))
    except ValueError:
        number = math.nan
    # Those who write 1.200 for 1200 write decimal commas, and so separate cells in another way.
    require(
        math.isfinite(number) and (mark or line.separator == "," or "." not in cell),
        f"{line.where} has {cell!r} for a number. Write it like 1200 or 1.2, with no other marks.",
    )
    return number


def _lines(path: Path, texts: list[str], first: int, separator: str) -> Iterator[Line]:
    reader, start = _split(texts[first:], separator), first
    for row in reader:
        end = first + reader.line_num
        if any("\n" in cell for cell in row):
            try:
                next(_split(texts[start:end], separator, strict=True))
            except csv.Error:
                where = f"Line {start + 1} of {path}"
                raise InputError(f"{where} opens a quote that is not closed. Correct it.") from None
        if cells := _cells(row):
            yield Line(path, start + 1, cells, separator)
        start = end


def _split(texts: list[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return [] if len(cells) == 1 and is_comment(cells) else cells
