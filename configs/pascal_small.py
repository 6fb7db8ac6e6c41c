"""A reduced VAT for any folder in the VOC layout, which trains in about half an hour on a CPU.

python -m vat_jax.main --config=configs/pascal_small.py --config.data.root=VOC2007
"""

from ml_collections import ConfigDict

from vat_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.image_size = 256
    config.backbone.name = "resnet50"
    config.backbone.weights = "timm/resnet50.a1_in1k"
    config.model.centre = True  # Without it, these weights' conv5 correlates at chance.
    config.model.foreground_weight = 4.0  # A model this unsure would mostly answer "background".

    config.model.levels = ("conv5", "conv4")
    config.model.grids = (8, 16)
    config.model.vcm = (((32, 1, 2, 4),), ((16, 1, 2, 2), (32, 1, 2, 4)))
    config.model.depths = (2, 2)
    config.model.heads = 2
    config.model.decoder.grids = (16, 32, 48)
    config.model.decoder.appearance = (0, 8, 8)
    config.model.decoder.channels = (24, 16, 0)
    config.model.decoder.heads = 2
    config.model.decoder.window = 4
    config.model.decoder.head_width = 16

    config.data.photometric = False
    config.optimizer.learning_rate = 1e-3
    config.train.steps = 1000
    config.train.batch_size = 4
    config.train.micro_batch = 4  # So small a model fits any device.
    config.train.checkpoint_every = 250
    config.train.eval_every = 500
    config.eval.validation_episodes = 100
    return config
