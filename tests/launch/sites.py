"""A place to launch from: a small clone, and a PATH that holds no real gcloud or Slurm."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOOLS = [
    *("bash", "dirname", "flock", "git", "gzip", "ls", "mkdir", "realpath", "rm", "setsid"),
    *("sleep", "ssh-add", "ssh-agent", "ssh-keygen", "tail", "tar", "touch", "true"),
]
AWKWARD = [
    "two  spaces",
    "it's",
    '"quoted"',
    "$HOME `id` $(id)",
    "a\nb\n",
    "",
    "*",
    "é\\",
    "--",
    ";",
]
TWO_TASKS = ["--nodes=2", "--gpus-per-node=1", "--ntasks-per-node=1"]
DEADLINE = 900  # Only so that a fault cannot hang the tests.


class Site:
    def __init__(self, folder):
        self.folder, self.clone, self.started = folder, folder / "a clone", []
        self.bin = folder / "bin"
        self.bin.mkdir()
        for tool in TOOLS:
            (self.bin / tool).symlink_to(shutil.which(tool))
        for script in (ROOT / "tests/launch/stand_ins").glob("*.py"):
            command = shlex.join([sys.executable, "-IS", str(script)])
            (self.bin / script.stem).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.bin / script.stem).chmod(0o755)
        self.copy("launch", "uv.lock", "fewshot_jax/__init__.py", "fewshot_jax/errors.py")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.environment = {
            "PATH": str(self.bin),
            "HOME": str(folder),
            "SITE": str(folder),
            "SITE_VENV": sys.prefix,
            "FEWSHOT_CACHE": os.environ["FEWSHOT_CACHE"],
            # With these, no host looks for a cluster, a TPU or a cloud.
            "FEWSHOT_COORDINATOR": f"127.0.0.1:{port}",
            "FEWSHOT_HOSTS": "2",
            "JAX_PLATFORMS": "cpu",
            "TPU_SKIP_MDS_QUERY": "1",
        }
        self.run("git", "init", "--quiet")
        self.run("git", "add", ".")

    def run(self, *command):
        options = {"cwd": self.clone, "env": self.environment, "stdin": subprocess.DEVNULL}
        return subprocess.check_output(command, text=True, **options)

    def copy(self, *names):
        for name in names:
            (self.clone / name).parent.mkdir(parents=True, exist_ok=True)
            if (ROOT / name).is_dir():
                skip = shutil.ignore_patterns("__pycache__", "bundled")
                shutil.copytree(ROOT / name, self.clone / name, ignore=skip, dirs_exist_ok=True)
            else:
                shutil.copy(ROOT / name, self.clone / name)

    def start(self, *command):
        log = self.folder / f"output-{len(self.started)}"
        with log.open("w") as output:
            options = {"cwd": self.clone, "env": self.environment, "start_new_session": True}
            process = subprocess.Popen(command, stdout=output, stderr=output, **options)
        process.log = log
        self.started.append(process)
        return process

    def launcher(self, name, *arguments):
        """Starts it without site-packages, which a launcher must not need."""
        return self.start(sys.executable, "-S", "-m", f"launch.{name}", *arguments)

    def lines(self, name):
        path = self.folder / f"{name}.jsonl"
        complete = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in complete]

    def starts(self):
        """Returns, for each host, the arguments of each of its starts."""
        return [self.lines(f"starts-{host}") for host in range(2)]

    def await_starts(self, count):
        self.until(lambda: all(len(starts) >= count for starts in self.starts()))

    def until(self, condition):
        """Fails as soon as nothing is left that could make it true."""
        deadline = time.monotonic() + DEADLINE
        while True:
            alive = any(process.poll() is None for process in self.started)
            if condition():
                return
            assert alive, self.started[-1].log.read_text()
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def saved(self):
        return all((self.folder / f"saved-{host}").exists() for host in range(2))

    def mounting(self, kind="nfs", source="10.0.0.2:/share"):
        """Returns a folder, and the --setup that mounts it on a worker."""
        folder = self.folder / "mnt"
        folder.mkdir(exist_ok=True)
        return folder, f"--setup=echo {folder} {kind} {source} >~/mounts"

    def mark(self, name):
        (self.folder / name).touch()

    def jobs(self):
        """Returns the process ids of the slices' jobs that have not ended."""
        files = self.folder.glob("slices/*/?/fewshot-jax/.job/pid")
        return [int(file.read_text()) for file in files if not file.with_name("exit").exists()]

    def preempt(self, *states):
        """Gives the jobs notice, and moves the slice through `states`."""
        self.until(lambda: len(self.jobs()) == 2 and self.followed())
        self.set_states(*states)
        for pid in self.jobs():
            os.kill(pid, signal.SIGTERM)

    def followed(self):
        """Whether the launcher is waiting on both workers' logs."""
        return len([*self.folder.glob("slices/pod/?/following")]) == 2

    def set_states(self, *states):
        (self.folder / "states").write_text(json.dumps(states))
        (self.folder / "states").replace(self.folder / "slices/pod/state.json")

    def warn(self):
        """Does what the job's --signal asks of Slurm before the time limit."""
        name = (self.folder / "signal").read_text().partition("@")[0]
        self.signal_tasks(signal.Signals[f"SIG{name}"])

    def signal_tasks(self, number):
        tasks = self.folder / "tasks.json"
        self.until(lambda: tasks.exists() and tasks.read_text())
        for pid in json.loads(tasks.read_text()):
            os.kill(pid, number)

    def close(self):
        self.mark("finish")
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        for pid in self.jobs():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def end(process):
    """Returns its exit status, and all that it printed."""
    return process.wait(DEADLINE), process.log.read_text()
