"""Runs commands on this machine, some at a time, and lets each save when a signal comes."""

import contextlib
import os
import queue
import signal
import subprocess
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple, TypeVar

from fewshot_jax.errors import require

T = TypeVar("T")
Start = Callable[[Sequence[str], Path | None], int]  # Runs a command to its end, into a log or not.
Job = Callable[[Start], int]  # Returns an exit status.

_GPUS = "CUDA_VISIBLE_DEVICES"


class Share(NamedTuple):
    """A job's part of the machine. Where a list is empty, it may use them all."""

    cores: Sequence[int] = ()
    gpus: Sequence[str] = ()


def shares(count: int) -> list[Share]:
    """XLA starts a thread for each core that it may use, so jobs on all cores would fight."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    gpus = [gpu for gpu in os.environ.get(_GPUS, "").split(",") if gpu not in ("", "-1")]
    for name, found in {"cores": len(cores), f"GPUs in {_GPUS}": len(gpus)}.items():
        require(not 0 < found < count, f"--jobs is {count}, but there are {found} {name}.")
    return [Share(_part(cores, i, count), _part(gpus, i, count)) for i in range(count)]


def run(jobs: Iterable[Job], among: Sequence[Share], past_failures: bool) -> int:
    """Waits for all that began, so that a stopped run has saved, and returns the first failure."""
    free = queue.SimpleQueue[Share]()
    for share in among:
        free.put(share)
    processes: list[subprocess.Popen[bytes]] = []
    failures: list[int] = []
    stopped: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        stopped.append(128 + number)
        if number == signal.SIGTERM:  # The terminal has already sent Ctrl-C to them all.
            for process in processes:
                process.terminate()

    def start(share: Share, command: Sequence[str], log: Path | None) -> int:
        if stopped:
            return stopped[0]
        processes.append(process := _spawn(command, share, log))
        if stopped:  # The signal came before the process did.
            process.terminate()
        status = process.wait()
        return status if status >= 0 else 128 - status

    def work(job: Job) -> None:
        share = free.get()
        try:
            if not stopped and (past_failures or not failures):
                failures.extend(filter(None, [job(lambda *asked: start(share, *asked))]))
        finally:
            free.put(share)

    with contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        with ThreadPoolExecutor(len(among)) as pool:
            futures = [pool.submit(work, job) for job in jobs]
            # A signal may reach any thread, and is handled only once this one wakes.
            while wait(futures, timeout=0.1).not_done:
                pass
    for future in futures:
        future.result()
    return [*failures, *stopped, 0][0]


def _part(items: Sequence[T], index: int, count: int) -> Sequence[T]:
    return items[index * len(items) // count : (index + 1) * len(items) // count]


def _spawn(command: Sequence[str], share: Share, log: Path | None) -> "subprocess.Popen[bytes]":
    if share.cores:
        os.sched_setaffinity(0, share.cores)  # Of this thread alone, and the child inherits it.
    environment = {**os.environ, _GPUS: ",".join(share.gpus)} if share.gpus else None
    with log.open("wb") if log else contextlib.nullcontext() as output:
        return subprocess.Popen(command, env=environment, stdout=output, stderr=output)
