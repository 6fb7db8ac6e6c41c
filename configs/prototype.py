"""The prototype baseline on DINOv2-small. It needs no training, so any main module scores it.

python -m vat_jax.main --config=prototype --mode=eval --config.data.name=pascal --config.fold=0
"""

from ml_collections import ConfigDict

from fewshot_jax.config import base_config


def get_config() -> ConfigDict:
    # The last block of the backbone's group `features`. `centre` takes away each picture's mean.
    config = base_config("prototype", {"features": "late", "centre": False})
    config.image_size = 336
    config.backbone.name = "dinov2_small"
    config.backbone.weights = "facebook/dinov2-small"
    config.train.steps = 0
    return config
