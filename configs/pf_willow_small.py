"""A reduced matching model for a folder of PF-WILLOW's form, which trains on one CPU core.

python -m vat_jax.main --config=configs/pf_willow_small.py --config.data.root=PF-WILLOW \
    --config.data.test_classes="motorbike(M),winebottle(wC)"
"""

from ml_collections import ConfigDict

from vat_jax.matching_config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.image_size = 128
    config.backbone.name = "resnet18"
    config.backbone.weights = "timm/resnet18.a1_in1k"
    config.model.centre = True  # This backbone's features share one large component.

    config.model.levels = ("conv4",)
    config.model.grids = (8,)
    # Only the mean over the support is decoded, so a match's place must move into the channels.
    # Strides down to 2 × 2 put it there far sooner than the position embedding learns to.
    config.model.vcm = (((16, 1, 2, 4), (32, 1, 2, 4)),)
    config.model.depths = (2,)
    config.model.window = 2
    config.model.decoder.features = ("conv4",)
    config.model.decoder.grids = (8,)
    config.model.decoder.appearance = (0,)  # It would learn the few training classes by heart.
    config.model.decoder.channels = (0,)
    config.model.decoder.window = 4

    config.data.name = "pf_willow"
    config.data.photometric = False
    config.data.crop = 1.0
    config.optimizer.learning_rate = 2e-3
    config.optimizer.halve_after = (4800, 6000)
    config.train.steps = 1800
    config.train.batch_size = 4
    config.train.checkpoint_every = 200
    config.train.eval_every = 0  # The only other pairs are the test's.
    config.eval.batch_size = 4
    return config
