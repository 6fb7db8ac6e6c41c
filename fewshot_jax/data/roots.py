"""The folders that `data.root` names. A command checks them before it imports anything slow."""

import os
from pathlib import Path

from fewshot_jax.errors import require
from fewshot_jax.runtime.files import user_path


def given(text: str | None) -> list[Path]:
    """Commas part several folders, unless the whole text names one."""
    whole = text and os.path.isdir(user_path(text))  # noqa: PTH112  Takes any length.
    pieces = [text] if text and whole else [piece.strip() for piece in (text or "").split(",")]
    paths = [user_path(piece) for piece in pieces if piece]
    require(paths, "Set --config.data.root to the folder that your labelling tool exported.")
    for path in paths:
        require(
            path.is_dir(),
            f"The data folder {path} does not exist. Check data.root, and unpack any archive.",
        )
    require(
        len({path.resolve() for path in paths}) == len(paths),
        f"data.root names a folder twice: {text}. Name each once.",
    )
    return paths


def of_benchmark(text: str | None, folder: str) -> Path:
    """Returns `data.root`, or the benchmark's usual folder under $FEWSHOT_DATA."""
    default = Path(os.environ.get("FEWSHOT_DATA") or "data") / folder
    root = user_path(text or default)
    require(
        root.is_dir(),
        f"The data folder {root} does not exist. Set --config.data.root to your {folder} folder, "
        "or FEWSHOT_DATA to the folder that holds it.",
    )
    return root
