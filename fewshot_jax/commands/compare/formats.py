"""Tables in the terminal, in Markdown and in CSV. Each keeps names from being read as markup."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence

import rich.box
import rich.table
from rich.console import Console

from fewshot_jax.commands.compare.tables import DIFFERENCE, Line, Table
from fewshot_jax.evaluation.report import percent
from fewshot_jax.runtime.text import printable

Cell = str | float | None


def show(tables: Sequence[Table]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for table in tables:
        grid = rich.table.Table(box=rich.box.HORIZONTALS, collapse_padding=True, pad_edge=False)
        for i, heading in enumerate(_headings(table)):
            # A narrow terminal folds a cell, and never cuts it short.
            grid.add_column(printable(heading), justify="right" if i else "left", overflow="fold")
        for kind, lines in itertools.groupby(table.lines, lambda line: line.kind):
            grid.add_section()
            grid.add_row(kind, style="bold")
            for line in lines:
                grid.add_row(*map(printable, _cells(table, line)))
        console.print(grid)
        for note in table.notes:
            console.print(printable(note), soft_wrap=True)


def markdown(tables: Sequence[Table]) -> str:
    blocks = []
    for table in tables:
        scores = [[f"{line.kind}: {line.label}", *_cells(table, line)[1:]] for line in table.lines]
        classes = [[name, *map(percent, ious)] for name, ious in table.per_class]
        blocks += [
            f"## {_escape(table.benchmark)}",
            _markdown_table(_headings(table), scores),
            "\n".join(f"- {_escape(note)}" for note in table.notes),
            _markdown_table(["IoU by class", *table.labels], classes),
        ]
    return "\n\n".join(blocks) + "\n"


def scores_csv(tables: Sequence[Table]) -> bytes:
    folds = sorted({fold for table in tables for fold in table.folds})
    columns = [*(f"fold {fold}" for fold in folds), "mean", "low", "high", "all folds"]
    rows: list[Sequence[Cell]] = [["benchmark", "kind", "label", *columns, "note"]]
    for table in tables:
        for line in table.lines:
            scores = [line.scores.get(fold) if table.folds else None for fold in folds]
            whole = None if line.mean is None else "no" if line.partial else "yes"
            summary = [line.mean, *(line.interval or (None, None)), whole]
            rows.append([table.benchmark, line.kind, line.label, *scores, *summary, None])
        rows += [[table.benchmark, "Note", None, *[None] * len(columns), n] for n in table.notes]
    return _csv(rows)


def per_class_csv(tables: Sequence[Table]) -> bytes:
    rows = [
        (table.benchmark, label, name, iou)
        for table in tables
        for name, ious in table.per_class
        for label, iou in zip(table.labels, ious, strict=True)
        if iou is not None
    ]
    return _csv([("benchmark", "label", "class", "iou"), *rows])


def _headings(table: Table) -> list[str]:
    folds = [*(f"Fold {fold}" for fold in table.folds), "Mean"] if table.folds else ["Score"]
    return [f"mIoU on {table.benchmark}", *folds, "95% interval"]


def _cells(table: Table, line: Line) -> list[str]:
    sign = "+" if line.kind == DIFFERENCE else ""
    return [
        line.label,
        *(percent(line.scores.get(fold), sign) for fold in table.folds),
        percent(line.mean, sign) + "*" * line.partial,
        " to ".join(percent(end, sign) for end in line.interval or [None]),
    ]


def _markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_escape, row))} |" for row in (headings, *rows)]
    return "\n".join([lines[0], "| --- |" + " ---: |" * len(headings[1:]), *lines[1:]])


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text))


def _csv(rows: Iterable[Sequence[Cell]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8.


def _inert(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula. Negative numbers stay numbers."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[-+=@]", cell) else cell
