"""`fewshot compare`: lays runs side by side."""

from collections.abc import Sequence

from fewshot_jax.commands.compare import formats, runs, tables
from fewshot_jax.runtime.results import OVERWRITE_HELP, Results
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, local_path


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
        help="also writes Markdown, CSV and a per-class plot",
    )
    parser.add_argument("--overwrite", action="store_true", help=OVERWRITE_HELP)
    options = parser.parse_intermixed_args(arguments)

    comparison = tables.build(runs.gather(runs.read_all(options.workdirs)))
    formats.show(comparison)
    if options.out:
        with Results(options.out, "compare", options.overwrite) as results:
            _write(results, comparison)


def _write(results: Results, comparison: Sequence[tables.Table]) -> None:
    """No workdir has files of these names, so `--out` may be one of the inputs."""
    from fewshot_jax.commands.compare import plot  # Matplotlib is slow to import.

    contents = {
        "comparison.md": formats.markdown(comparison).encode(),
        "comparison.csv": formats.scores_csv(comparison),
        "per_class.csv": formats.per_class_csv(comparison),
        "per_class.png": plot.per_class_png(comparison),
    }
    results.claim(contents)
    results.store("comparison", contents, {})
    results.tidy()
    print(f"Wrote {', '.join(contents)} in {results.out}")
