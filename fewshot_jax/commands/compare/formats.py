"""Tables in the terminal, in Markdown and in CSV. Each keeps names from being read as markup."""

import re
from collections.abc import Iterable, Sequence

import rich.box
import rich.table
from rich.console import Console

from fewshot_jax.commands.compare import grids
from fewshot_jax.commands.compare.grids import Grid
from fewshot_jax.commands.compare.tables import MEASURED, Table
from fewshot_jax.evaluation.report import percent
from fewshot_jax.runtime import spreadsheets
from fewshot_jax.runtime.spreadsheets import Cell
from fewshot_jax.runtime.text import printable

_FIELDS = ("seeds", "deviation", "dice", "parameters", "trained_parameters", "seconds")


def show(tables: Sequence[Table]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    unbounded = console.options.update(max_width=10_000)
    for table in tables:
        grid = grids.of_table(table)
        fits = console.measure(_boxed(grid), options=unbounded).maximum <= console.width
        for part in [grid] if fits else _halves(grid):
            console.print(_boxed(part))
        for note in (*table.origins, *table.notes):
            console.print(printable(note), soft_wrap=True)
    for grid in grids.overview(tables):
        console.print(_boxed(grid))


def markdown(tables: Sequence[Table], legends: Sequence[Sequence[str]]) -> str:
    """Each table has a legend, of the names that its plot could not draw."""
    blocks = [block for grid in grids.overview(tables) for block in _blocks(grid)]
    for table, legend in zip(tables, legends, strict=True):
        grid = grids.of_table(table)._replace(notes=[*table.origins, *table.notes, *legend])
        classes = [[name, *map(percent, scores)] for name, scores in table.per_class]
        heading = f"{table.measure.removeprefix('m')} by class"
        blocks += [*_blocks(grid), _markdown_table([heading, *table.labels], classes)]
    return "\n\n".join(blocks) + "\n"


def scores_csv(tables: Sequence[Table]) -> bytes:
    folds = sorted({fold for table in tables for fold in table.folds})
    columns = [*(f"fold {fold}" for fold in folds), "mean", "low", "high", "all folds"]
    headings = ["benchmark", "kind", "label", *columns, "note", "data", "measure", "one seed"]
    rows: list[Sequence[Cell]] = [[*headings, *(name.replace("_", " ") for name in _FIELDS)]]
    for table in tables:
        test, gap = [table.title, table.measure], [None] * len(columns)
        for line in table.lines:
            scores = [line.scores.get(fold) if table.folds else None for fold in folds]
            whole = None if line.mean is None else "no" if line.partial else "yes"
            summary = [line.mean, *(line.interval or (None, None)), whole, None, *test]
            more = ["yes" if line.one_seed else "no", *(getattr(line, name) for name in _FIELDS)]
            rows.append([table.benchmark, line.kind, line.label, *scores, *summary, *more])
        for note in (*table.origins, *table.notes):
            rows.append([table.benchmark, "Note", None, *gap, note, *test, *[None] * len(more)])
    return _csv(rows)


def per_class_csv(tables: Sequence[Table]) -> bytes:
    rows = [
        (table.benchmark, label, name, iou, table.title, pck)
        for table in tables
        for name, scores in table.per_class
        for label, score in zip(table.labels, scores, strict=True)
        for iou, pck in [(score, None) if table.measure == "mIoU" else (None, score)]
        if score is not None
    ]
    return _csv([("benchmark", "label", "class", "iou", "data", "pck"), *rows])


def _boxed(grid: Grid) -> rich.table.Table:
    boxed = rich.table.Table(box=rich.box.HORIZONTALS, collapse_padding=True, pad_edge=False)
    # A narrow terminal folds a label, and never cuts it short.
    boxed.add_column(printable(grid.headings[0]), overflow="fold")
    for heading in grid.headings[1:]:
        boxed.add_column(printable(heading), justify="right", overflow="fold")
    for kind, rows in grid.sections.items():
        boxed.add_section()
        boxed.add_row(kind, style="bold")
        for row in rows:
            boxed.add_row(*map(printable, row))
    return boxed


def _halves(grid: Grid) -> list[Grid]:
    """Moves what is not a score into a table of its own."""
    cut = sum(heading not in grids.ASIDES for heading in grid.headings)
    scores = {kind: [row[:cut] for row in rows] for kind, rows in grid.sections.items()}
    asides = {MEASURED: [[row[0], *row[cut:]] for row in grid.sections[MEASURED]]}
    halves = [Grid("", grid.headings[:cut], scores), Grid("", ["", *grid.headings[cut:]], asides)]
    return [half for half in halves if half.headings[1:]]


def _blocks(grid: Grid) -> list[str]:
    named = len(grid.sections) > 1  # Markdown's tables have no sections.
    rows = [
        [f"{kind}: " * named + row[0], *row[1:]]
        for kind, some in grid.sections.items()
        for row in some
    ]
    notes = "\n".join(f"- {_escape(note)}" for note in grid.notes)
    return [f"## {_escape(grid.title)}", _markdown_table(grid.headings, rows), notes]


def _markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_escape, row))} |" for row in (headings, *rows)]
    return "\n".join([lines[0], "| --- |" + " ---: |" * len(headings[1:]), *lines[1:]])


def _escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", printable(text))


def _csv(rows: Iterable[Sequence[Cell]]) -> bytes:
    return b"".join(spreadsheets.lines(rows))
