"""Keeps one job going on a slice, through preemptions, reboots and failed calls of gcloud."""

import contextlib
import dataclasses
import hashlib
import shlex
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from fewshot_jax.errors import InputError, require
from launch import gcloud
from launch.commands import say
from launch.gcloud import GcloudError, PermanentError, WorkerError
from launch.slices import Slice, State

T = TypeVar("T")
PATIENCE = 40  # Failures in a row of one call, before giving up.
_COMING = ("STATE_UNSPECIFIED", "CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING")
_LEAVING = ("SUSPENDING", "DELETING")
_DEAD = ("SUSPENDED", "FAILED")
# DEADLINE_EXCEEDED, RESOURCE_EXHAUSTED, ABORTED, INTERNAL and UNAVAILABLE.
_PASSING_CODES = (4, 8, 10, 13, 14)


class PreemptedError(Exception):
    """The service took the slice back."""


@dataclasses.dataclass(frozen=True)
class Job:
    command: Sequence[str]
    workdir: str
    archive: Path
    setup: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(shlex.join(self.command).encode()).hexdigest()[:16]

    @property
    def in_bucket(self) -> bool:
        return self.workdir.startswith("gs://")

    def install(self, tpu: Slice) -> list[list[str]]:
        return [tpu.upload(self.archive), tpu.unpack(), tpu.worker("install", self.setup)]

    def start(self, tpu: Slice) -> list[str]:
        return tpu.worker("start", uuid.uuid4().hex[:8], self.digest, *self.command)


@dataclasses.dataclass(frozen=True)
class Supervisor:
    tpu: Slice
    create_flags: Sequence[str]
    poll: float

    def acquire(self) -> None:
        """Waits for an active slice. Asks for one where there is none, or only a dead one."""
        while self._patiently(self._request).name != "ACTIVE":
            pass  # It was preempted as it came.

    def delete(self) -> None:
        def once() -> None:
            if self._wait_while(self.tpu.state(), _LEAVING).name != "MISSING":
                gcloud.call(self.tpu.delete())

        self._patiently(once)

    def run(self, job: Job, restarts: int) -> int:
        """Returns the job's exit status, once it has ended for good."""
        for attempt in range(restarts + 1):
            if attempt:
                say(f"The run was interrupted. Restart {attempt} of at most {restarts}.")
            self.acquire()
            with contextlib.suppress(PreemptedError):
                if (status := self._attempt(job)) is not None:
                    return status
        say(f"Gave up after {restarts} restarts. The same command resumes the run.")
        return 143

    def _request(self) -> State:
        """Looks before it acts, since a call that failed may still have taken effect."""
        state = self._wait_while(self.tpu.state(), _LEAVING)
        if state.name in _DEAD:
            gcloud.call(self.tpu.delete())
        if state.name in (*_DEAD, "MISSING"):
            gcloud.call(self.tpu.create(self.create_flags))
            state = self._patiently(self.tpu.state)
        state = self._wait_while(state, _COMING)
        if state.name == "FAILED":
            kind = GcloudError if state.code in _PASSING_CODES else PermanentError
            raise kind(f"The request for {self.tpu.name} failed. {state.error}")
        self._require_wanted(state)
        return state

    def _attempt(self, job: Job) -> int | None:
        """Returns None where the job should start again."""
        running = _running(self._jobs())
        require(
            running <= {job.digest},
            f"{self.tpu.name} is running another command. Stop that, or name another slice.",
        )
        if running:
            say("This command is already running. Following it.")
        elif not self._start(job):
            return 1
        while True:
            # Its status says nothing of the job: gcloud's own failures look the same.
            with contextlib.suppress(GcloudError, WorkerError):
                gcloud.call(self.tpu.worker("follow"))
            jobs = self._jobs()
            if not _running(jobs):
                return _outcome(jobs)
            time.sleep(self.poll)

    def _start(self, job: Job) -> bool:
        say(f"Installing and starting on every worker of {self.tpu.name}.")
        try:
            for step in job.install(self.tpu):
                self._on_workers(gcloud.call, step)
            if not self._workdir_lasts(job):
                return False
            self._on_workers(gcloud.call, job.start(self.tpu))
        except WorkerError as error:
            self._jobs()  # Raises if a preemption was the cause.
            say(f"Error: the run did not start. {error}")
            return False
        return True

    def _workdir_lasts(self, job: Job) -> bool:
        """Asks at every start, after the setup: a new slice has none of the old one's mounts."""
        if job.in_bucket:
            return True
        places = self._on_workers(self.tpu.answers, "storage", job.workdir)
        if places == {"mounted"}:
            return True
        fault = (
            f"{job.workdir} is on a worker's own disk or in its memory, and would be lost with the "
            "slice. Use --workdir=gs://BUCKET/NAME, or mount a file server there with --setup."
        )
        # An error leaves the slice as it is, even with --delete.
        require("local files" not in places, f"{fault} First copy away what is already in it.")
        say(f"Error: the run did not start. {fault}")
        return False

    def _jobs(self) -> set[str]:
        return self._on_workers(self.tpu.answers, "status")

    def _on_workers(self, function: Callable[..., T], *arguments: object) -> T:
        """A preempted slice stops answering before its state says why, so each try looks again."""

        def once() -> T:
            state = self.tpu.state()
            self._require_wanted(state)
            if state.name != "ACTIVE":
                raise PreemptedError
            return function(*arguments)

        return self._patiently(once)

    def _patiently(self, once: Callable[[], T]) -> T:
        for _ in range(PATIENCE):
            try:
                return once()
            except GcloudError as error:
                say(f"{error}\nTrying again in {self.poll:g} seconds.")
                time.sleep(self.poll)
        raise InputError(
            f"Gave up on {self.tpu.name} after {PATIENCE} failures in a row. The same command "
            "picks its run up."
        )

    def _wait_while(self, state: State, names: Sequence[str]) -> State:
        shown = None
        while state.name in names:
            if state.name != shown:
                say(f"{self.tpu.name} is {state.name}.")
            shown = state.name
            time.sleep(self.poll)
            state = self._patiently(self.tpu.state)
        return state

    def _require_wanted(self, state: State) -> None:
        suspended = state.by_user and state.name in ("SUSPENDING", "SUSPENDED")
        require(
            not suspended and state.name not in ("DELETING", "MISSING"),
            f"{self.tpu.name} was deleted, so it is not requested again.",
        )


def _running(jobs: set[str]) -> set[str]:
    return {job.removeprefix("running ") for job in jobs if job.startswith("running ")}


def _outcome(jobs: set[str]) -> int | None:
    if "stopped" in jobs:
        say("The run was stopped. The same command resumes it.")
        return 130
    # The others may fail when one worker is told to leave or reboots, so these come first.
    if jobs & {"exited 143", "none"}:
        return None
    # The lowest is the cause: a user's error is 1, and JAX aborts the other hosts with 134.
    status = min({int(job.removeprefix("exited ")) for job in jobs} - {0}, default=0)
    say(f"The run failed with status {status}." if status else "The run is complete.")
    return status
