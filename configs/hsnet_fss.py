"""HSNet on FSS-1000, with the released settings.

    python -m hsnet_jax.main --config=hsnet_fss

The authors publish 86.5 mIoU 1-shot and 88.5 5-shot, from the checkpoint that is best on the
validation classes (`eval.checkpoint=best`).
"""

from ml_collections import ConfigDict

from hsnet_jax.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "fss"
    config.train.epochs = 300  # VAT's. The authors stop by hand.
    config.eval.protocol = "hsnet"
    config.eval.validation_episodes = 2400  # Every validation picture is the query once.
    return config
