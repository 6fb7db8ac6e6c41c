"""Tables as cells of plain text, which the terminal, Markdown and LaTeX each lay out."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fewshot_jax.commands.compare.tables import DIFFERENCE, MEASURED, Line, Table
from fewshot_jax.evaluation.report import percent
from fewshot_jax.runtime.groups import grouped

_Column = Callable[[Line], str]
_NONE = percent(None)
ASIDES = ("Dice", "Parameters", "Trained", "s/episode")  # They need not stand beside the scores.


class Grid(NamedTuple):
    title: str
    headings: list[str]
    sections: dict[str, list[list[str]]]  # The rows of each kind.
    notes: Sequence[str] = ()


def of_table(table: Table) -> Grid:
    """Leaves out the columns that no line fills."""
    columns = _scores(table) | {
        "95% interval": _interval,
        "Seeds": lambda line: str(line.seeds or _NONE),
        "Dice": lambda line: percent(line.dice),
        "Parameters": lambda line: _count(line.parameters),
        "Trained": lambda line: _count(line.trained_parameters),
        "s/episode": lambda line: _NONE if line.seconds is None else f"{line.seconds:.3g}",
    }
    columns = {k: cell for k, cell in columns.items() if {*map(cell, table.lines)} != {_NONE}}
    rows = ((line.kind, [line.label, *(c(line) for c in columns.values())]) for line in table.lines)
    title = f"{table.measure} on {table.title}"
    return Grid(title, [title, *columns], grouped(rows), table.notes)


def overview(tables: Sequence[Table]) -> list[Grid]:
    """Gives a column to each table, if the same models were scored in several."""
    cells = [
        {
            (line.label.partition(": ")[2], line.weights): _mean(line) + "*" * _short(line, table)
            for line in table.lines
            if line.kind == MEASURED
        }
        for table in tables
    ]
    models = dict.fromkeys(itertools.chain(*cells))
    if len(models) == sum(map(len, cells)):
        return []
    measures = dict.fromkeys(table.measure for table in tables)
    titles = [t.title + f", {t.measure}" * (len(measures) > 1) for t in tables]
    rows = [[model[0], *(column.get(model, _NONE) for column in cells)] for model in models]
    note = "Each column's own table has its folds, its intervals and its notes."
    return [Grid("Overview", [" or ".join(measures), *titles], {MEASURED: rows}, [note])]


def _ran(table: Table) -> list[int]:
    return [fold for fold in table.folds if any(fold in line.scores for line in table.lines)]


def _short(line: Line, table: Table) -> bool:
    return line.partial and len(_ran(table)) > 1


def _scores(table: Table) -> dict[str, _Column]:
    """The only fold that was run is headed by its number, and has no mean beside it."""
    ran = _ran(table)
    if len(ran) > 1:
        folds: dict[str, _Column] = {
            f"Fold {f}": lambda line, f=f: percent(line.scores.get(f), _sign(line))  # type: ignore[misc]
            for f in ran
        }
        return folds | {"Mean": lambda line: _mean(line) + "*" * line.partial}
    if not ran or table.folds == [0]:
        return {"Score": _mean}
    return {f"Fold {ran[0]}": lambda line: _mean(line._replace(mean=line.scores.get(ran[0])))}


def _mean(line: Line) -> str:
    spread = "" if line.deviation is None else f" ± {percent(line.deviation)}"
    return percent(line.mean, _sign(line)) + spread


def _interval(line: Line) -> str:
    ends = " to ".join(percent(end, _sign(line)) for end in line.interval or ())
    return ends + "†" * line.one_seed if ends else _NONE


def _sign(line: Line) -> str:
    return "+" if line.kind == DIFFERENCE else ""


def _count(number: int | None) -> str:
    if number is None:
        return _NONE
    if number < 1000:
        return str(number)
    return f"{number / 1e6:.1f}M" if number >= 999_500 else f"{number / 1e3:.3g}k"
