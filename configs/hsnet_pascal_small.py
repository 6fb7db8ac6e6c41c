"""A reduced HSNet for any folder in the VOC layout, on the episodes of `pascal_small`.

python -m hsnet_jax.main --config=hsnet_pascal_small --config.data.root=VOC2007
"""

from ml_collections import ConfigDict

from hsnet_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.image_size = 256
    config.backbone.name = "resnet50"
    config.backbone.weights = "timm/resnet50.tv_in1k"
    config.model.foreground_weight = 4.0  # As in `pascal_small`.

    config.model.levels = ("conv5", "conv4")
    config.model.channels = (16, 32)
    config.model.kernels = ((3, 3), (5, 3))
    config.model.strides = ((2, 2), (4, 2))

    config.train.steps = 1000
    config.train.batch_size = 4
    config.train.checkpoint_every = 250
    config.train.eval_every = 500
    config.eval.validation_episodes = 100
    return config
