"""Keeps a workdir to one run: its `config.json` says which, and another run is refused."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from fewshot_jax.config import differences
from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.evaluation.task import Task
from fewshot_jax.models import methods
from fewshot_jax.protocols import Tree
from fewshot_jax.runtime import files, hosts, tensors
from fewshot_jax.runtime.files import Location

# Of config.json, metrics.jsonl and the checkpoints together. Version 1 knew its data only by name.
FORMAT_VERSION = 2
_CHANGED = {
    "weights": "it began from other weights: check backbone.weights and --model",
    "data": "it trained on other pictures or masks: check data.root. To go on from its model with "
    "this data, give the old workdir as --model",
}


def check_training(workdir: Location, settings: Settings) -> None:
    """Refuses a workdir in which this run could not start, or would replace another's work."""
    # Orbax takes the path for a pattern, and would write checkpoints that it cannot read.
    whole = files.resolved(workdir)
    require("[" not in str(whole), f"Choose a --workdir without [ in {whole}.")
    if saved := _read(workdir):
        _check_keys(workdir, saved, settings, Role.WEIGHTS)
        require(
            _has_checkpoint(workdir) or not (workdir / "model").exists(),
            f"{workdir} has a model but no checkpoint to continue from. Score it with "
            "--mode=eval, or train in another --workdir.",
        )


def check_evaluation(workdir: Location, settings: Settings, model: Location | None) -> None:
    """Keeps a run's reports to its own model and its own held-out classes."""
    if saved := _read(workdir):
        require(
            model and files.resolved(model) == files.resolved(workdir / "model"),
            f"{workdir} holds the run of another model than {model or settings.method}. Pass "
            "another --workdir.",
        )
        _check_keys(workdir, saved, settings, Role.SPLIT)


@contextlib.contextmanager
def locked(workdir: Location) -> Iterator[None]:
    """Keeps other commands out. Taking the lock also shows early that the folder is writable."""
    with contextlib.ExitStack() as stack:
        hosts.on_first(lambda: _lock(workdir, stack))
        yield


def _lock(workdir: Location, stack: contextlib.ExitStack) -> None:
    try:
        if isinstance(workdir, Path):
            workdir.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(workdir / ".lock").acquire(blocking=False))
        else:  # A bucket has no lock that a preempted host would give up.
            files.write(workdir / ".lock", "")
    except filelock.Timeout:
        raise InputError(
            f"Another command is using {workdir}. Wait, or pass another --workdir."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write in {workdir} ({error}). Pass another --workdir.") from None


def training_data(workdir: Location, train: Task) -> Task:
    """Returns the split that the workdir's run trains on. One that is under way keeps its own."""
    saved = hosts.on_first(lambda: _read(workdir))
    if saved and not _trained_on(saved, train) and (former := train.former):
        return former if _trained_on(saved, former) else train
    return train


def claim(
    workdir: Location, settings: Settings, start: Tree, train: Task, test: Task | None
) -> None:
    """Records the run, unless the workdir's run began from other weights or other data."""
    check_training(workdir, settings)  # Again: another run may have begun while the data was read.
    digests = {
        "weights": tensors.digest(start),
        "data": train.contents,
        "test": test and test.contents,
    }
    if saved := _read(workdir):
        same = {
            "weights": saved["digests"]["weights"] == digests["weights"],
            "data": _trained_on(saved, train),
        }
        _refuse(workdir, [_CHANGED[key] for key in same if not same[key]])
    content = {"config": settings.to_dict(), "digests": digests, "began_as": _began_as(saved)}
    files.write_json(workdir / "config.json", "run", FORMAT_VERSION, content)


def may_keep_start(workdir: Location) -> bool:
    """A fine-tuning of the first release still ends with its own weights, which may be in use."""
    return _began_as(_read(workdir)) > 1


def _began_as(saved: dict[str, Any] | None) -> int:
    return saved.get("began_as", saved["format_version"]) if saved else FORMAT_VERSION


def is_own_test(workdir: Location, test: Task) -> bool:
    """Whether a score on this split may be `report.json`. Without a run, any may."""
    if not (saved := _read(workdir)):
        return True
    if saved["format_version"] == 1:
        roots = (saved["config"]["data"]["root"], test.settings.data.root)
        return len({root and files.user_path(root).resolve() for root in roots}) == 1
    return saved["digests"]["test"] == test.contents


def _trained_on(saved: dict[str, Any], train: Task) -> bool:
    digest = train.names_digest if saved["format_version"] == 1 else train.contents
    return saved["digests"]["data"] == digest


def _read(workdir: Location) -> dict[str, Any] | None:
    """Returns the workdir's run, unless there is none or it failed before it left anything."""
    metrics = workdir / "metrics.jsonl"
    has_work = _has_checkpoint(workdir) or (workdir / "model").exists() or metrics.exists()
    if (workdir / "config.json").exists():
        saved = files.read_json(workdir / "config.json", "run", FORMAT_VERSION)
        return saved if has_work else None
    require(not has_work, f"{workdir} holds the work of an unknown run. Pass another --workdir.")
    return None


def _has_checkpoint(workdir: Location) -> bool:
    try:
        return any(path.name.isdecimal() for path in workdir.glob("checkpoints/*"))
    except FileNotFoundError:  # A missing folder is merely empty.
        raise InputError(f"The bucket of {workdir} does not exist. Check its name.") from None


def _check_keys(workdir: Location, saved: dict[str, Any], settings: Settings, roles: Role) -> None:
    earlier = methods.saved_config(saved["config"], workdir / "config.json")
    _refuse(workdir, differences(earlier, settings, settings.select(roles)))


def _refuse(workdir: Location, changes: list[str]) -> None:
    remedy = "Pass another --workdir, or restore these settings."
    require(not changes, f"{workdir} holds a different run:{listing(changes)}\n{remedy}")
