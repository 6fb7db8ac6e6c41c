"""HSNet's settings, as released. Experiments in `configs/` start from these."""

from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import base_config
from fewshot_jax.config.keys import Key, Range, Role

KEYS: dict[str, Any] = {
    "model": {
        "levels": ("conv5", "conv4", "conv3"),  # The backbone's groups, from coarse to fine.
        "channels": Key((16, 64, 128), Role.ARCHITECTURE, Range(4)),  # Of a level's layers.
        # For each level, those of its layers. Only the support's axes have strides.
        "kernels": Key(((3, 3, 3), (5, 3, 3), (5, 5, 3)), Role.ARCHITECTURE, Range(1, 9)),
        "strides": Key(((2, 2, 2), (4, 2, 2), (4, 4, 2)), Role.ARCHITECTURE, Range(1)),
        "foreground_weight": Key(1.0, Role.TRAINING, Range(1e-6)),  # Ours, for short runs.
    },
    "optimizer": {"learning_rate": Key(1e-3, Role.TRAINING, Range(0))},
}


def default_config() -> ConfigDict:
    config = base_config("hsnet", **KEYS)
    config.image_size = 400
    config.backbone.name = "resnet101"
    config.backbone.weights = "timm/resnet101.tv_in1k"
    config.train.shots = 1  # More shots only vote, at test time.
    config.train.batch_size = 20
    return config
