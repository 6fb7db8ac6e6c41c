"""The command that each method's `main` module runs."""

import contextlib
import gc
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import flags
from fewshot_jax.data import roots
from fewshot_jax.errors import InputError, require
from fewshot_jax.models import locating
from fewshot_jax.runtime import terminal
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, log_level, plain_errors

_SHARED = ("adaptive",)  # Methods of no paper, which have no main module of their own.


def main(method: str, arguments: Sequence[str] | None = None, also: Sequence[str] = ()) -> None:
    """Trains or scores `method`, or one of `also`, as the command line's flags say."""
    if arguments is None:  # The process is this command's own.
        terminal.ignore_late_arrays()
        gc.set_threshold(20_000)  # Imports and traces make many objects, and little garbage.
    with plain_errors(), contextlib.ExitStack() as stack:
        options, rest = _parser(method).parse_known_args(arguments)
        if options.distributed:  # Joins first, since the others would wait for a host that fails.
            from fewshot_jax.runtime import hosts

            stack.enter_context(hosts.joined())
            if not hosts.is_first():
                stack.enter_context(log_level("fewshot_jax", logging.ERROR))
        config = flags.load_config(options.config, method)
        trains = config.train.steps != 0  # Asking the method would import JAX.
        has_model = bool(options.model or (options.mode == "eval" and trains))
        require(
            config.method in (method, *also, *_SHARED) or has_model or not trains,
            f"{options.config} is a config of {config.method}, and this command runs {method}. "
            f"Use {config.method}'s own main module.",
        )
        # Which other keys there are depends on the model's method.
        overrides = flags.parse_overrides(config, rest, shared_only=has_model)
        backbone = config.backbone.name
        config.update_from_flattened_dict(overrides)
        if config.data.root and config.data.name != "scenes":  # Scenes are drawn, not read.
            roots.given(config.data.root)
        name = f"{Path(options.config).stem}-fold{config.fold}-{config.shots}shot"
        workdir, folder = options.workdir or Path("runs", name), None
        if has_model:
            hint = "A default workdir is named after `shots`: to score with more, set eval.shots."
            folder = locating.find(options.model or workdir, "" if options.model else hint)
            config, overrides = _for_model(folder, config, rest, options.mode == "train")

        from fewshot_jax.command import work

        work.follow_backbone(config, backbone, overrides)
        work.run(options.mode, config, overrides, workdir, folder)


def _for_model(
    folder: Location, config: ConfigDict, arguments: Sequence[str], training: bool
) -> tuple[ConfigDict, dict[str, Any]]:
    """Returns a config of the model's method, and all the keys that the flags set in it."""
    method, note = locating.method(folder), ""
    if method != config.method:
        from fewshot_jax.command import adopting

        config = adopting.with_method_of(folder, config, training)
        note = f" {folder} is a model of {method}, and brings that method's keys."
    try:
        return config, flags.parse_overrides(config, arguments)
    except InputError as error:
        raise InputError(f"{error}{note}") from None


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
        "--model",
        type=local_or_bucket,
        help="a model to fine-tune or to score; or bundled, or large",
    )
    parser.add_argument(
        "--distributed", action="store_true", help="run as one of several hosts: docs/hosts.md"
    )
    return parser
