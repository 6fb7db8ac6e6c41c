"""`fewshot episodes`: a benchmark's test episodes, from its published lists alone."""

import os
import sys
from collections.abc import Sequence

from fewshot_jax.data import coco, episode_files, episodes, fss, pascal
from fewshot_jax.errors import require
from fewshot_jax.runtime.terminal import Parser

_LISTS = {
    "pascal": pascal.published_lists,
    "coco": coco.published_lists,
    "fss": fss.published_lists,
}


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="fewshot episodes",
        description="Prints a benchmark's test episodes, one a line: `query class support…`, "
        "with classes counted from 0. It needs no pictures.",
    )
    parser.add_argument("benchmark", choices=list(_LISTS))
    parser.add_argument("--fold", type=int, default=0, metavar="F", help="0 to 3; fss has only 0")
    parser.add_argument("--shots", type=int, required=True, metavar="K", help="supports in each")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="0 is the published one")
    parser.add_argument("--splits", metavar="DIR", help="the lists' folder; default: a download")
    options = parser.parse_args(arguments)
    require(options.shots >= 1, f"--shots is {options.shots}. It must be at least 1.")
    require(0 <= options.seed < 2**31, f"--seed is {options.seed}. Choose from 0 to {2**31 - 1}.")

    lists = _LISTS[options.benchmark](options.fold, "test", options.splits)
    chosen = episodes.released(lists, options.shots, lists.test_episodes, options.seed)
    try:
        print(episode_files.to_text(chosen), end="", flush=True)
    except BrokenPipeError:  # `head` has seen enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
