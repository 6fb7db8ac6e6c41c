"""HSNet on COCO-20i, with the released settings.

    python -m hsnet_jax.main --config=hsnet_coco --config.fold=0

The authors publish 39.2 mIoU 1-shot and 46.9 5-shot over the four folds, from the checkpoint that
is best on the test classes (`eval.checkpoint=best`).
"""

from ml_collections import ConfigDict

from hsnet_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.backbone.name = "resnet50"
    config.backbone.weights = "timm/resnet50.tv_in1k"
    config.data.name = "coco"
    config.train.sampler = "classes"
    config.train.batch_size = 40
    config.train.epochs = 400  # VAT's. The authors stop by hand.
    config.eval.protocol = "hsnet"
    return config
