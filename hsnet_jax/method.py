"""Reads a config, once, and assembles the HSNet that it describes."""

from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config.keys import check
from fewshot_jax.errors import require
from fewshot_jax.models.frozen import Pairwise
from hsnet_jax.config import KEYS as KEYS
from hsnet_jax.config import default_config as default_config  # Fills older saved configs.
from hsnet_jax.model import HSNet, Level


def build(config: ConfigDict) -> Pairwise:
    m = config.model
    for level in m.levels:
        check("model.levels", level, backbones.groups(config.backbone.name))
    require(
        len(m.levels) == len(m.kernels) == len(m.strides) > 0
        and {*map(len, m.kernels + m.strides)} == {len(m.channels)} - {0}
        and all(size % 2 for sizes in m.kernels for size in sizes)
        and not any(channels % 4 for channels in m.channels),
        "model.kernels and model.strides need a tuple for each of model.levels, with an entry for "
        "each of model.channels. Kernels must be odd, and channels multiples of 4.",
    )
    require(
        config.train.shots == config.train.queries == 1,
        "HSNet trains on one support and one query. Leave train.shots and train.queries at 1, "
        "and set shots or eval.shots to score it with more.",
    )
    backbone = backbones.build(config.backbone.name, dtype=config.dtype)
    model = HSNet(tuple(map(Level, m.levels, m.kernels, m.strides)), m.channels)
    rate = config.optimizer.learning_rate
    return Pairwise(backbone, m.levels, model, config.image_size, m.foreground_weight, rate)
