"""Any of the methods, at its paper's size, on your own data.

python -m vat_jax.main  --config=configs/custom.py --config.data.root=my-export
python -m taft_jax.main --config=configs/custom.py --config.data.root=my-export --workdir=runs/taft

Add --model=DIR to fine-tune a model, whose own size and backbone then apply.
"""

from ml_collections import ConfigDict

import hsnet_jax.config
import taft_jax.config
import vat_jax.config


def get_config(method: str = "vat") -> ConfigDict:
    if method == "taft":
        config = taft_jax.config.default_config()
        config.optimizer.decay_step = 1400
    else:
        config = (hsnet_jax if method == "hsnet" else vat_jax).config.default_config()
        config.backbone.name = "resnet50"
        config.backbone.weights = "timm/resnet50.tv_in1k"
        config.train.batch_size = 8

    config.data.name = "custom"
    config.train.sampler = "classes"  # So that rare classes count as much as common ones.
    config.train.steps = 2000
    config.train.checkpoint_every = 100
    config.train.eval_every = 500

    # The same for all methods: every class alike, and masks as the user would get them.
    config.eval.protocol = "vat"
    config.eval.sampler = "balanced"
    config.eval.size = "original"
    config.eval.validation_episodes = 100
    return config
