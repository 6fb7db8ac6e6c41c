"""An evaluation's results, as files in the workdir and as a table in the terminal."""

import json
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Column, Table

from fewshot_jax.errors import InputError
from fewshot_jax.evaluation.intervals import MIN_QUERIES, Interval
from fewshot_jax.protocols import Row
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.text import printable

FORMAT_VERSION = 2
ROUNDED = "computed in "  # Begins the deviation of a score that is not in float32.
_OPTIONAL = ("dice", "query_dice", "per_class_dice", "parameters", "timing")


class Display(NamedTuple):
    """What the terminal shows of a report, besides its classes and its protocol."""

    title: str
    scores: dict[str, float | None]
    notes: dict[str, float | None]  # Less prominent scores.
    interval: tuple[str, Interval | None]  # Of what, and its ends.


def rounding(arithmetic: str) -> list[str]:
    """Returns the deviation that this arithmetic is, if it is one."""
    text = f"{ROUNDED}{arithmetic}, not with dtype=float32 and precision=highest"
    return [] if arithmetic in ("float32", "unknown") else [text]


def write(
    workdir: Location, report: dict[str, Any], rows: list[Row], png: bytes, latest: bool = True
) -> dict[str, Any]:
    """Keeps the report and its rows under the next free number, and as the `latest`."""
    numbers = [int(path.stem) for path in workdir.glob("reports/*.json") if path.stem.isdecimal()]
    name = f"{max(numbers, default=0) + 1:04}"
    report = report | {"rows": f"reports/{name}.jsonl", "picture": f"pictures/{name}.png"}
    files.write(workdir / report["rows"], "".join(f"{json.dumps(r)}\n" for r in rows))
    files.write(workdir / report["picture"], png)
    for path in (f"reports/{name}.json", *["report.json"] * latest):
        files.write_json(workdir / path, "report", FORMAT_VERSION, report)
    return report


def read(path: Location) -> dict[str, Any]:
    """Returns a report of any version as today's, with what it did not record as unknown."""
    report = files.read_json(path, "report", FORMAT_VERSION)
    try:
        report = _from_version_1(report) if report["format_version"] == 1 else report
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Evaluate again.") from None
    return dict.fromkeys(_OPTIONAL) | report


def _from_version_1(report: dict[str, Any]) -> dict[str, Any]:
    old = report["protocol"]
    exact = old["dtype"] != "float32" or old["precision"] == "highest"
    arithmetic = old["dtype"] if exact else "unknown"  # It depends on the device.
    deviations = old["deviations"] + rounding(arithmetic)
    by_fold = "pck" in report or old.get("lists") == "published" or old["masks"] == "synthetic"
    protocol = old | {"arithmetic": arithmetic, "data_set": None if by_fold else "unknown"}
    protocol |= {"adjusted": {}, "pictures": "unknown", "seen_pictures": 0}
    protocol |= {"resize": "opencv"} if "vote" in old else {}
    protocol |= {"deviations": deviations, "published": not deviations}
    if "the model's training classes are unknown" in deviations and not old["seen_classes"]:
        protocol["classes"] = "unknown"
    return report | {"data": None, "settings": None, "protocol": protocol}


def show(workdir: Location, report: dict[str, Any], display: Display) -> None:
    protocol, (title, scores, notes, (measure, interval)) = report["protocol"], display
    table = Table("Class", Column("%", justify="right"), title=title, min_width=len(title))
    for name, score in report["per_class"].items():
        table.add_row(printable(name), percent(score))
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
    console.print(
        "Parameters: {trained:,} trained and {frozen:,} frozen. An episode takes "
        "{seconds_per_episode:.3g} s on {devices} × {device}.".format(
            **report["parameters"], **report["timing"]
        )
    )
    console.print(f"Checkpoint: {protocol['checkpoint']}.")
    seen = "unknown" if protocol["pictures"] == "unknown" else protocol["seen_pictures"] or "none"
    console.print(f"Test pictures that the model trained on: {seen}.")
    if protocol["deviations"]:
        console.print(
            f"Not the published protocol: {printable('; '.join(protocol['deviations']))}."
        )
    path = workdir / "report.json"
    if not path.exists() or read(path)["rows"] != report["rows"]:
        console.print("This is not the run's own test data, so report.json stays as it was.")
        path = (workdir / report["rows"]).with_suffix(".json")
    console.print(f"Wrote {path} and {workdir / report['picture']}", soft_wrap=True)


def percent(value: float | None, sign: str = "") -> str:
    return "–" if value is None else f"{value:{sign}.1f}"
