"""VAT for semantic correspondence on PF-PASCAL, with the released settings.

    python -m vat_jax.main --config=configs/pf_pascal.py

The authors publish a PCK of 92.3 at α = 0.1.
"""

from ml_collections import ConfigDict

from fewshot_jax.matching.config import PAIRS_TO_TRAIN
from vat_jax.matching_config import released_config


def get_config() -> ConfigDict:
    return released_config("pf_pascal", PAIRS_TO_TRAIN["pf_pascal"])
