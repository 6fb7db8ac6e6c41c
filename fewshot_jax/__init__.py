"""What the few-shot methods share: backbones, data, training, evaluation and the `Segmenter`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewshot_jax.inference.segmenter import Segmenter
    from fewshot_jax.reading.prompts import Prompt

__all__ = ["Prompt", "Segmenter"]
_HOMES = {"Prompt": "reading.prompts", "Segmenter": "inference.segmenter"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that models load without OpenCV, and readers without JAX."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
