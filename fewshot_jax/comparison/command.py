"""`fewshot compare`: lays runs side by side."""

from collections.abc import Sequence
from pathlib import Path

from fewshot_jax import files
from fewshot_jax.comparison import formats, runs, tables
from fewshot_jax.errors import require
from fewshot_jax.terminal import Parser, local_or_bucket, local_path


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
    options = parser.parse_intermixed_args(arguments)
    out = options.out
    require(not (out and out.is_file()), f"{out} is a file. Pass a folder as --out.")

    comparison = tables.build(runs.gather(runs.read_all(options.workdirs)))
    formats.show(comparison)
    if out:
        _write(out, comparison)


def _write(folder: Path, comparison: Sequence[tables.Table]) -> None:
    """No workdir has files of these names, so `folder` may be one of the inputs."""
    from fewshot_jax.comparison import plot  # Matplotlib is slow to import.

    contents: dict[str, str | bytes] = {
        "comparison.md": formats.markdown(comparison),
        "comparison.csv": formats.scores_csv(comparison),
        "per_class.csv": formats.per_class_csv(comparison),
        "per_class.png": plot.per_class_png(comparison),
    }
    for name, content in contents.items():
        files.write(folder / name, content)
    print(f"Wrote {', '.join(contents)} in {folder}")
