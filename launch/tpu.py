"""Trains on a Cloud TPU slice, and resumes on a new one after each preemption."""

import argparse
import dataclasses
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax.errors import require
from launch import archive, gcloud, keys
from launch.commands import exit_with, flag_value, say, split
from launch.slices import ARCHIVE, Slice
from launch.supervisor import Job, Supervisor

RUNTIMES = {
    "v2": "tpu-ubuntu2204-base",
    "v3": "tpu-ubuntu2204-base",
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
ACTIONS = {
    "create": "request a slice, and wait for it",
    "run": "create if needed, install, run the command after `--`, and follow it to its end",
    "logs": "follow every worker's log",
    "stop": "have the run save and end",
    "delete": "delete the slice and its request",
}


def main(arguments: Sequence[str]) -> int:
    own, command = split(arguments)
    options = _parser().parse_args(own)
    require(
        re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", options.name),
        f"{options.name!r} cannot name a slice. Use lower-case letters, digits and inner hyphens.",
    )
    require(
        bool(command) == (options.action == "run"),
        "`run` needs a command after `--`, and no other action takes one.",
    )
    require(options.dry_run or shutil.which("gcloud"), "gcloud is not on PATH. Install its SDK.")
    tpu = Slice(options.name, options.zone, options.project, options.internal_ip)
    if options.action == "run":
        return _run(tpu, options, command)
    if options.dry_run:
        _show(_single_command(tpu, options))
    elif options.action == "create":
        Supervisor(tpu, _create_flags(options), options.poll).acquire()
        _remind(tpu)
    else:
        if options.action != "delete":
            keys.prepare()
        gcloud.call(_single_command(tpu, options))
    return 0


def _single_command(tpu: Slice, options: argparse.Namespace) -> list[str]:
    if options.action == "create":
        return tpu.create(_create_flags(options))
    commands = {"logs": tpu.worker("follow"), "stop": tpu.worker("stop"), "delete": tpu.delete()}
    return commands[options.action]


def _run(tpu: Slice, options: argparse.Namespace, command: Sequence[str]) -> int:
    workdir = flag_value(command, "--workdir") or ""
    require(
        re.match(r"gs://\w|/", workdir),  # Only the workers know what a path is mounted from.
        "The workdir must outlive the slice. Give the command --workdir=gs://BUCKET/NAME, or the "
        "absolute path of a folder that every worker mounts.",
    )
    supervisor = Supervisor(tpu, _create_flags(options), options.poll)
    job = Job([*command, "--distributed"], workdir, Path(ARCHIVE), options.setup)
    if options.dry_run:
        steps = [tpu.create(supervisor.create_flags), *job.install(tpu), job.start(tpu)]
        for step in [*steps, tpu.worker("follow"), *([tpu.delete()] if options.delete else [])]:
            _show(step)
        return 0
    # Packed once, so that edits to the clone cannot reach a run that is resumed.
    with tempfile.TemporaryDirectory() as folder:
        packed = archive.pack(Path(folder, ARCHIVE), flag_value(command, "--config"))
        keys.prepare()
        try:
            status = supervisor.run(dataclasses.replace(job, archive=packed), options.restarts)
            if options.delete:
                supervisor.delete()
        except BaseException:
            say(f"Leaving {tpu.name} as it is. Any run on it goes on, but nothing restarts it.")
            _remind(tpu)
            raise
    if not options.delete:
        _remind(tpu)
    return status


def _create_flags(options: argparse.Namespace) -> list[str]:
    runtime = options.runtime or RUNTIMES.get(options.type.partition("-")[0])
    require(
        runtime,
        f"No runtime is known for {options.type}. Give --runtime, or a type such as v5litepod-16 "
        f"from one of: {', '.join(RUNTIMES)}.",
    )
    flags = [f"--accelerator-type={options.type}", f"--runtime-version={runtime}"]
    return [*flags, *(["--spot"] if options.spot else []), *options.create_flag]


def _show(command: Sequence[str]) -> None:
    print(shlex.join(command))


def _remind(tpu: Slice) -> None:
    project = [f"--project={tpu.project}"] if tpu.project else []
    delete = shlex.join(["delete", tpu.name, f"--zone={tpu.zone}", *project])
    say(f"A slice is billed until it is deleted: python -m launch.tpu {delete}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m launch.tpu", description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    for name, purpose in ACTIONS.items():
        action = actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        add = action.add_argument
        add("name", help="of the slice")
        add("--zone", required=True)
        add("--project", help="default: gcloud's")
        add(
            "--internal-ip", action="store_true", help="reach the workers from inside their network"
        )
        add("--dry-run", action="store_true", help="print the gcloud commands, and run none")
        if name in ("create", "run"):
            add("--type", required=True, help="such as v5litepod-16")
            add("--spot", action="store_true", help="default: on demand")
            add("--runtime", help="default: the one for --type")
            add("--create-flag", action="append", default=[], help="as --create-flag=--reserved")
            add("--poll", type=_seconds, default=30, help="seconds between looks at the slice")
        if name == "run":
            add("--setup", default="", help="bash for every worker, before each start")
            add("--restarts", type=_count, default=100, help="at most; default: 100")
            add("--delete", action="store_true", help="delete the slice when the run has ended")
    return parser


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return float(text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


if __name__ == "__main__":
    exit_with(main)
