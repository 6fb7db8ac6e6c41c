"""Reads evaluations from workdirs, and says which of them belong together."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from fewshot_jax import config
from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import InputError, require
from fewshot_jax.evaluation import intervals
from fewshot_jax.evaluation import report as reports
from fewshot_jax.matching import pck
from fewshot_jax.models import locating, methods, model_folder
from fewshot_jax.protocols import Row
from fewshot_jax.runtime import documents, files
from fewshot_jax.runtime.files import Location

FOLDS = {"pascal": 4, "coco": 4, "coco_to_pascal": 4}
FOLDS |= dict.fromkeys(("fss", "deepglobe", "isic", "chest_xray"), 1)
# What may differ between the folds of one experiment.
BY_FOLD = ("fold", "episodes", "deviations", "seen_classes", "pictures", "seen_pictures")
_UNSTATED_IN_MATCHING: dict[str, Any] = {
    "name": None,
    "fold": 0,
    "shots": 1,
    "seen_classes": [],
    "data_set": None,
}


@dataclasses.dataclass(frozen=True)
class Run:
    """One evaluation of one model."""

    name: str
    workdir: Location
    report: dict[str, Any]
    rows: list[Row]
    method: str
    backbone: str
    settings: dict[str, Any]  # That made its weights, but for fold and seed. Empty if unknown.
    experiment: str | None  # A digest of them with the seed, which is all that version 1 has.
    seed: int | None
    step: int | None  # 0 where nothing is trained, and None where it was trained elsewhere.
    weights: str  # A digest.
    fold: int
    protocol: dict[str, Any]
    measure: str
    score: float
    per_class: dict[str, float | None]
    data: str | None  # A digest of the test pictures and labels. Version 1 has none.
    sizes: str  # A digest of the true masks' areas or the keypoints' counts, which stands in.
    episodes: str  # A digest of the name of every class, query and support.
    estimate: intervals.Estimate


def read_all(paths: Sequence[Location]) -> list[Run]:
    """Reads each once, even where overlapping shell patterns name it twice."""
    unique = {files.resolved(_report_file(path)): path for path in paths}
    wholes = [file.parent if file.name == "report.json" else file for file in unique]
    runs = [read(path, name) for path, name in zip(unique.values(), _names(wholes), strict=True)]
    # A report with only a digest of its settings takes them from one that has the same digest.
    known = {run.experiment: run for run in runs if run.settings}
    twins = ((run, known.get(run.experiment, run)) for run in runs)
    runs = [dataclasses.replace(run, settings=twin.settings, seed=twin.seed) for run, twin in twins]
    return [dataclasses.replace(run, fold=fold) for run in runs for fold in _folds(run, runs)]


def read(path: Location, name: str) -> Run:
    """Reads a workdir's latest report, or a report that it keeps under `reports/`."""
    file = _report_file(path)
    report = reports.read(file)
    require({"miou", "pck"} & {*report}, f"{file} has neither mIoU nor PCK. Evaluate again.")
    workdir = file.parent if file.name == "report.json" else files.resolved(file).parent.parent
    try:
        protocol = (_UNSTATED_IN_MATCHING if "pck" in report else {}) | report["protocol"]
        if missing := {"name", "benchmark", "shots", "published", *BY_FOLD} - {*protocol}:
            raise KeyError(*sorted(missing))
        rows = _rows(workdir / report["rows"], protocol["episodes"])
        settings = _settings(report, workdir, file)
        made = model_folder.experiment(settings) if settings else {}
        # Where a benchmark has no folds, a model counts under the one that it trained on.
        by_model = made and FOLDS.get(protocol["benchmark"]) == 1
        return Run(
            name=name,
            workdir=workdir,
            report=report,
            rows=rows,
            method=report["method"],
            backbone=report["backbone"],
            settings={key: value for key, value in made.items() if key not in ("fold", "seed")},
            experiment=_digest(settings) if settings else report.get("experiment"),
            seed=made.get("seed"),
            step=report["step"],
            weights=report["weights"],
            fold=(made if by_model else protocol)["fold"],
            protocol=protocol,
            per_class=report["per_class"],
            data=report["data"],
            **(_of_matching if "pck" in report else _of_segmentation)(report, rows),
        )
    except (IndexError, KeyError, TypeError) as error:
        raise InputError(f"{file} or its rows are damaged ({error!r}). Evaluate again.") from None


def alike(a: Run, b: Run) -> bool:
    """Whether two runs differ in nothing but fold and seed, as far as both reports say."""
    keys = (a.protocol.keys() & b.protocol.keys()).difference(BY_FOLD)
    stated = [(a.protocol[key], b.protocol[key]) for key in keys]
    made = [
        (r.method, r.backbone, r.settings or r.experiment, bool(r.protocol["seen_classes"]))
        for r in (a, b)
    ]
    return made[0] == made[1] and all(x == y or "unknown" in (x, y) for x, y in stated)


def same_test(a: Run, b: Run) -> bool:
    """Whether two runs belong in one table. Version 1 knows a data set only by its folder."""
    unknown = any(run.protocol["data_set"] == "unknown" for run in (a, b))
    keys = ("benchmark", "masks" if unknown else "data_set")
    return a.measure == b.measure and all(a.protocol.get(k) == b.protocol.get(k) for k in keys)


def unpaired(a: Run, b: Run) -> str | None:
    """Says what keeps two runs from being compared episode by episode."""
    if a.episodes != b.episodes:
        return "different episodes"
    if a.data and b.data:
        return None if a.data == b.data else "other pictures or labels"
    return None if a.sizes == b.sizes else "labels of other sizes"


def _folds(run: Run, runs: Sequence[Run]) -> list[int]:
    """Where neither the test nor the model has a fold, the run stands beside the others in each."""
    if run.step != 0 or FOLDS.get(run.protocol["benchmark"]) != 1:
        return [run.fold]
    return sorted({r.fold for r in runs if r.step != 0 and same_test(run, r)}) or [run.fold]


def _of_segmentation(report: dict[str, Any], rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "measure": "mIoU",
        "score": float(report["miou"]),
        "sizes": files.digest([row["tp"] + row["fn"] for row in rows]),
        "episodes": _columns(rows, "episode", "class", "query", "supports"),
        "estimate": intervals.miou(rows),
    }


def _of_matching(report: dict[str, Any], rows: Sequence[Row]) -> dict[str, Any]:
    return {
        "measure": f"PCK at {report['protocol']['alphas'][0]}",
        "score": float(report["pck"]),
        "sizes": _columns(rows, "points"),
        "episodes": _columns(rows, "episode", "class", "target", "source"),
        "estimate": pck.estimate(rows),
    }


def _columns(rows: Sequence[Row], *keys: str) -> str:
    return files.digest([[row[key] for key in keys] for row in rows])


def _settings(report: dict[str, Any], workdir: Location, file: Location) -> Settings | None:
    """Fills in the keys that are newer than the report, so that they set no run apart."""
    settings, described = report["settings"], workdir / "model" / "config.json"
    if report.get("experiment") and described.exists():
        # Version 1 has only the digest. The model beside it has the settings, if they give that.
        saved = files.read_json(described, "model", locating.FORMAT_VERSION)["config"]
        settings = saved if _digest(config.read(saved)) == report["experiment"] else None
    return methods.saved_config(settings, file) if settings else None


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
