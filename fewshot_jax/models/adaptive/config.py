"""The adaptive method's settings, as the bundled model has them."""

from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import base_config
from fewshot_jax.config.keys import Key, Range, Role

KEYS: dict[str, Any] = {
    "model": {
        "features": "mixed",  # The backbone's group. Each of its blocks gets its own classifiers.
        "width": Key(40, Role.ARCHITECTURE, Range(1, 1024)),  # Of the judge.
        "depth": Key(4, Role.ARCHITECTURE, Range(0, 32)),
        "outline_width": Key(16, Role.ARCHITECTURE, Range(1, 256)),
    },
    "optimizer": {
        "learning_rate": Key(4e-3, Role.TRAINING, Range(0)),
        "weight_decay": Key(0.05, Role.TRAINING, Range(0)),
        "decay_steps": Key(0, Role.TRAINING, Range(0)),
    },
}


def default_config() -> ConfigDict:
    config = base_config("adaptive", **KEYS)
    config.image_size = 448
    config.backbone.name = "dinov2_small"
    config.backbone.weights = "facebook/dinov2-small"
    config.backbone.by_reference = True
    return config
