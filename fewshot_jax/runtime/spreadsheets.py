"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from fewshot_jax.runtime.text import encodable

Cell = str | float | None

# Where the decimal mark is a comma, a spreadsheet begins a cell after a semicolon instead.
_FORMULA = re.compile(r'(^|[;\t\r\n])(?=[\s"]*[-+=@])')


def lines(rows: Iterable[Sequence[Cell]]) -> Iterator[bytes]:
    yield "\ufeff".encode()  # Excel needs the mark to read UTF-8.
    for row in rows:
        csv.writer(text := io.StringIO()).writerow(map(_inert, row))
        yield encodable(text.getvalue()).encode()


def _inert(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula. Negative numbers stay numbers."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
