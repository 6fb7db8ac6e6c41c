"""Real runs of the tiny models, as one process or as hosts on loopback whose ids disagree."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from tests import tiny
from tests.fewshot_jax.matching import folders

# Both augmentations are on, as is VAT's dropout; TAFT has none. Seven episodes never divide.
_COMMON = [
    "--config.data.photometric=true",
    "--config.data.geometric=true",
    "--config.data.threads=2",
    "--config.train.steps=5",
    "--config.eval.episodes=7",
]
FLAGS = {
    # On four devices, two episodes on each, in two passes.
    "vat": [
        *("--config=demo", *tiny.VAT, *_COMMON, "--config.model.decoder.dropout=0.5"),
        *("--config.train.batch_size=8", "--config.train.micro_batch=1"),
        "--config.model.foreground_weight=3",  # Or it would call everything background.
    ],
    "vat_matching": ["--config=pf_willow_small", *folders.TINY, "--config.data.photometric=true"],
    # One episode of five pictures, padded to eight. Adam would magnify rounding errors.
    "taft": [
        *("--config=taft_demo", *tiny.TAFT, *_COMMON),
        *("--config.optimizer.name=sgd", "--config.optimizer.learning_rate=1e-4"),
    ],
}
_POD = str(Path(__file__).with_name("pod.py"))
_PATIENCE = 900  # Seconds. It only keeps a hang from lasting for ever.


class Run:
    """Starts every host of a method, or of any module.

    `each` adds flags for single hosts, and `prefix` wraps the command.
    """

    def __init__(self, method, workdir, *flags, hosts=1, devices=1, each=None, prefix=(), env=None):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.workdir, self.processes, self._logs = workdir, [], []
        module = f"{method.removesuffix('_matching')}_jax.main" if method in FLAGS else method
        for host in range(hosts):
            environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
            command = [*prefix, sys.executable, _POD if hosts > 1 else "-m", module]
            command += [*FLAGS.get(method, ()), *flags]
            command += [f"--workdir={workdir}", *(each or {}).get(host, ())]
            if hosts > 1:
                command.append("--distributed")
                environment |= {
                    "FEWSHOT_COORDINATOR": address,
                    "FEWSHOT_HOSTS": str(hosts),
                    "FEWSHOT_HOST": str(host),
                }
            environment |= (env or {}).get(host, {})
            log = tempfile.TemporaryFile("w+")  # noqa: SIM115  `finish` closes it.
            self._logs.append(log)
            self.processes.append(
                subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            )

    def wait_until(self, condition):
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if self.processes[0].poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"It never happened:\n{self._read()}")
            time.sleep(0.002)

    def kill(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def finish(self, status=0):
        """Returns what each host printed."""
        try:
            statuses = [process.wait(_PATIENCE) for process in self.processes]
        finally:
            self.kill()
        outputs = self._read()
        assert statuses == [status] * len(statuses), "\n".join(outputs)
        assert not any("Traceback" in output for output in outputs), "\n".join(outputs)
        return outputs

    def _read(self):
        outputs = []
        for log in self._logs:
            with log:
                log.seek(0)
                outputs.append(log.read())
        return outputs


def with_own(namespace):
    """Returns the prefix that gives a command its own `net` or `mount` table."""
    prefix = ["unshare", "--map-root-user", f"--{namespace}"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip(f"This machine does not allow {' '.join(prefix)}")
    return prefix


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def steps_logged(workdir):
    path = workdir / "metrics.jsonl"
    return path.read_text().count("\n") if path.exists() else 0


def checkpoints(workdir):
    names = (path.name for path in workdir.glob("checkpoints/*"))
    return sorted(int(name) for name in names if name.isdecimal())


def report(workdir):
    return json.loads((workdir / "report.json").read_text())
