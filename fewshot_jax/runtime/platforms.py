"""What cannot run on every platform. docs/install.md has the table."""

from importlib.util import find_spec

from fewshot_jax.errors import require


def require_records() -> None:
    """Grain and TFDS install and import on Windows, and would fail only at the first record."""
    require(
        find_spec("array_record"),
        "Training and scoring keep their data in ArrayRecord files, and the package array-record "
        "is not installed. It has no Windows build: there, train in WSL 2 or on another machine. "
        "`fewshot segment` works without it.",
    )
