"""A reduced TAFT for any folder in the VOC layout, which trains in minutes on a CPU.

python -m taft_jax.main --config=configs/taft_pascal_small.py --config.data.root=VOC2007
"""

from ml_collections import ConfigDict

from taft_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.image_size = 256
    config.backbone.by_reference = True
    config.model.frozen_encoder = True
    config.model.width = 32
    config.model.low_level_width = 8
    config.model.rates = (1, 2, 4)
    config.model.foreground_weight = 4.0

    config.optimizer.learning_rate = 3e-3
    config.optimizer.decay_step = 225
    config.train.steps = 300
    config.train.batch_size = 8
    config.train.queries = 1
    config.train.cache_features = True
    config.train.checkpoint_every = 100
    config.train.eval_every = 0

    config.eval.protocol = "vat"  # The episodes of the other reduced models.
    return config
