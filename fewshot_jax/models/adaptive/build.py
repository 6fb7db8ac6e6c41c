"""Reads a config, once, and assembles the adaptive method that it describes."""

from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config.keys import check
from fewshot_jax.models.adaptive.config import KEYS as KEYS
from fewshot_jax.models.adaptive.config import (
    default_config as default_config,
)  # Fills saved configs.
from fewshot_jax.models.adaptive.judge import Judge
from fewshot_jax.models.adaptive.method import Adaptive
from fewshot_jax.models.adaptive.outline import Outliner


def build(config: ConfigDict) -> Adaptive:
    m, name = config.model, config.backbone.name
    check("model.features", m.features, backbones.groups(name))
    backbone = backbones.build(name, dtype=config.dtype)
    networks = Judge(m.width, m.depth), Outliner(m.outline_width)
    return Adaptive(backbone, m.features, *networks, config.image_size, **config.optimizer)
