"""What `fewshot compare` does once its flags are read."""

from collections.abc import Sequence
from pathlib import Path

from fewshot_jax.commands.compare import entries, formats, latex, runs, tables
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.results import Results
from fewshot_jax.runtime.text import printable


def run(workdirs: Sequence[Location], out: Path | None, shown: int | None, overwrite: bool) -> None:
    """`shown` is the number of episodes on the page, if there is to be one."""
    found = runs.read_all(workdirs)
    comparison = tables.build(entries.gather(found))
    formats.show(comparison)
    if out:
        with Results(out, "compare", overwrite) as results:
            contents = _files(comparison)
            if shown:
                from fewshot_jax.commands.compare import episodes  # It imports the data stack.

                contents["episodes.html"] = episodes.page(found, shown)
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
