"""A small VAT on frozen DINOv2-small, with our additions, which trains in an hour on a CPU.

python -m vat_jax.main --config=lite --config.data.root=coco,coco128-yolo,caltech,FSS-1000 \\
    --config.data.test_classes=anchor,crab,gecko,garlic --config.eval.episodes=100
"""

from ml_collections import ConfigDict

from vat_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.image_size = 336
    config.backbone.name = "dinov2_small"
    config.backbone.weights = "facebook/dinov2-small"
    config.backbone.by_reference = True

    config.model.levels = ("top",)
    config.model.grids = (12,)
    config.model.vcm = (((8, 1, 2, 2), (16, 1, 2, 2)),)
    config.model.depths = (2,)
    config.model.heads = 1
    config.model.window = 3
    config.model.background = True
    config.model.priors.features = "top"
    config.model.edges.grid = 168
    config.model.foreground_weight = 1.3
    config.model.decoder.features = ("top",)
    config.model.decoder.grids = (24,)
    config.model.decoder.appearance = (0,)  # With so few pictures, it would learn their classes.
    config.model.decoder.channels = (0,)
    config.model.decoder.heads = 2
    config.model.decoder.window = 4
    config.model.decoder.head_width = 16

    config.data.name = "custom"
    config.data.photometric = False  # It would leave no picture twice the same to cache.
    config.data.zoom = 0.15
    config.optimizer.learning_rate = 2e-3
    config.optimizer.weight_decay = 0.05
    config.optimizer.decay_steps = config.train.steps = 4500
    config.train.batch_size = 4
    config.train.micro_batch = 1
    config.train.absent = 0.15
    config.train.cache_features = True
    config.train.checkpoint_every = 250
    config.train.eval_every = 0

    config.eval.sampler = "balanced"
    config.eval.size = "original"
    config.eval.vote = "mean"
    return config
