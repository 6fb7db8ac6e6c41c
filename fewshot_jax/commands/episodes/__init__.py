"""`fewshot episodes`: a benchmark's test episodes, from its published lists alone."""

from collections.abc import Sequence

from fewshot_jax.errors import require
from fewshot_jax.runtime.terminal import Parser


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="fewshot episodes",
        description="Prints a benchmark's test episodes, one a line: `query class support…`, "
        "with classes counted from 0. It needs no pictures.",
    )
    parser.add_argument("benchmark", choices=("pascal", "coco", "fss", "coco_to_pascal"))
    parser.add_argument("--fold", type=int, default=0, metavar="F", help="0 to 3; fss has only 0")
    parser.add_argument("--shots", type=int, required=True, metavar="K", help="supports in each")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="0 is the published one")
    parser.add_argument("--splits", metavar="DIR", help="the lists' folder; default: a download")
    options = parser.parse_args(arguments)
    require(options.shots >= 1, f"--shots is {options.shots}. It must be at least 1.")
    require(0 <= options.seed < 2**31, f"--seed is {options.seed}. Choose from 0 to {2**31 - 1}.")

    from fewshot_jax.commands.episodes import work

    work.run(options)
