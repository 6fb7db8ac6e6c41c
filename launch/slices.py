"""A Cloud TPU slice, as gcloud sees it: one queued resource, and a node of the same name."""

import dataclasses
import json
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.errors import InputError

FOLDER = "fewshot-jax"  # In each worker's home.
ARCHIVE = f"{FOLDER}.tar.gz"
# Without these, ssh waits a long time for a worker that was preempted.
_TIMEOUTS = ("-oConnectTimeout=10", "-oServerAliveInterval=15")


class GcloudError(InputError):
    """A gcloud command failed: here, in the cloud, or on a worker."""


class State(NamedTuple):
    name: str  # One of the API's, or MISSING.
    by_user: bool = False
    error: str = ""


@dataclasses.dataclass(frozen=True)
class Slice:
    """Builds gcloud's command lines, for `call` to run or a dry run to print."""

    name: str
    zone: str
    project: str | None = None
    internal_ip: bool = False

    def create(self, flags: Sequence[str]) -> list[str]:
        return self._gcloud(
            "queued-resources", "create", self.name, f"--node-id={self.name}", *flags
        )

    def delete(self) -> list[str]:
        return self._gcloud("queued-resources", "delete", self.name, "--force")

    def upload(self, archive: Path) -> list[str]:
        return self._to_workers("scp", str(archive), f"{self.name}:{ARCHIVE}")

    def unpack(self) -> list[str]:
        return self._shell(f"mkdir -p {FOLDER} && tar -xzf {ARCHIVE} -C {FOLDER}")

    def worker(self, *arguments: str) -> list[str]:
        """Runs worker.sh, which a new slice does not have yet."""
        script = f"{FOLDER}/launch/worker.sh"
        run = shlex.join(["bash", script, *arguments])
        return self._shell(f"if test -e {script}; then {run}; else echo job: none; fi")

    def state(self) -> State:
        # Unlike `describe`, `list` tells a missing slice from a failed request.
        listed = read(self._gcloud("queued-resources", "list", "--format=json"))
        for resource in json.loads(listed):
            if resource["name"].rpartition("/")[2] == self.name:
                state = resource["state"]
                error = state.get("failedData", {}).get("error", {}).get("message", "")
                return State(state["state"], state.get("stateInitiator") == "USER", error)
        return State("MISSING")

    def jobs(self) -> set[str]:
        """Returns the workers' distinct answers to `worker.sh status`. All must answer."""
        lines = read(self.worker("status")).splitlines()
        return {line.removeprefix("job: ") for line in lines if line.startswith("job: ")}

    def _shell(self, script: str) -> list[str]:
        return self._to_workers("ssh", self.name, f"--command={script}")

    def _to_workers(self, tool: str, *arguments: str) -> list[str]:
        flags = [f"--{tool}-flag={option}" for option in _TIMEOUTS]
        flags += ["--internal-ip"] if self.internal_ip else []
        return self._gcloud("tpu-vm", tool, *arguments, "--worker=all", *flags)

    def _gcloud(self, *arguments: str) -> list[str]:
        project = [f"--project={self.project}"] if self.project else []
        return ["gcloud", "compute", "tpus", *arguments, f"--zone={self.zone}", *project, "--quiet"]


def call(command: Sequence[str]) -> None:
    """Runs gcloud with its output on the terminal."""
    _run(command, capture=False)


def read(command: Sequence[str]) -> str:
    return _run(command, capture=True)


def _run(command: Sequence[str], capture: bool) -> str:
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=capture, text=True, errors="replace"
    )
    if result.returncode:
        failure = f"`{shlex.join(command[:5])}` ended with status {result.returncode}."
        raise GcloudError(f"{failure}\n{result.stderr or ''}".strip())
    return result.stdout
