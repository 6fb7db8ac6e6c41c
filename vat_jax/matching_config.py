"""The keys and the released settings of VAT for semantic correspondence."""

import math
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.matching.config import matching_config
from vat_jax.config import NETWORK, rate

_OPTIMIZER = {
    "learning_rate": rate(3e-4),
    "backbone_learning_rate": rate(3e-6),
    "weight_decay": rate(0.0),
    "halve_after": rate(()),  # Numbers of pairs, so that the batch size does not move them.
}
KEYS: dict[str, Any] = {"model": NETWORK, "optimizer": _OPTIMIZER}


def default_config() -> ConfigDict:
    """Returns the released settings, but for the schedule, which depends on the benchmark."""
    config = matching_config("vat_matching", **KEYS)
    config.image_size = 512
    config.backbone.name = "resnet101"
    config.backbone.weights = "timm/resnet101.tv_in1k"
    config.model.heads = config.model.decoder.heads = 1
    config.model.decoder.features = ("conv5", "conv4", "conv3")
    config.model.decoder.grids = (32, 32, 32)
    config.model.decoder.appearance = (64, 32, 16)
    config.model.decoder.dropout = 0.0
    config.data.photometric = True
    config.data.crop = 0.5
    config.train.batch_size = 8
    return config


def released_config(benchmark: str, pairs: int) -> ConfigDict:
    """Adds the released schedule, for a benchmark with this many training pairs."""
    config = default_config()
    config.data.name = benchmark
    config.train.epochs = 300
    config.optimizer.halve_after = tuple(epochs * pairs for epochs in (150, 200, 250))
    config.train.eval_every = math.ceil(pairs / config.train.batch_size)
    config.eval.validation_episodes = pairs  # More than any list has, so all of them.
    config.eval.checkpoint = "best"
    return config
