"""Calls an object in another process, which may run another Python, over lines of JSON."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple


class Reply(NamedTuple):
    value: Any
    seconds: float  # By the worker's clock, so without the pipe.


class Worker:
    """A process that runs `serve`. Its tracebacks go to our stderr."""

    def __init__(self, name: str, command: list[str], env: dict[str, str], **settings: Any) -> None:
        self.name, pipe = name, subprocess.PIPE
        self._process: Any = subprocess.Popen(
            [*command, json.dumps(settings)], bufsize=0, stdin=pipe, stdout=pipe, env=env
        )

    def __call__(self, method: str, *arguments: Any) -> Reply:
        try:
            self._process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            return Reply(*json.loads(self._process.stdout.readline()))
        except (BrokenPipeError, json.JSONDecodeError):
            status = self._process.wait()
        why = "was killed, perhaps for lack of memory" if status == -9 else f"ended with {status}"
        raise ChildProcessError(f"The worker for {self.name} {why}, in {method}{list(arguments)}.")

    def timer(self, method: str, *arguments: Any) -> Callable[[], float]:
        return lambda: self(method, *arguments).seconds

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:  # Closes the pipes, and waits.
            self._process.kill()


def serve(build: Callable[..., object]) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    served = build(**json.loads(sys.argv[1]))
    for method, arguments in map(json.loads, sys.stdin):
        start = time.perf_counter()
        value = getattr(served, method)(*arguments)
        print(json.dumps([value, time.perf_counter() - start]), file=replies, flush=True)


def peak_resident_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
