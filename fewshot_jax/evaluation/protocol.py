"""What every task states of how a score was measured."""

from collections.abc import Mapping
from typing import Any

from fewshot_jax.config.keys import Role
from fewshot_jax.config.settings import Settings
from fewshot_jax.evaluation import report
from fewshot_jax.evaluation.overlap import Overlap
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.runtime import devices

Departures = Mapping[str, object]  # Whether each way to depart from the paper applies, by its text.

# What products of float32 numbers are really computed in, by platform and `precision`.
_ROUNDED = {
    ("gpu", "default"): "TF32",
    ("gpu", "high"): "TF32",
    ("tpu", "default"): "bfloat16",
    ("tpu", "high"): "three passes of bfloat16",
}


def stated(
    settings: Settings, card: ModelCard, seen: Overlap, episodes: int, departures: Departures
) -> dict[str, Any]:
    """Adds to a task's `departures` those of how the model was run."""
    arithmetic = settings.dtype
    if arithmetic == "float32":
        arithmetic = _ROUNDED.get((devices.platform(), settings.precision), arithmetic)
    own, used = (s.select(Role.ADJUSTABLE) for s in (card.settings, settings))
    # The size is stated by itself, and each task knows its paper's.
    adjusted = {k: v for k, v in used.items() if v != own.get(k) and k != "image_size"}
    deviations = [
        *(text for text, applies in departures.items() if applies),
        *(f"{k} is {v}, not the model's own {own.get(k)}" for k, v in adjusted.items()),
        *report.rounding(arithmetic),
    ]
    return {
        "published": not deviations,
        "deviations": deviations,
        "benchmark": settings.data.name,
        "episodes": episodes,
        **{key: settings[key] for key in ("image_size", "dtype", "precision")},
        "arithmetic": arithmetic,
        "adjusted": adjusted,
        "checkpoint": card.checkpoint,
        **seen.stated(),
    }
