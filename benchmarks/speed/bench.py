"""Starts the workers for one precision, and keeps what several measures share."""

import argparse
import contextlib
import dataclasses
import functools
import os
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.speed.pipe import Worker
from fewshot_jax.errors import require

# With these glibc keeps what is freed, and PyTorch does not fault each tensor's pages in anew.
FAST_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "100000000000"}
# XLA takes one large block for each call. With this, its pages are fewer and cost less.
OUR_FAST_ALLOCATOR = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class FirstRun(NamedTuple):
    seconds: float  # From the start of the process.
    peak_bytes: int


def first_run(worker: Worker, job: str) -> FirstRun:
    """Takes a worker that has just been started, and ends it."""
    start = time.perf_counter()
    with worker:
        worker("prepare", job)
        worker("run", job)
        return FirstRun(time.perf_counter() - start, worker("peak_bytes").value)


@dataclasses.dataclass
class Bench:
    options: argparse.Namespace
    dtype: str
    folder: Path  # Empty at first.
    machine: dict[str, Any] = dataclasses.field(default_factory=dict)
    first_runs: dict[str, list[FirstRun]] = dataclasses.field(default_factory=dict)
    lasting: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    @property
    def shares_gpu(self) -> bool:
        return bool(self.options.authors) and self.machine.get("platform") == "gpu"

    @property
    def precision(self) -> str:
        """On a GPU, PyTorch's float32 products are exact by default, where JAX's are TF32."""
        return "highest" if self.shares_gpu and self.dtype == "float32" else "default"

    def start(self, name: str, python: str, env: dict[str, str], **settings: Any) -> Worker:
        tuned = FAST_ALLOCATOR | OUR_FAST_ALLOCATOR
        inherited = {k: v for k, v in os.environ.items() if k not in tuned}
        cache = {"FEWSHOT_CACHE": str(self.folder), "JAX_COMPILATION_CACHE_DIR": ""}
        command = [python, "-m", f"{__package__}.{name}"]
        return Worker(name, command, inherited | cache | env, **settings)

    def ours(self, huge_pages: bool = False, **changes: Any) -> Worker:
        # JAX would otherwise take three quarters of the GPU before PyTorch has any.
        env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if self.shares_gpu else {}
        env |= OUR_FAST_ALLOCATOR if huge_pages else {}
        settings = {"config": self.options.config, "batch": self.options.batch} | changes
        return self.start(
            "ours", sys.executable, env, dtype=self.dtype, precision=self.precision, **settings
        )

    def theirs(self, env: dict[str, str]) -> Worker:
        o, device = self.options, "cuda" if self.shares_gpu else "cpu"
        settings = {"checkout": str(o.authors), "device": device, "batch": o.batch}
        return self.start("theirs", o.authors_python, env, dtype=self.dtype, **settings)

    def cold_and_warm(self, job: str) -> list[FirstRun]:
        """Runs `job` in two new processes, the second of which finds it compiled."""
        if job not in self.first_runs:
            self.first_runs[job] = [first_run(self.ours(), job) for _ in range(2)]
        return self.first_runs[job]

    @functools.cached_property
    def sides(self) -> list[Worker]:
        """Our long-lived worker, then theirs if there is one, once their logits agree."""
        sides = [self.lasting.enter_context(self.ours())]
        if not self.options.authors:
            return sides
        env = {} if self.shares_gpu else FAST_ALLOCATOR
        sides.append(self.lasting.enter_context(self.theirs(env)))
        paths = [str(self.folder / f"{side.name}.npy") for side in sides]
        for side, path in zip(sides, paths, strict=True):
            side("prepare", "forward")
            side("save_logits", path)
        ours, theirs = map(np.load, paths)
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        # PyTorch's convolutions on a GPU are TF32.
        limit = 1e-1 if self.dtype == "bfloat16" else 1e-2 if self.shares_gpu else 1e-4
        require(error < limit, f"The logits differ by {error:.1e}, so the models are not the same.")
        print(f"Theirs: {sides[1]('describe').value}. The logits differ by {error:.1e}.\n")
        return sides
