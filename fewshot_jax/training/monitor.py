"""What a run shows while it trains: a progress bar, `metrics.jsonl`, curves and a trace."""

import contextlib
import time
from typing import Self

import jax
import numpy as np
from tqdm import tqdm

from fewshot_jax.config.settings import Train
from fewshot_jax.errors import require
from fewshot_jax.protocols import Logs
from fewshot_jax.runtime import hosts
from fewshot_jax.runtime.files import Location
from fewshot_jax.training.logbook import Logbook


class Monitor:
    """Collects each step's logs on the device, and fetches them only in `write`.

    Every host checks them, and the first alone shows them.
    """

    def __init__(self, workdir: Location, start: int, train: Train) -> None:
        self._book = Logbook(workdir, start) if hosts.is_first() else None
        self._bar = tqdm(
            desc="Training",
            initial=start,
            total=train.steps,
            unit="step",
            mininterval=1,
            disable=not self._book or start >= train.steps,
        )
        self._pending: dict[int, Logs] = {}
        self._running: Logs = {}
        self._batch_size = train.batch_size
        self._profiler = contextlib.ExitStack()
        # A trace begins after the first step, which would show only compilation.
        self._traced = range(start + 1, start + 1 + train.profile_steps)
        self._since, self._waited = time.monotonic(), 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._profiler.close()
        self._bar.close()
        if self._book:
            self._book.close()

    def add(self, step: int, logs: Logs) -> None:
        # One step ahead keeps the devices busy. More would use up a preemption's short notice.
        jax.block_until_ready(self._running)
        self._running = self._pending[step] = logs
        self._bar.update()
        if self._book and self._traced and step in (self._traced.start, self._traced.stop):
            jax.block_until_ready(logs)
            self._profiler.close()
            if step == self._traced.start:
                self._profiler.enter_context(jax.profiler.trace(self._book.folder))

    def add_wait(self, seconds: float) -> None:
        """Counts time in which the devices had no batch to work on."""
        self._waited += seconds

    def write(self) -> None:
        """Logs the means since the last call. Stops the run if a value is not finite."""
        if not self._pending:
            return
        pending, self._pending = jax.device_get(self._pending), {}
        for step, logs in pending.items():
            _require_finite(step, logs)
        means = jax.tree.map(lambda *values: float(np.mean(values)), *pending.values())
        seconds = max(time.monotonic() - self._since, 1e-9)
        rate, wait = len(pending) * self._batch_size / seconds, self._waited / seconds
        shown = {"loss": means["loss"], "episodes_per_s": rate, "input_wait": f"{wait:.0%}"}
        self._bar.set_postfix(shown, refresh=False)
        if self._book:
            speed = {"episodes_per_second": rate, "input_wait": wait}
            with hosts.between_steps():
                self._book.append(max(pending), means | speed)
        self._since, self._waited = time.monotonic(), 0.0

    def add_scores(self, step: int, scores: dict[str, float]) -> None:
        if self._book:
            self._book.amend(step, {f"val/{name}": value for name, value in scores.items()})
        self._since = time.monotonic()

    def publish(self) -> None:
        if self._book:
            self._book.publish()


def _require_finite(step: int, logs: Logs) -> None:
    broken = [f"{name} is {value}" for name, value in logs.items() if not np.isfinite(value)]
    require(
        not broken,
        f"Training stopped at step {step}, where {' and '.join(broken)}. Nothing was saved from "
        "there on, and earlier checkpoints stand. Start again in another --workdir with a lower "
        "optimizer.learning_rate, or with dtype=float32.",
    )
