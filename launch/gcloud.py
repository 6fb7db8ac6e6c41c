"""Runs gcloud, and tells the failures that may pass from those that will not."""

import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

from fewshot_jax.errors import InputError

WORKER_FAILED = 90  # How a command ends that reached a worker and failed there. ssh never does.
_USAGE = 2
# gcloud ends with status 1 for every other fault of its own, so only its words tell them apart.
# Its advice to log in again is not among these, since it also follows a lost connection.
_PERMANENT = re.compile(
    r"^ERROR: \(gcloud\.compute\.tpus\..*("
    r"PERMISSION_DENIED|INVALID_ARGUMENT|UNAUTHENTICATED|does not have permission"
    r'|"code": (3|7|16)\b'  # The same three, from an operation.
    r"|have an active account|invalid_grant|problem reauthenticating"
    r"|is not currently set|Failed to find attribute"
    r"|not present in the SSH agent|Aborted by user"  # The second, for a broken key.
    r")",
    re.MULTILINE | re.DOTALL,
)
# Elsewhere it is the slice that is not found, as happens for a while after a preemption.
_WRONG_NAME = re.compile(r"^ERROR: \(\S+\.(create|list)\) NOT_FOUND", re.MULTILINE)


class GcloudError(InputError):
    """A gcloud command failed, and may work later."""


class PermanentError(InputError):
    """A gcloud command failed, and would fail again."""


class WorkerError(InputError):
    """gcloud reached the workers, and its command failed on one of them."""


def call(command: Sequence[str]) -> None:
    """Runs gcloud with its output on the terminal."""
    tail = b""
    with subprocess.Popen(
        command, bufsize=0, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as p:
        while p.stderr and (part := p.stderr.read(4096)):
            sys.stderr.buffer.write(part)
            sys.stderr.flush()
            tail = (tail + part)[-20_000:]
    if p.returncode:
        raise _kind(p.returncode, tail.decode(errors="replace"))(_ended(command, p.returncode))


def read(command: Sequence[str]) -> str:
    done = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        message = f"{_ended(command, done.returncode)}\n{done.stderr}".strip()
        raise _kind(done.returncode, done.stderr)(message)
    return done.stdout


def _kind(status: int, errors: str) -> type[InputError]:
    if status == WORKER_FAILED:
        return WorkerError
    permanent = status == _USAGE or _PERMANENT.search(errors) or _WRONG_NAME.search(errors)
    return PermanentError if permanent else GcloudError


def _ended(command: Sequence[str], status: int) -> str:
    if status == WORKER_FAILED:
        return "The command failed on a worker."
    return f"`{shlex.join(command[:5])}` ended with status {status}."
