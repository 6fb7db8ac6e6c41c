"""Each class's IoU, with one mark for each row of the table."""

import io
import math
import textwrap
from collections.abc import Sequence

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure, SubFigure

from fewshot_jax.commands.compare.tables import Table
from fewshot_jax.runtime.text import printable

_PANEL_CLASSES = 40  # More go into further panels, so that FSS-1000's 240 stay legible.
_MARKERS = "osD^vPX"  # Seven shapes against ten colours: a pair repeats only after 70 rows.
_LEGEND_COLUMNS = 2


def per_class_png(tables: Sequence[Table]) -> bytes:
    # The user's own style could turn on TeX, which would read names as markup.
    with matplotlib.style.context(["default", {"text.parse_math": False, "font.size": 9}]):
        heights = [_height(table) for table in tables]
        width = 2.5 + 4 * max(_panels(table) for table in tables)
        figure = Figure((width, sum(heights)), dpi=120, layout="constrained")
        parts = figure.subfigures(len(tables), height_ratios=heights, squeeze=False)
        for part, table in zip(parts.flat, tables, strict=True):
            _draw(part, table)
        png = io.BytesIO()
        figure.savefig(png, format="png")
    return png.getvalue()


def _panels(table: Table) -> int:
    return math.ceil(len(table.per_class) / _PANEL_CLASSES)


def _rows(table: Table) -> int:
    return math.ceil(len(table.per_class) / _panels(table))


def _height(table: Table) -> float:
    return 1.2 + 0.24 * (_rows(table) + math.ceil(len(table.labels) / _LEGEND_COLUMNS))


def _draw(part: SubFigure, table: Table) -> None:
    rows, count = _rows(table), len(table.labels)
    offsets = (np.arange(count) - (count - 1) / 2) * 0.5 / count  # Equal scores stay visible.
    for panel, axes in enumerate(part.subplots(1, _panels(table), squeeze=False).flat):
        names, ious = zip(*table.per_class[panel * rows : (panel + 1) * rows], strict=True)
        y = np.arange(len(names))
        for i, scores in enumerate(np.array(ious, float).T):
            axes.plot(scores, y + offsets[i], _MARKERS[i % len(_MARKERS)], ms=5, clip_on=False)
        axes.set_yticks(y, [_shortened(name) for name in names])
        axes.set(xlim=(0, 100), ylim=(rows - 0.5, -0.5), xlabel="IoU (%)")
        axes.grid(color="0.9")
    labels = [_shortened(label) for label in table.labels]
    part.legend(axes.lines, labels, loc="outside lower center", ncols=_LEGEND_COLUMNS)
    part.supylabel(f"Classes of {_shortened(table.benchmark)}")


def _shortened(name: str) -> str:
    """A very long name would leave the marks no room."""
    return textwrap.fill(printable(name), 40, max_lines=2, placeholder="…")
