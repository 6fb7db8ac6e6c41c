"""The command that each method's `main` module runs."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax import backbones, experiment
from fewshot_jax.config import flags, flatten, read
from fewshot_jax.config.keys import Role
from fewshot_jax.errors import require
from fewshot_jax.evaluation import report
from fewshot_jax.models import model_folder
from fewshot_jax.runtime import devices, hosts, terminal
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, log_level, plain_errors


def main(method: str, arguments: Sequence[str] | None = None, also: Sequence[str] = ()) -> None:
    """Trains or scores `method`, or one of `also`, as the command line's flags say."""
    if arguments is None:  # The process is this command's own.
        terminal.ignore_late_arrays()
    with plain_errors(), contextlib.ExitStack() as stack:
        options, rest = _parser(method).parse_known_args(arguments)
        if options.distributed:
            stack.enter_context(hosts.joined())
        if not hosts.is_first():
            stack.enter_context(log_level("fewshot_jax", logging.ERROR))
        config = flags.load_config(options.config, method)
        require(
            config.method in (method, *also),
            f"{options.config} is a config of {config.method}, and this command runs {method}. "
            f"Use {config.method}'s own main module.",
        )
        overrides = flags.parse_overrides(config, rest)
        config.update_from_flattened_dict(_default_weights(config, overrides) | overrides)
        name = f"{Path(options.config).stem}-fold{config.fold}-{config.shots}shot"
        workdir = options.workdir or Path("runs", name)

        devices.keep_compiled_programs()
        if options.mode == "train" and not options.model:
            results = experiment.train_and_evaluate(config, workdir)
        else:
            hint = "A default workdir is named after `shots`: to score with more, set eval.shots."
            folder = model_folder.find(options.model or workdir, "" if options.model else hint)
            _adopt_architecture(config, folder, overrides)
            run = experiment.evaluate if options.mode == "eval" else experiment.train_and_evaluate
            results = run(config, workdir, folder)
        if hosts.is_first():
            report.show(workdir, results, experiment.task_of(read(config)).display(results))


def _parser(method: str) -> Parser:
    parser = Parser(
        description=f"Trains and scores {method}.",
        epilog="--config.KEY=VALUE sets any key of the config: see docs/configuration.md.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, help="a file, or the name of a shipped config")
    parser.add_argument("--workdir", type=local_or_bucket, help="default: runs/CONFIG-foldF-Kshot")
    parser.add_argument("--mode", choices=("train", "eval"), default="train")
    parser.add_argument(
        "--model", type=local_or_bucket, help="a model to fine-tune or to score; or bundled"
    )
    parser.add_argument(
        "--distributed", action="store_true", help="run as one of several hosts: docs/hosts.md"
    )
    return parser


def _default_weights(config: ConfigDict, overrides: dict[str, Any]) -> dict[str, str]:
    """The config's weights would not fit a backbone that a flag puts in place of its own."""
    name = overrides.get("backbone.name", config.backbone.name)
    kept = name == config.backbone.name or config.backbone.weights == "random"
    return {} if kept else {"backbone.weights": backbones.find(name).weights}


def _adopt_architecture(config: ConfigDict, folder: Location, overrides: dict[str, Any]) -> None:
    """A model brings its own architecture, and its input size unless a flag gives another."""
    saved = model_folder.read_card(folder).settings
    require(
        saved.method == config.method,
        f"{folder} is a model of {saved.method}. Use that method's main and config.",
    )
    adopted = saved.select(Role.ARCHITECTURE | Role.ADJUSTABLE)
    adopted["backbone.weights"] = saved.backbone.weights
    unknown = sorted(adopted.keys() - flatten(config).keys())
    require(not unknown, f"{folder} has the unknown keys {', '.join(unknown)}. Upgrade its method.")
    config.update_from_flattened_dict(adopted | overrides)
