"""`fewshot fit`: compiles a config's steps for a TPU topology, and prints what they need."""

from collections.abc import Sequence

from fewshot_jax.config import flags, resolve
from fewshot_jax.errors import require
from fewshot_jax.runtime.terminal import Parser, local_path


def main(arguments: Sequence[str]) -> None:
    options, rest = _parser().parse_known_args(arguments)
    config = flags.load_config(options.config, options.method)
    require(
        options.method in (None, config.method),
        f"{options.config} is a config of {config.method}. Leave --method out.",
    )
    config.update_from_flattened_dict(flags.parse_overrides(config, rest))
    if options.hlo:  # A bad path should fail before the minutes of compiling.
        require(not options.hlo.is_dir(), f"--hlo={options.hlo} is a folder. Name a file.")
        options.hlo.parent.mkdir(parents=True, exist_ok=True)

    from fewshot_jax.commands.fit import work

    work.run(options, resolve(config))


def _parser() -> Parser:
    parser = Parser(
        prog="fewshot fit",
        description="Compiles a config's training and evaluation steps for a TPU topology, and "
        "prints their memory, FLOPs and collectives. It needs no TPU, data or weights. A full-size "
        "step takes minutes.",
        epilog="--config.KEY=VALUE sets any key of the config: see docs/configuration.md.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", required=True, help="a file, or the name of a shipped config")
    parser.add_argument("--topology", required=True, help="GENERATION:GRID, such as v5e:4x4")
    parser.add_argument("--method", help="for a config that serves several, such as custom")
    parser.add_argument("--hlo", type=local_path, metavar="FILE", help="keeps the training program")
    return parser
