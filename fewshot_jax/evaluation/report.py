"""An evaluation's results, as files in the workdir and as a table in the terminal."""

import json
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from fewshot_jax import files
from fewshot_jax.files import Location
from fewshot_jax.protocols import Row

FORMAT_VERSION = 1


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


def show(workdir: Location, report: dict[str, Any]) -> None:
    protocol = report["protocol"]
    title = "{method} on {benchmark}, fold {fold}, {shots}-shot, {classes}".format(
        **report, **protocol
    )
    table = Table("Class", Column("%", justify="right"), title=title, min_width=len(title))
    for name, iou in report["per_class"].items():
        table.add_row(name, percent(iou))
    table.add_section()
    for label, key in (("mIoU", "miou"), ("FB-IoU", "fb_iou"), ("mBA", "mba")):
        table.add_row(label, percent(report[key]), style="bold")
    table.add_row(
        "mIoU if all were foreground", percent(report["baselines"]["all_foreground_miou"])
    )

    console = Console(markup=False, emoji=False, highlight=False)  # Class names stay text.
    console.print(table)
    low, high = map(percent, report["miou_interval"])
    console.print(f"95% interval of mIoU over {protocol['episodes']} episodes: {low} to {high}.")
    console.print(f"Checkpoint: {protocol['checkpoint']}.")
    if protocol["deviations"]:
        console.print(f"Not the published protocol: {'; '.join(protocol['deviations'])}.")
    console.print(
        f"Wrote {workdir / 'report.json'} and {workdir / report['picture']}", soft_wrap=True
    )


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}"
