"""`fewshot compare`: lays runs side by side."""

from collections.abc import Sequence

from fewshot_jax.commands.compare import entries, formats, latex, runs, tables
from fewshot_jax.errors import require
from fewshot_jax.runtime.results import OVERWRITE_HELP, Results
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, local_path
from fewshot_jax.runtime.text import printable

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

    found = runs.read_all(options.workdirs)
    comparison = tables.build(entries.gather(found))
    formats.show(comparison)
    if options.out:
        with Results(options.out, "compare", options.overwrite) as results:
            contents = _files(comparison)
            if wants_page:
                from fewshot_jax.commands.compare import episodes  # It imports the data stack.

                contents["episodes.html"] = episodes.page(found, options.episodes)
            results.claim(contents)
            results.store("comparison", contents, {})
            results.tidy()
        print(f"Wrote {', '.join(contents)} in {results.out}")


def _files(comparison: Sequence[tables.Table]) -> dict[str, bytes]:
    """No workdir has files of these names, so `--out` may be one of the inputs."""
    from fewshot_jax.commands.compare import plot  # Matplotlib is slow to import.

    legends = [*map(plot.legend, comparison)]
    for notes in filter(None, legends):
        print(*map(printable, notes))
    return {
        "comparison.md": formats.markdown(comparison, legends).encode(),
        "comparison.tex": latex.document(comparison).encode(),
        "comparison.csv": formats.scores_csv(comparison),
        "per_class.csv": formats.per_class_csv(comparison),
        "per_class.png": plot.per_class_png(comparison),
    }
