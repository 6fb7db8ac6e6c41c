"""A sweep over methods: which commands it takes, which of them are done, and the tables."""

import functools
import itertools
import os
import re
import shlex
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fewshot_jax.commands import cli
from fewshot_jax.commands.compare.runs import FOLDS
from fewshot_jax.config import flags, resolve
from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import files
from fewshot_jax.runtime.groups import grouped
from launch import jobs
from launch.commands import flag_value, say

_DONE = ".swept"  # In a workdir: a digest of the step's settings and of the reports that it left.
_LOG_LINES = 5  # Shown of a step that failed.
# They describe the data that the models train on.
_UNSET_ELSEWHERE = ("data.root", "data.splits", "data.test_classes", "eval.episode_file")


class Step(NamedTuple):
    """One command, which trains and scores a model or only scores it."""

    method: str  # Its name among --methods.
    workdir: Path
    model: Path | None  # The workdir whose model it scores, if not its own.
    command: list[str]
    settings: Settings


class Choice(NamedTuple):
    """A config or some data, as the user gave it."""

    name: str
    first: str
    flags: list[str]


Chain = list[Step]  # One model's steps, in order.


def plan(
    methods: Sequence[str],
    elsewhere: Sequence[str],
    points: Sequence[dict[str, int]],
    shared: Sequence[str],
    out: Path,
) -> list[Chain]:
    """Reads every step's config, so that a wrong flag is found before anything trains.

    Methods take turns, so that jobs at the same time do not compile the same programs.
    """
    require("://" not in str(out) and not str(out).startswith("gs:"), "--out must be a local path.")
    chosen, targets = _choices(methods, "--methods"), _choices(elsewhere, "--score-on")
    for flag in {key for point in points for key in point}:
        given = (flag_value(choice.flags, f"--config.{flag}") for choice in chosen)
        require(not any(given), f"The sweep sets --config.{flag}. Use --{flag}s.")
    chains = [_chain(m, targets, point, shared, out) for point in points for m in chosen]
    _warn_of_other_episodes(chosen, chains)
    # A method without training is the same for every seed, and some data for every fold.
    firsts = {_identity(step): step for step in reversed([*itertools.chain(*chains)])}
    kept = ([step for step in chain if firsts[_identity(step)] is step] for chain in chains)
    return [*filter(None, kept)]


def commands(chains: Sequence[Chain], out: Path) -> list[list[str]]:
    steps = itertools.chain(*chains)
    return [*(step.command for step in steps), ["fewshot", *_comparison(chains, out)]]


def run(chains: Sequence[Chain], out: Path, among: Sequence[jobs.Share]) -> int:
    each = (functools.partial(_run_chain, chain, out) for chain in chains)
    if status := jobs.run(each, among, past_failures=True):
        say("The sweep is not complete. The same command goes on from here.")
        return status
    cli.main(_comparison(chains, out))
    return 0


def _choices(texts: Sequence[str], option: str) -> list[Choice]:
    choices = [_choice(text, option) for text in texts]
    names = [choice.name.casefold() for choice in choices]
    twice = {name for name in names if names.count(name) > 1}
    require(not twice, f"Two of {option} would be called {', '.join(twice)}. Rename one.")
    return choices


def _choice(text: str, option: str) -> Choice:
    """What precedes the first flag is taken as it is, so that a path may hold spaces."""
    first, *own = re.split(r"\s+(?=--config\.)", text.strip(), maxsplit=1)
    try:
        words = shlex.split("".join(own))
    except ValueError as error:
        raise InputError(f"{option} has {text!r}: {error}.") from None
    require(first, f"{option} has an empty entry.")
    stem = Path(os.path.abspath(first)).name.removesuffix(".py")  # noqa: PTH100  Links keep names.
    # The tables name the workdirs and get published, so a path gives only its last part.
    values = (re.sub(r"(^|=)(/|~|gs://)(.*/)?(?=.)", r"\1", word) for word in words)
    parts = [stem, *(value.removeprefix("--config.") for value in values)]
    name = re.sub(r"[^\w.=-]+", "_", "-".join(parts)).strip("_.")
    short = name if len(name) <= 60 else f"{name[:50]}-{files.digest(parts)[:8]}"
    return Choice(short, first, words)


def _chain(
    method: Choice,
    targets: Sequence[Choice],
    point: dict[str, int],
    shared: Sequence[str],
    out: Path,
) -> Chain:
    given = [*shared, *method.flags]
    trains, settings = _load(method.first)[0].train.steps != 0, _settings(method, given)
    matches = "eval.alphas" in settings.keys  # Asking the method would import JAX.
    varies = {"seed": trains, "fold": not matches and FOLDS.get(settings.data.name) != 1}
    point = {key: value for key, value in point.items() if varies[key]}
    name = "-".join([method.name, *(f"{key}{value}" for key, value in point.items())])
    given += [f"--config.{key}={value}" for key, value in point.items()]
    own = _step(method, given, out / "runs" / name, None, score_only=not trains)
    model = own.workdir if trains else None
    return [own] + [
        _step(method, [*given, *_data(t)], out / f"on-{t.name}" / name, model, True)
        for t in targets
    ]


def _data(target: Choice) -> list[str]:
    """All of a folder is scored, on the episodes that it lists if it does."""
    values: dict[str, Any] = dict.fromkeys(_UNSET_ELSEWHERE)
    folder = files.user_path(target.first)
    if folder.is_dir():
        listed = folder / "episodes.txt"
        values |= {"data.name": "custom", "data.root": folder, "data.split": "all"}
        if listed.exists():
            values |= {"eval.episode_file": listed, "eval.queries": 1}
    else:
        # These import the data stack.
        from fewshot_jax.data.benchmarks import BENCHMARKS, CROSS_DOMAIN
        from fewshot_jax.matching.task import BENCHMARKS as MATCHING

        names = [*BENCHMARKS, *CROSS_DOMAIN, *MATCHING]
        require(
            target.first in names,
            f"--score-on has {target.first}, which is no folder, nor one of {', '.join(names)}.",
        )
        values["data.name"] = target.first
        if FOLDS.get(target.first) == 1:
            values["fold"] = 0
    return [*(f"--config.{key}={value}" for key, value in values.items()), *target.flags]


def _load(text: str) -> tuple[Any, str]:
    """`METHOD:CONFIG` picks a method, in a config that serves several."""
    method, name = text.split(":", 1) if re.match(r"\w+:", text) else (None, text)
    config = flags.load_config(name, method)
    require(
        method in (None, config.method), f"{name} is a config of {config.method}, not {method}."
    )
    return config, name


def _settings(method: Choice, given: Sequence[str]) -> Settings:
    config, _ = _load(method.first)
    try:
        config.update_from_flattened_dict(flags.parse_overrides(config, given))
        return resolve(config)
    except InputError as error:
        raise InputError(f"For {method.first}: {error}") from None


def _step(
    method: Choice, given: Sequence[str], workdir: Path, model: Path | None, score_only: bool
) -> Step:
    settings, (_, name) = _settings(method, given), _load(method.first)
    main = f'from fewshot_jax.command import main; main("{settings.method}")'
    mode = ["--mode=eval"] * score_only + [f"--model={model}"] * bool(model)
    command = [sys.executable, "-c", main, f"--config={name}", f"--workdir={workdir}", *mode]
    return Step(method.name, workdir, model, [*command, *given], settings)


def _identity(step: Step) -> str:
    model = step.model and step.model.name
    return files.digest([step.method, model, sorted(step.settings.select().items())])


def _warn_of_other_episodes(methods: Sequence[Choice], chains: Sequence[Chain]) -> None:
    """Each config follows its own paper, which would be found out only after all the training."""
    scoring = [chain[0].settings.select(Role.SCORING) for chain in chains[: len(methods)]]
    shared = [key for key in scoring[0] if all(key in keys for keys in scoring)]
    differing = [key for key in shared if any(keys[key] != scoring[0][key] for keys in scoring)]
    if differing := [key for key in differing if key != "eval.validation_episodes"]:
        say(
            f"Warning: the methods differ in {', '.join(differing)}, so their scores may not be "
            "comparable. To score them alike, set these keys after `--`."
        )


def _comparison(chains: Sequence[Chain], out: Path) -> list[str]:
    places = grouped((step.workdir.parent, str(step.workdir)) for step in itertools.chain(*chains))
    workdirs = itertools.chain(*places.values())
    return ["compare", f"--out={out}", "--", *workdirs]


def _run_chain(chain: Chain, out: Path, start: jobs.Start) -> int:
    for step in chain:
        name, done = step.workdir.relative_to(out), step.workdir / _DONE
        if done.exists() and done.read_bytes() == _state(step):
            say(f"{name} is done already.")
            continue
        log, began = out / "logs" / f"{name}.log", time.monotonic()
        log.parent.mkdir(parents=True, exist_ok=True)
        say(f"{name} starts, and logs to {log}")
        if status := start(step.command, log):
            lines = log.read_text(errors="replace").splitlines() if log.exists() else []
            say("\n  ".join([f"{name} ended with status {status}.", *lines[-_LOG_LINES:]]))
            return status
        files.write(done, _state(step))
        say(f"{name} took {time.monotonic() - began:.0f} s.")
    return 0


def _state(step: Step) -> bytes:
    """Changes with a setting, a list of episodes, the model, or a later evaluation by hand."""
    listed = step.settings.eval.episode_file
    paths = [workdir / "report.json" for workdir in (step.workdir, step.model) if workdir]
    contents = map(files.content_digest, [*paths, *map(files.user_path, filter(None, [listed]))])
    return files.digest([_identity(step), *contents]).encode()
