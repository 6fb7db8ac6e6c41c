"""Scores a matching model on PF-WILLOW, which has no training pairs.

    python -m vat_jax.main --config=configs/pf_willow.py --mode=eval \
        --model=runs/pf_pascal-fold0-1shot

The authors publish a PCK of 81.0 at α = 0.1, for their PF-PASCAL model. Their code's default rule
is `eval.length=padded_keypoints`, which is more lenient than this config's.
"""

from ml_collections import ConfigDict

from vat_jax.matching_config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "pf_willow"
    return config
