"""What the few-shot methods share: backbones, data, training, evaluation and the `Segmenter`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fewshot_jax.inference.segmenter import Segmenter

__all__ = ["Segmenter"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that models load without OpenCV, and readers without JAX."""
    if name != "Segmenter":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fewshot_jax.inference.segmenter import Segmenter

    return Segmenter
