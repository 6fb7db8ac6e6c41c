"""A small VAT on a random frozen backbone and synthetic scenes. It needs no download.

python -m vat_jax.main --config=configs/demo.py
"""

from ml_collections import ConfigDict

from vat_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.image_size = 96
    config.backbone.name = "tiny"
    config.backbone.weights = "random"

    config.model.levels = ("conv3", "conv2")
    config.model.grids = (8, 16)
    config.model.vcm = (((16, 1, 2, 2),), ((8, 2, 2, 2), (16, 1, 2, 2)))
    config.model.depths = (1, 1)
    config.model.heads = 1
    config.model.decoder.features = ("conv2",)
    config.model.decoder.grids = (24,)
    config.model.decoder.appearance = (8,)
    config.model.decoder.channels = (0,)
    config.model.decoder.heads = 2
    config.model.decoder.window = 4
    config.model.decoder.head_width = 16

    config.data.name = "scenes"
    config.data.photometric = False  # Colour is what tells these classes apart.
    config.optimizer.learning_rate = 2e-3
    config.train.steps = 300
    config.train.batch_size = 4
    config.train.micro_batch = 4  # So small a model fits any device.
    config.train.eval_every = 100
    config.eval.validation_episodes = 60
    config.eval.episodes = 300
    config.eval.batch_size = 4
    return config
