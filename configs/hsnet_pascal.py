"""HSNet on PASCAL-5i, with the released settings.

    python -m hsnet_jax.main --config=hsnet_pascal --config.fold=0

The authors publish 66.2 mIoU 1-shot and 70.4 5-shot over the four folds, from the checkpoint that
is best on the test classes (`eval.checkpoint=best`).
"""

from ml_collections import ConfigDict

from hsnet_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "pascal"
    config.train.epochs = 300  # VAT's. The authors stop by hand.
    config.eval.protocol = "hsnet"
    return config
