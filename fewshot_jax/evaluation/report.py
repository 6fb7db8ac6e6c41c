"""An evaluation's results, as files in the workdir and as a table in the terminal."""

import json
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Column, Table

from fewshot_jax import files
from fewshot_jax.evaluation.intervals import MIN_QUERIES, Interval
from fewshot_jax.files import Location
from fewshot_jax.protocols import Row

FORMAT_VERSION = 1


class Display(NamedTuple):
    """What the terminal shows of a report, besides its classes and its protocol."""

    title: str
    scores: dict[str, float | None]
    notes: dict[str, float | None]  # Less prominent scores.
    interval: tuple[str, Interval | None]  # Of what, and its ends.


def write(workdir: Location, report: dict[str, Any], rows: list[Row], png: bytes) -> dict[str, Any]:
    """Keeps the report and its rows under the next free number, and makes it the latest."""
    numbers = [int(path.stem) for path in workdir.glob("reports/*.json") if path.stem.isdecimal()]
    name = f"{max(numbers, default=0) + 1:04}"
    report = report | {"rows": f"reports/{name}.jsonl", "picture": f"pictures/{name}.png"}
    files.write(workdir / report["rows"], "".join(f"{json.dumps(r)}\n" for r in rows))
    files.write(workdir / report["picture"], png)
    for path in (f"reports/{name}.json", "report.json"):
        files.write_json(workdir / path, "report", FORMAT_VERSION, report)
    return report


def show(workdir: Location, report: dict[str, Any], display: Display) -> None:
    protocol, (title, scores, notes, (measure, interval)) = report["protocol"], display
    table = Table("Class", Column("%", justify="right"), title=title, min_width=len(title))
    for name, score in report["per_class"].items():
        table.add_row(name, percent(score))
    table.add_section()
    for label, score in (scores | notes).items():
        table.add_row(label, percent(score), style="bold" if label in scores else None)

    console = Console(markup=False, emoji=False, highlight=False)  # Class names stay text.
    console.print(table)
    ends = (
        " to ".join(map(percent, interval or ())) or f"none, on under {MIN_QUERIES} query pictures"
    )
    console.print(f"95% interval of {measure}: {ends}.")
    scored = [score is not None for score in report["per_class"].values()]
    if not all(scored):
        console.print(f"The episodes cover only {sum(scored)} of the {len(scored)} classes.")
    console.print(f"Checkpoint: {protocol['checkpoint']}.")
    if protocol["deviations"]:
        console.print(f"Not the published protocol: {'; '.join(protocol['deviations'])}.")
    console.print(
        f"Wrote {workdir / 'report.json'} and {workdir / report['picture']}", soft_wrap=True
    )


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"
