"""Finds a model folder, and reads the little that a command needs before it imports JAX."""

import operator
from pathlib import Path
from typing import Any

from fewshot_jax.config.keys import check
from fewshot_jax.config.settings import SHARED
from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Location

FORMAT_VERSION = 1
_SHIPPED = ("bundled", "large")


def bundled() -> Path:
    """Returns the folder of the default model."""
    return Path(__file__).parents[1] / "bundled"


def find(path: Location | None, hint: str = "") -> Location:
    """Returns the model folder that `path` is or, as a workdir, holds. Ours go by their names."""
    if path is None:
        return bundled()
    if path in map(Path, _SHIPPED) and not path.exists():
        return bundled().with_name(path.name)
    folder = path / "model" if (path / "model").is_dir() else path
    missing = [
        name for name in ("config.json", "weights.safetensors") if not (folder / name).exists()
    ]
    require(
        not missing,
        f"{path} holds no model: it lacks {' and '.join(missing)}. Give a model folder, or the "
        f"workdir of a finished run. {hint}".strip(),
    )
    return folder


def description(folder: Location) -> dict[str, Any]:
    return files.read_json(folder / "config.json", "model", FORMAT_VERSION)


def damaged(folder: Location, error: Exception) -> InputError:
    return InputError(f"{folder}/config.json is damaged ({error!r}). Restore it.")


def method(folder: Location) -> str:
    try:
        return str(description(folder)["config"]["method"])
    except (KeyError, TypeError) as error:
        raise damaged(folder, error) from None


def input_size(folder: Location) -> int:
    try:
        size = operator.index(description(folder)["config"]["image_size"])
    except (KeyError, TypeError) as error:
        raise damaged(folder, error) from None
    check(f"image_size in {folder / 'config.json'}", size, SHARED["image_size"].allowed)
    return size
