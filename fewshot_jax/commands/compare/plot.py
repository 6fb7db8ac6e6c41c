"""Each class's score, with one mark for each row of the table."""

import io
import math
import textwrap
from collections.abc import Sequence

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.text import Text

from fewshot_jax.commands.compare.tables import Table
from fewshot_jax.evaluation import fonts
from fewshot_jax.runtime.text import nfc, printable

_PANEL_CLASSES = 40  # More go into further panels, so that FSS-1000's 240 stay legible.
_MARKERS = "osD^vPX"  # Seven shapes against ten colours: a pair repeats only after 70 rows.
_LEGEND_COLUMNS = 2
_LINE = 0.17  # In inches.


def per_class_png(tables: Sequence[Table]) -> bytes:
    # The user's own style could turn on TeX, which would read names as markup.
    with matplotlib.style.context(["default", {"text.parse_math": False, "font.size": 9}]):
        heights = [_height(table) for table in tables]
        width = 3.5 + 4 * max(_panels(table) for table in tables)
        figure = Figure((width, sum(heights)), dpi=120, layout="constrained")
        parts = figure.subfigures(len(tables), height_ratios=heights, squeeze=False)
        for number, (part, table) in enumerate(zip(parts.flat, tables, strict=True), 1):
            _draw(part, table, number)
        for text in figure.findobj(Text):
            if font := fonts.find(text.get_text().replace("\n", "")):
                text.set_fontfamily(font.family)
        png = io.BytesIO()
        figure.savefig(png, format="png")
    return png.getvalue()


def legend(table: Table) -> list[str]:
    """Returns a note on the classes that the plot numbers, if it numbers any."""
    names = [name for name, _ in table.per_class]
    numbered = [f"class {i} is {name}" for i, name in enumerate(names, 1) if not _drawn(name)]
    return [f"In the plot of {table.title}, {'; '.join(numbered)}."] if numbered else []


def _panels(table: Table) -> int:
    return math.ceil(len(table.per_class) / _PANEL_CLASSES)


def _rows(table: Table) -> int:
    return math.ceil(len(table.per_class) / _panels(table))


def _labels(table: Table) -> list[str]:
    return [_drawn(label, lines=4) or label.partition(":")[0] for label in table.labels]


def _height(table: Table) -> float:
    columns = np.array_split([text.count("\n") + 1.3 for text in _labels(table)], _LEGEND_COLUMNS)
    return 1.1 + 0.3 * _rows(table) + _LINE * max(column.sum() for column in columns)


def _draw(part: SubFigure, table: Table, number: int) -> None:
    rows, count = _rows(table), len(table.labels)
    offsets = (np.arange(count) - (count - 1) / 2) * 0.6 / count  # Equal scores stay visible.
    names = [_drawn(name) or f"class {i}" for i, (name, _) in enumerate(table.per_class, 1)]
    scores = np.array([of_class for _, of_class in table.per_class], float)
    for panel, axes in enumerate(part.subplots(1, _panels(table), squeeze=False).flat):
        own = slice(panel * rows, (panel + 1) * rows)
        y = np.arange(len(names[own]))
        for i, x in enumerate(scores[own].T):
            axes.plot(x, y + offsets[i], _MARKERS[i % len(_MARKERS)], ms=5, clip_on=False)
        axes.set_yticks(y, names[own])
        measure = table.measure.removeprefix("m")
        axes.set(xlim=(0, 100), ylim=(rows - 0.5, -0.5), xlabel=f"{measure} (%)")
        axes.grid(color="0.9")
    part.legend(axes.lines, _labels(table), loc="outside lower center", ncols=_LEGEND_COLUMNS)
    part.suptitle(_drawn(table.title, lines=1) or f"Table {number}", fontsize=11)


def _drawn(name: str, lines: int = 2) -> str | None:
    """Shortens a name that would leave the marks no room. It is None if no font can draw it."""
    short = textwrap.fill(nfc(printable(name)), 44, max_lines=lines, placeholder="...")
    return short if fonts.find(short.replace("\n", "")) else None
