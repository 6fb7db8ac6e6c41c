"""Keeps one job going on a slice, through preemptions, reboots and dropped connections."""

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
from launch.commands import say
from launch.slices import GcloudError, Slice, State, call

T = TypeVar("T")
PATIENCE = 40  # Failed polls in a row, before giving up on a slice that should be there.
_COMING = ("STATE_UNSPECIFIED", "CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING")
_LEAVING = ("SUSPENDING", "DELETING")


class PreemptedError(Exception):
    """The service took the slice back."""


@dataclasses.dataclass(frozen=True)
class Job:
    command: Sequence[str]
    archive: Path
    setup: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(shlex.join(self.command).encode()).hexdigest()[:16]

    def steps(self, tpu: Slice) -> list[list[str]]:
        """Returns the commands that install and start it."""
        return [
            tpu.upload(self.archive),
            tpu.unpack(),
            tpu.worker("install", self.setup),
            tpu.worker("start", uuid.uuid4().hex[:8], self.digest, *self.command),
        ]


@dataclasses.dataclass(frozen=True)
class Supervisor:
    tpu: Slice
    create_flags: Sequence[str]
    poll: float

    def acquire(self) -> None:
        """Waits for an active slice. Asks for one where there is none, or only a dead one."""
        state = self.tpu.state()  # No second try here, so that a wrong login shows at once.
        while state.name != "ACTIVE":
            state = self._wait_while(state, _LEAVING)
            if state.name in ("SUSPENDED", "FAILED"):
                call(self.tpu.delete())
            if state.name in ("SUSPENDED", "FAILED", "MISSING"):
                call(self.tpu.create(self.create_flags))
            state = self._wait_while(self._patiently(self.tpu.state), _COMING)
            require(
                state.name != "FAILED", f"The request for {self.tpu.name} failed. {state.error}"
            )
            self._require_wanted(state)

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
            with contextlib.suppress(GcloudError):
                call(self.tpu.worker("follow"))
            jobs = self._jobs()
            if not _running(jobs):
                return _outcome(jobs)
            time.sleep(self.poll)

    def _start(self, job: Job) -> bool:
        say(f"Installing and starting on every worker of {self.tpu.name}.")
        try:
            for step in job.steps(self.tpu):
                call(step)
        except GcloudError as error:
            self._jobs()  # Raises if a preemption was the cause.
            say(f"Error: the run did not start. {error}")
            return False
        return True

    def _jobs(self) -> set[str]:
        def ask() -> set[str]:
            state = self.tpu.state()
            self._require_wanted(state)
            if state.name != "ACTIVE":
                raise PreemptedError
            return self.tpu.jobs()

        return self._patiently(ask)

    def _patiently(self, ask: Callable[[], T]) -> T:
        """A preempted slice stops answering before its state says why."""
        for _ in range(PATIENCE):
            try:
                return ask()
            except GcloudError as error:
                say(f"No answer; trying again. {error}")
                time.sleep(self.poll)
        raise InputError(f"{self.tpu.name} cannot be reached. The same command picks its run up.")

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
    # The others fail when one worker is told to leave or reboots, so these come first.
    if jobs & {"exited 143", "none"}:
        return None
    # The lowest is the cause: a user's error is 1, and JAX aborts the other hosts with 134.
    status = min({int(job.removeprefix("exited ")) for job in jobs} - {0}, default=0)
    say(f"The run failed with status {status}." if status else "The run is complete.")
    return status
