"""TAFT's settings, as in the paper. Experiments in `configs/` start from these."""

from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import base_config
from fewshot_jax.config.keys import Key, Range, Role

KEYS: dict[str, Any] = {
    "model": {
        "width": Key(256, Role.ARCHITECTURE, Range(1)),
        "low_level_width": Key(48, Role.ARCHITECTURE, Range(1)),
        "rates": Key((1, 4, 7, 11), Role.ARCHITECTURE, Range(1)),
        "frozen_encoder": Key(False, Role.ARCHITECTURE),  # Its BatchNorm too. Not in the paper.
        "transform": Key(True, Role.ARCHITECTURE),  # Off, the decoder never sees the supports.
        "rtol": Key(1e-2, Role.ADJUSTABLE, Range(1e-6, 0.99)),  # Of the pseudo-inverse.
        # The follow-up, TAFT-SE, has "summed", a weight of 4, and SGD with coupled decay.
        "updates": Key("separate", Role.TRAINING, ("separate", "summed")),
        "foreground_weight": Key(1.0, Role.TRAINING, Range(1e-6)),
    },
    "optimizer": {
        "name": Key("adamw", Role.TRAINING, ("adamw", "sgd")),
        "learning_rate": Key(1e-4, Role.TRAINING, Range(0)),
        "encoder_scale": Key(0.1, Role.TRAINING, Range(0)),
        "decay_step": Key(20_000, Role.TRAINING, Range(0)),  # After it, the rates are a tenth.
        "weight_decay": Key(3e-4, Role.TRAINING, Range(0)),
        "clip_norm": Key(100.0, Role.TRAINING, Range(1e-6)),  # Of each group. Not in the paper.
    },
}


def default_config() -> ConfigDict:
    config = base_config("taft", **KEYS)
    config.image_size = 512
    config.train.steps = 30_000
    config.train.sampler = "classes"
    # 12 for one shot and 10 for more, in the arithmetic that lets a reference follow a flag.
    config.train.queries = 10 + 4 // (config.get_ref("shots") ** 2 + 1)
    config.eval.protocol = "taft"
    config.eval.validation_episodes = 200
    return config
