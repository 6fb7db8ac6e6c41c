"""`fewshot compare`: lays runs side by side."""

from collections.abc import Sequence

from fewshot_jax.errors import require
from fewshot_jax.runtime.results import OVERWRITE_HELP
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, local_path

_MAX_EPISODES = 200  # Each adds about 100 kB to the page.


def main(arguments: Sequence[str]) -> None:
    parser = Parser(prog="fewshot compare", description="Lays runs side by side.")
    parser.add_argument(
        "workdirs",
        nargs="+",
        type=local_or_bucket,
        metavar="WORKDIR",
        help="an evaluated run, or one of its earlier reports, such as WORKDIR/reports/0001.json",
    )
    parser.add_argument(
        "--out",
        type=local_path,
        metavar="DIR",
        help="also writes Markdown, LaTeX, CSV and a per-class plot",
    )
    parser.add_argument(
        "--episodes",
        type=int,
        metavar="N",
        help="also writes a page of the N episodes on which two runs differ most; runs both models",
    )
    parser.add_argument("--overwrite", action="store_true", help=OVERWRITE_HELP)
    options = parser.parse_intermixed_args(arguments)

    wants_page = options.episodes is not None
    require(not wants_page or options.out, "--episodes writes a page, so it needs --out.")
    require(
        not wants_page or 0 < options.episodes <= _MAX_EPISODES,
        f"--episodes must be from 1 to {_MAX_EPISODES}.",
    )
    for path in options.workdirs:
        require(path.exists(), f"{path} does not exist. Check the path.")

    from fewshot_jax.commands.compare import work

    work.run(options.workdirs, options.out, options.episodes, options.overwrite)
