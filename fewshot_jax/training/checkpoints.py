"""Orbax checkpoints: the latest two, and the best of each kind of validation.

Every host holds the whole state, so the first alone writes and reads it. A checkpoint then depends
on no topology, and the hosts need no common disk. Its custom metadata holds a hash of its values,
which Orbax does not check, and the scores up to its step.
"""

import contextlib
import json
import logging
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Sharding

from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.runtime import devices, files, hosts, tensors, terminal
from fewshot_jax.runtime.files import Location
from fewshot_jax.training import ranking
from fewshot_jax.training.ranking import Score
from fewshot_jax.training.step import TrainState

with terminal.root_logger_kept():
    from orbax.checkpoint import v1 as ocp

log = logging.getLogger(__name__)


class Checkpoints:
    """Every host makes the same calls. They save in the background, and each save is atomic."""

    def __init__(self, workdir: Location, shapes: TrainState, sharding: Sharding) -> None:
        self.scores: list[Score] = []  # The next save records any that are added.
        self._folder = files.resolved(workdir / "checkpoints")
        self._blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        self._sharding = sharding
        self._best = _Chosen()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._loaded = self._blank

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(hosts.writing_alone())
            stack.enter_context(self._writer)
            hosts.on_first(self._open)
            stack.callback(self._wait)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def latest(self) -> tuple[int, TrainState | None]:
        """Returns the newest checkpoint that is whole, and its step; without any, (0, None)."""
        step, scores = hosts.on_first(self._load_latest)
        self.scores = [Score(*score) for score in scores]
        return step, self._spread() if step else None

    def load(self, step: int) -> TrainState | None:
        """Returns None for a damaged checkpoint, and leaves it where it is."""
        fault = hosts.on_first(lambda: self._load(step)[0])
        if fault:
            log.warning("The checkpoint %s is damaged (%s).", self._folder / str(step), fault)
        return None if fault else self._spread()

    def save(self, step: int, state: TrainState) -> None:
        """Returns once the save before is done, and this state is copied to the host."""
        self.scores = ranking.still_needed(self.scores, step)
        hosts.on_first(lambda: self._begin_writing(step, state))

    def _open(self) -> None:
        policies = ocp.training.preservation_policies
        context = ocp.Context()
        if hosts.count() > 1:  # Or Orbax would wait for the others.
            context.multiprocessing.active_processes = {0}
        kept = policies.AnyPreservationPolicy([policies.LatestN(2), self._best])
        try:
            self._orbax = ocp.training.Checkpointer(
                self._folder,
                context=context,
                preservation_policy=kept,
                cleanup_tmp_directories=True,
            )
        except (json.JSONDecodeError, UnicodeDecodeError):  # Only version 1 has these files.
            raise InputError(
                f"A file {self._folder}/STEP/metrics/metrics is damaged. Delete it: that step then "
                "counts as not validated."
            ) from None

    def _begin_writing(self, step: int, state: TrainState) -> None:
        self._wait()
        copy = jax.tree.map(np.array, jax.copy_to_host_async(state))
        require(
            all(np.isfinite(x).all() for x in jax.tree.leaves(copy)),
            f"Training stopped at step {step}, where the model's statistics or its optimizer's are "
            "not finite. Earlier checkpoints stand. Start again in another --workdir with a lower "
            "optimizer.learning_rate, or with dtype=float32.",
        )
        self._best.steps = {*ranking.best_steps(self.scores).values()}
        self._writing = self._writer.submit(self._write, step, copy, [*map(list, self.scores)])

    def _write(self, step: int, state: TrainState, scores: list[Any]) -> None:
        notes = {"sha256": tensors.digest(state), "scores": scores}
        try:
            self._orbax.save(step, state._asdict(), force=True, custom_metadata=notes)
        except Exception as error:  # Orbax passes on the errors of its several writers.
            raise InputError(
                f"Step {step} could not be saved in {self._folder}: {error}. The checkpoints "
                "before it stand. Mend the cause, and run the same command again."
            ) from None

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _load_latest(self) -> tuple[int, list[Score]]:
        steps = sorted((c.step for c in self._orbax.checkpoints), reverse=True)
        faults: dict[int, str] = {}
        for step in steps:
            fault, notes = self._load(step)
            if not fault:
                self._set_aside(faults, step)
                scores = notes["scores"] if "scores" in notes else self._scores_of_version_1()
                return step, [s for s in map(Score._make, scores) if s.step in steps]
            faults[step] = fault
        found = [f"{self._folder / str(step)}: {fault}" for step, fault in faults.items()]
        require(
            not found,
            f"No checkpoint can be read:{listing(found)}\n"
            "Restore one from a copy, or start again in another --workdir.",
        )
        return 0, []

    def _scores_of_version_1(self) -> list[Score]:
        """There, a checkpoint has its own score as Orbax's metrics, from an unknown validation."""
        return [Score("", c.metrics["score"], c.step) for c in self._orbax.checkpoints if c.metrics]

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

    def _load(self, step: int) -> tuple[str | None, dict[str, Any]]:
        """Returns what is wrong with the checkpoint, if anything, and its custom metadata."""
        self._wait()
        try:
            self._loaded = TrainState(**self._orbax.load(step, self._blank._asdict()))
            notes: Any = self._orbax.metadata(step).custom_metadata
            same = notes["sha256"] == tensors.digest(self._loaded)
        except Exception as error:  # Orbax has no one error for a damaged checkpoint.
            return type(error).__name__, {}
        return None if same else "its values have changed", notes

    def _spread(self) -> TrainState:
        state, self._loaded = self._loaded, self._blank
        return devices.from_first_host(state, self._sharding)


class _Chosen:
    """A preservation policy, for steps that change as the run goes on."""

    def __init__(self) -> None:
        self.steps: set[int] = set()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [checkpoint.step in self.steps for checkpoint in checkpoints]
