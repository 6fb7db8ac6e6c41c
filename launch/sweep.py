"""Runs a command for each fold and seed. With --methods, it trains, scores and compares them."""

import argparse
import functools
import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax.errors import require
from launch import jobs
from launch.commands import exit_with, flag_value, say, split

FOLDS = (0, 1, 2, 3)
_USAGE = """python -m launch.sweep [OPTIONS] -- COMMAND...
       python -m launch.sweep --methods CONFIG... --out DIR [OPTIONS] [-- --config.KEY=VALUE...]"""


def main(arguments: Sequence[str]) -> int:
    own, rest = split(arguments)
    options = _parser().parse_args(own)
    require(options.jobs > 0, "--jobs must be at least 1.")
    axes = {"fold": options.folds, "seed": options.seeds}
    axes = {key: [*dict.fromkeys(values)] for key, values in axes.items() if values}
    for key in axes:
        require(
            flag_value(rest, f"--config.{key}") is None,
            f"The sweep sets --config.{key}. Choose {key}s with --{key}s, before `--`.",
        )
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    if not options.methods:
        require(not (options.out or options.score_on), "--out and --score-on need --methods.")
        return _repeat(rest, points, options)
    require(options.out, "Give --out, the folder for the runs and their tables.")
    require(not options.parallel, "--parallel is for a command that runs elsewhere. Use --jobs.")
    from launch import study  # It needs the installed library, which the rest does without.

    planned = study.plan(options.methods, options.score_on, points, rest, options.out)
    if options.dry_run:
        print("\n".join(map(shlex.join, study.commands(planned, options.out))))
        return 0
    return study.run(planned, options.out, jobs.shares(options.jobs))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(usage=_USAGE, description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--folds", type=int, nargs="+", choices=FOLDS, default=FOLDS)
    add("--seeds", type=int, nargs="+", metavar="SEED", help="default: the config's own")
    add("--methods", nargs="+", metavar="CONFIG", help="each may be quoted with flags of its own")
    add(
        "--score-on",
        nargs="+",
        default=[],
        metavar="DATA",
        help="also scores each model on these folders or benchmarks, which may have flags too",
    )
    add("--out", type=Path, metavar="DIR", help="for the runs of --methods, and their tables")
    at_once = parser.add_mutually_exclusive_group().add_argument
    at_once("--jobs", type=int, default=1, help="how many at once, each on its share of the cores")
    at_once("--parallel", action="store_true", help="all at once, for commands that run elsewhere")
    add("--dry-run", action="store_true", help="print the commands, and run none")
    return parser


def _repeat(
    command: Sequence[str], points: Sequence[dict[str, int]], options: argparse.Namespace
) -> int:
    require(command, "Give the command after `--`, or give --methods. See --help.")
    workdir = flag_value(command, "--workdir")
    require(
        workdir or not options.seeds,
        "Every seed would write to the default workdir. Give a --workdir with {fold} and {seed}.",
    )
    for key in points[0]:
        require(
            workdir is None or f"{{{key}}}" in workdir,
            f"Every {key} would write to {workdir}. Put {{{key}}} in --workdir.",
        )
    if options.dry_run:
        print("\n".join(shlex.join(_filled(command, point)) for point in points))
        return 0
    among = [jobs.Share()] * len(points) if options.parallel else jobs.shares(options.jobs)
    each = (functools.partial(_run, command, point) for point in points)
    return jobs.run(each, among, past_failures=options.parallel)


def _filled(command: Sequence[str], point: dict[str, int]) -> list[str]:
    words = [*command]
    for key, value in point.items():
        words = [*(w.replace(f"{{{key}}}", str(value)) for w in words), f"--config.{key}={value}"]
    return words


def _run(command: Sequence[str], point: dict[str, int], start: jobs.Start) -> int:
    if status := start(_filled(command, point), None):
        name = ", ".join(f"{key} {value}" for key, value in point.items())
        say(f"{name.capitalize()} ended with status {status}.")
    return status


if __name__ == "__main__":
    exit_with(main)
