"""VAT for semantic correspondence on SPair-71k, with the released settings.

    python -m vat_jax.main --config=configs/spair.py

The authors publish a PCK of 54.2 at α = 0.1.
"""

from ml_collections import ConfigDict

from fewshot_jax.matching.config import PAIRS_TO_TRAIN
from vat_jax.matching_config import released_config


def get_config() -> ConfigDict:
    return released_config("spair", PAIRS_TO_TRAIN["spair"])
