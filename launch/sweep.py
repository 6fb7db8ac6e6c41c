"""Runs a command once for each fold, with --config.fold added and {fold} filled in."""

import argparse
import shlex
import signal
import subprocess
from collections.abc import Sequence

from fewshot_jax.errors import require
from launch.commands import exit_with, flag_value, say, split

FOLDS = (0, 1, 2, 3)


def main(arguments: Sequence[str]) -> int:
    own, command = split(arguments)
    options = _parser().parse_args(own)
    require(command, "Give the command after `--`. See --help.")
    require(
        flag_value(command, "--config.fold") is None,
        "The sweep sets --config.fold. Choose folds with --folds, before `--`.",
    )
    workdir = flag_value(command, "--workdir")
    require(
        workdir is None or "{fold}" in workdir,
        f"Every fold would write to {workdir}. Put {{fold}} in --workdir.",
    )
    commands = {fold: _for_fold(command, fold) for fold in options.folds}
    if options.dry_run:
        print("\n".join(map(shlex.join, commands.values())))
        return 0
    groups = [commands] if options.parallel else [{f: c} for f, c in commands.items()]
    for group in groups:
        if status := _run_together(group):
            return status
    return 0


def _parser() -> argparse.ArgumentParser:
    usage = "python -m launch.sweep [OPTIONS] -- COMMAND..."
    parser = argparse.ArgumentParser(usage=usage, description=__doc__, allow_abbrev=False)
    parser.add_argument("--folds", type=int, nargs="+", choices=FOLDS, default=FOLDS)
    parser.add_argument("--parallel", action="store_true", help="all at once, not one by one")
    parser.add_argument("--dry-run", action="store_true", help="print the commands, and run none")
    return parser


def _for_fold(command: Sequence[str], fold: int) -> list[str]:
    return [*(word.replace("{fold}", str(fold)) for word in command), f"--config.fold={fold}"]


def _run_together(commands: dict[int, list[str]]) -> int:
    """Waits for all of them, so that a stopped run has saved, and returns the first failure."""
    processes = {fold: subprocess.Popen(command) for fold, command in commands.items()}
    stopped = []

    def on_signal(number: int, frame: object) -> None:
        stopped.append(128 + number)
        if number == signal.SIGTERM:  # The terminal has already sent Ctrl-C to them all.
            for process in processes.values():
                process.terminate()

    before = {
        number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)
    }
    failures = []
    for fold, process in processes.items():
        if status := process.wait():
            failures.append(status if status > 0 else 128 - status)
            say(f"Fold {fold} ended with status {failures[-1]}.")
    for number, handler in before.items():
        signal.signal(number, handler)
    return [*failures, *stopped, 0][0]


if __name__ == "__main__":
    exit_with(main)
