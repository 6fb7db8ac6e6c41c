"""Orbax checkpoints: the latest two, and the one that validated best.

Every host holds the whole state, so the first alone writes and reads it. A checkpoint then depends
on no topology, and the hosts need no common disk.
"""

import functools
import json
import logging
import sys
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Sharding
from orbax.checkpoint import v1 as ocp

from fewshot_jax import devices, files, hosts, tensors
from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.files import Location
from fewshot_jax.training.step import TrainState

log = logging.getLogger(__name__)

_SCORE = "metrics/metrics"  # Where Orbax keeps it, within a checkpoint.


class Checkpoints:
    """Every host makes the same calls. They save in the background, and each save is atomic."""

    def __init__(self, workdir: Location, shapes: TrainState, sharding: Sharding) -> None:
        self._folder = files.resolved(workdir / "checkpoints")
        self._blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        self._sharding = sharding
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._loaded = self._blank

    def __enter__(self) -> Self:
        hosts.on_first(self._open)
        return self

    def __exit__(self, *_: object) -> None:
        with self._writer:
            self._wait()

    def latest(self) -> tuple[int, TrainState | None]:
        """Returns the newest checkpoint that is whole, and its step; without any, (0, None)."""
        step = hosts.on_first(self._load_latest)
        return step, self._spread() if step else None

    def best(self) -> tuple[int, TrainState]:
        return hosts.on_first(self._load_best), self._spread()

    def is_scored(self, step: int) -> bool:
        return hosts.on_first(lambda: step in self._scores())

    def save(self, step: int, state: TrainState, score: float | None = None) -> None:
        """Returns once the save before is done, and this state is copied to the host."""
        if hosts.is_first():
            self._wait()
            copy = jax.tree.map(np.array, jax.copy_to_host_async(state))
            self._writing = self._writer.submit(self._write, step, copy, score)

    def add_score(self, step: int, score: float) -> None:
        """Ranks a saved step. Saving it again would delete it first."""
        if hosts.is_first():
            files.write(self._folder / str(step) / _SCORE, json.dumps({"score": score}))
            self._open()

    def _open(self) -> None:
        _quieten_orbax()
        _drop_damaged_scores(self._folder)
        policies = ocp.training.preservation_policies
        best = policies.BestN(
            get_metric_fn=lambda metrics: metrics["score"],
            n=1,
            keep_checkpoints_without_metrics=False,
        )
        context = ocp.Context()
        if hosts.count() > 1:  # Or Orbax would wait for the others.
            context.multiprocessing.primary_host = jax.process_index()
            context.multiprocessing.active_processes = {jax.process_index()}
        self._orbax = ocp.training.Checkpointer(
            self._folder,
            context=context,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(2), best]),
            cleanup_tmp_directories=True,
        )

    def _write(self, step: int, state: TrainState, score: float | None) -> None:
        try:
            self._orbax.save(
                step,
                state._asdict(),
                force=True,
                metrics=None if score is None else {"score": score},
                custom_metadata={"sha256": tensors.digest(state)},  # Orbax checks no values.
            )
        except Exception as error:  # Orbax passes on the errors of its several writers.
            cause = "the disk is full" if "No space left" in str(error) else error
            raise InputError(
                f"Step {step} could not be saved in {self._folder}: {cause}. The checkpoints "
                "before it stand. Mend the cause, and run the same command again."
            ) from None

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _scores(self) -> dict[int, float]:
        self._wait()
        return {c.step: c.metrics["score"] for c in self._orbax.checkpoints if c.metrics}

    def _load_latest(self) -> int:
        steps = sorted((c.step for c in self._orbax.checkpoints), reverse=True)
        faults: dict[int, str] = {}
        for step in steps:
            if not (fault := self._load(step)):
                self._set_aside(faults, step)
                return step
            faults[step] = fault
        found = [f"{self._folder / str(step)}: {fault}" for step, fault in faults.items()]
        require(
            not found,
            f"No checkpoint can be read:{listing(found)}\n"
            "Restore one from a copy, or start again in another --workdir.",
        )
        return 0

    def _set_aside(self, faults: dict[int, str], whole: int) -> None:
        """Moves, and does not delete: the fault may have been the network's."""
        for step, fault in faults.items():
            aside = self._folder.parent / "damaged" / f"{step}-{uuid.uuid4().hex[:8]}"
            files.move(self._folder / str(step), aside)
            message = (
                "The checkpoint of step %d is damaged (%s), and was moved to %s. Using step %d."
            )
            log.warning(message, step, fault, aside, whole)
        if faults:
            self._open()

    def _load_best(self) -> int:
        scores = self._scores()
        require(scores, "No checkpoint of this run was validated. Set eval.checkpoint=last.")
        step = max(scores, key=lambda step: (scores[step], step))
        fault = self._load(step)
        require(
            not fault,
            f"The best checkpoint, {self._folder / str(step)}, is damaged ({fault}). Restore it "
            "from a copy, or set eval.checkpoint=last.",
        )
        return step

    def _load(self, step: int) -> str | None:
        """Returns what is wrong with the checkpoint, if anything."""
        try:
            self._loaded = TrainState(**self._orbax.load(step, self._blank._asdict()))
            notes: Any = self._orbax.metadata(step).custom_metadata or {}
        except Exception as error:  # Orbax has no one error for a damaged checkpoint.
            return type(error).__name__
        digest = tensors.digest(self._loaded)
        return None if notes.get("sha256", digest) == digest else "its values have changed"

    def _spread(self) -> TrainState:
        state, self._loaded = self._loaded, self._blank
        return devices.from_first_host(state, self._sharding)


@functools.cache
def _quieten_orbax() -> None:
    """It logs a traceback for each array of a failed read or write, which we report once."""
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    logging.getLogger("absl").addFilter(lambda record: "orbax" not in record.pathname)
    report = sys.unraisablehook  # The arrays that were still under way come back too late.
    sys.unraisablehook = lambda x: None if "loop is closed" in str(x.exc_value) else report(x)


def _drop_damaged_scores(folder: Location) -> None:
    """Orbax reads every checkpoint's score as it opens, and would fail on the first bad one."""
    for path in folder.glob(f"*/{_SCORE}"):
        try:
            json.loads(path.read_bytes())
        except ValueError:
            log.warning("%s is damaged, so that checkpoint counts as not validated.", path)
            path.unlink()
