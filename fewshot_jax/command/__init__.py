"""The command that each method's `main` module runs."""

import contextlib
import gc
import logging
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax.config import flags
from fewshot_jax.data import roots
from fewshot_jax.errors import require
from fewshot_jax.models import locating
from fewshot_jax.runtime import terminal
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, log_level, plain_errors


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
        require(
            config.method in (method, *also) or not trains,
            f"{options.config} is a config of {config.method}, and this command runs {method}. "
            f"Use {config.method}'s own main module.",
        )
        overrides = flags.parse_overrides(config, rest)
        backbone = config.backbone.name
        config.update_from_flattened_dict(overrides)
        if config.data.root and config.data.name != "scenes":  # Scenes are drawn, not read.
            roots.given(config.data.root)
        name = f"{Path(options.config).stem}-fold{config.fold}-{config.shots}shot"
        workdir, folder = options.workdir or Path("runs", name), None
        if options.model or (options.mode == "eval" and trains):
            hint = "A default workdir is named after `shots`: to score with more, set eval.shots."
            folder = locating.find(options.model or workdir, "" if options.model else hint)

        from fewshot_jax.command import work

        work.follow_backbone(config, backbone, overrides)
        work.run(options.mode, config, overrides, workdir, folder)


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
