"""A Cloud TPU slice, as gcloud sees it: one queued resource, and a node of the same name."""

import dataclasses
import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from launch import gcloud

FOLDER = "fewshot-jax"  # In each worker's home.
ARCHIVE = f"{FOLDER}.tar.gz"
_SSH_OPTIONS = (
    "-oBatchMode=yes",  # Fail rather than ask.
    # Without these two, ssh waits a long time for a worker that was preempted.
    "-oConnectTimeout=10",
    "-oServerAliveInterval=15",
)


class State(NamedTuple):
    name: str  # One of the API's, or MISSING.
    by_user: bool = False
    error: str = ""
    code: int = 0  # The error's, as google.rpc.Code numbers it.


@dataclasses.dataclass(frozen=True)
class Slice:
    """Builds gcloud's command lines, for `gcloud.call` to run or a dry run to print."""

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
        listed = gcloud.read(self._gcloud("queued-resources", "list", "--format=json"))
        for resource in json.loads(listed):
            if resource["name"].rpartition("/")[2] == self.name:
                state = resource["state"]
                error = state.get("failedData", {}).get("error", {})
                by_user = state.get("stateInitiator") == "USER"
                message, code = error.get("message", ""), error.get("code", 0)
                return State(state["state"], by_user, message, code)
        return State("MISSING")

    def answers(self, question: str, *arguments: str) -> set[str]:
        """Returns the workers' distinct answers to a question of worker.sh. All must answer."""
        try:
            lines = gcloud.read(self.worker(question, *arguments)).splitlines()
        except gcloud.WorkerError as error:  # As one may while it shuts down.
            raise gcloud.GcloudError(str(error)) from None
        return {line.removeprefix("job: ") for line in lines if line.startswith("job: ")}

    def _shell(self, script: str) -> list[str]:
        command = f"--command={script} || exit {gcloud.WORKER_FAILED}"
        return self._to_workers("ssh", self.name, command)

    def _to_workers(self, tool: str, *arguments: str) -> list[str]:
        flags = [f"--{tool}-flag={option}" for option in _SSH_OPTIONS]
        flags += ["--internal-ip"] if self.internal_ip else []
        return self._gcloud("tpu-vm", tool, *arguments, "--worker=all", *flags)

    def _gcloud(self, *arguments: str) -> list[str]:
        project = [f"--project={self.project}"] if self.project else []
        return ["gcloud", "compute", "tpus", *arguments, f"--zone={self.zone}", *project, "--quiet"]
