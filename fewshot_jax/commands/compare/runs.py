"""Reads evaluations from workdirs, and gathers the folds of each experiment."""

import dataclasses
import string
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from fewshot_jax import config
from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import InputError, require
from fewshot_jax.evaluation import intervals
from fewshot_jax.evaluation import report as reports
from fewshot_jax.models import locating, methods, model_folder
from fewshot_jax.runtime import documents, files
from fewshot_jax.runtime.files import Location

# What may differ between the folds of one experiment.
_BY_FOLD = ("fold", "episodes", "deviations", "seen_classes", "pictures", "seen_pictures")


@dataclasses.dataclass(frozen=True)
class Run:
    """One evaluation of one fold."""

    name: str
    method: str
    backbone: str
    experiment: str | None  # A digest of its settings. None where it was trained elsewhere.
    step: int | None
    weights: str  # A digest.
    fold: int
    protocol: dict[str, Any]
    miou: float
    per_class: dict[str, float | None]
    data: str | None  # A digest of the test pictures and masks. Version 1 has none.
    areas: str  # A digest of the true masks' areas, which stands in for it.
    episodes: str  # A digest of the name of every class, query and support.
    estimate: intervals.Estimate


@dataclasses.dataclass(frozen=True)
class Entry:
    """Runs that differ only in fold: one row of the table."""

    letter: str
    runs: dict[int, Run]

    @property
    def first(self) -> Run:
        return self.runs[min(self.runs)]


def read_all(paths: Sequence[Location]) -> list[Run]:
    """Reads each once, even where overlapping shell patterns name it twice."""
    unique = {files.resolved(_report_file(path)): path for path in paths}
    wholes = [file.parent if file.name == "report.json" else file for file in unique]
    return [read(path, name) for path, name in zip(unique.values(), _names(wholes), strict=True)]


def read(path: Location, name: str) -> Run:
    """Reads a workdir's latest report, or a report that it keeps under `reports/`."""
    file = _report_file(path)
    report = reports.read(file)
    require("miou" in report, f"{file} has no mIoU. Only segmentation runs can be compared.")
    workdir = file.parent if file.name == "report.json" else files.resolved(file).parent.parent
    try:
        protocol = report["protocol"]
        if missing := {"name", "benchmark", "shots", "published", *_BY_FOLD} - {*protocol}:
            raise KeyError(*sorted(missing))
        rows = _rows(workdir / report["rows"], protocol["episodes"])
        return Run(
            name=name,
            method=report["method"],
            backbone=report["backbone"],
            experiment=_experiment(report, workdir, file),
            step=report["step"],
            weights=report["weights"],
            fold=protocol["fold"],
            protocol=protocol,
            miou=float(report["miou"]),
            per_class=report["per_class"],
            data=report["data"],
            areas=files.digest([row["tp"] + row["fn"] for row in rows]),
            episodes=files.digest(
                [[row[key] for key in ("episode", "class", "query", "supports")] for row in rows]
            ),
            estimate=intervals.miou(rows),
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{file} or its rows are damaged ({error!r}). Evaluate again.") from None


def alike(a: Run, b: Run) -> bool:
    """Whether two runs differ in nothing but their fold, as far as both reports say."""
    keys = (a.protocol.keys() & b.protocol.keys()).difference(_BY_FOLD)
    stated = [(a.protocol[key], b.protocol[key]) for key in keys]
    made = [(r.method, r.backbone, r.experiment, bool(r.protocol["seen_classes"])) for r in (a, b)]
    return made[0] == made[1] and all(x == y or "unknown" in (x, y) for x, y in stated)


def gather(runs: Sequence[Run]) -> list[Entry]:
    """Puts each run in the first entry that has its settings and lacks its fold."""
    entries: list[Entry] = []
    for run in runs:
        for entry in entries:
            if run.fold not in entry.runs and all(alike(run, own) for own in entry.runs.values()):
                entry.runs[run.fold] = run
                break
        else:
            lap, letter = divmod(len(entries), len(string.ascii_uppercase))
            entries.append(Entry(f"{string.ascii_uppercase[letter]}{lap or ''}", {run.fold: run}))
    return entries


def _experiment(report: dict[str, Any], workdir: Location, file: Location) -> str | None:
    """Fills in the keys that are newer than the report, so that they set no run apart."""
    settings, described = report["settings"], workdir / "model" / "config.json"
    if report.get("experiment") and described.exists():
        # Version 1 has only the digest. The model beside it has the settings, if they give that.
        saved = files.read_json(described, "model", locating.FORMAT_VERSION)["config"]
        settings = saved if _digest(config.read(saved)) == report["experiment"] else None
    return _digest(methods.saved_config(settings, file)) if settings else report.get("experiment")


def _digest(settings: Settings) -> str:
    return files.digest([*(model_folder.experiment(settings) | {"fold": None}).items()])[:12]


def _names(paths: Sequence[Location]) -> list[str]:
    """Names each by the end of its path that tells it apart, since comparisons get published."""
    split = [PurePath(str(path)).parts[1:] for path in paths]

    def name(parts: tuple[str, ...]) -> str:
        length = 3 if parts[-2:-1] == ("reports",) else 1
        while length < len(parts) and sum(p[-length:] == parts[-length:] for p in split) > 1:
            length += 1
        return "/".join(parts[-length:])

    return [*map(name, split)]


def _report_file(path: Location) -> Location:
    require(path.exists(), f"{path} does not exist. Check the path.")
    file = path / "report.json" if path.is_dir() else path
    require(file.exists(), f"{path} has no report.json. Give the workdir of an evaluated run.")
    return file


def _rows(path: Location, episodes: int) -> list[dict[str, Any]]:
    remedy = "Copy the workdir's reports folder whole, or evaluate again."
    require(path.exists(), f"The report's rows, {path}, are missing. {remedy}")
    lines = filter(str.strip, files.read_text(path).split("\n"))
    rows = [documents.parse_json(line, path, f"It is damaged. {remedy}") for line in lines]
    found = len({row["episode"] for row in rows})
    require(found == episodes, f"{path} holds {found} of {episodes} episodes. {remedy}")
    return rows
