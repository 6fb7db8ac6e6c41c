"""VAT's settings, as released for PASCAL-5i. Experiments in `configs/` start from these."""

import functools
import math
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax.config import base_config
from fewshot_jax.config.keys import Key, Range, Role
from fewshot_jax.config.settings import MAX_SIZE

# What a config that was saved before a key existed stands for. Never change a value here.
ADDED_KEYS = {
    "model.aggregator": "swin",
    "model.embedding": "vcm",
    "model.guidance": True,
    "model.residual": True,
    "model.decoder.kind": "affinity",
}


def _size(default: Any, least: int = 1, most: float = math.inf) -> Key:
    """Merely tracing a model loops over its depths, and builds tables from grids and windows."""
    return Key(default, Role.ARCHITECTURE, Range(least, most))


rate = functools.partial(Key, role=Role.TRAINING, allowed=Range(0))  # A key of an optimiser.
_VCM = (  # Stages of (channels, query stride, support stride, groups).
    ((64, 2, 1, 4), (128, 1, 2, 8)),
    ((64, 2, 2, 4), (128, 1, 2, 8)),
    ((32, 2, 2, 2), (64, 1, 2, 4), (128, 1, 2, 8)),
)
NETWORK = {  # The `model` keys that matching has too.
    # One entry for each level of the pyramid, from coarse to fine.
    "levels": ("conv5", "conv4", "conv3"),
    "grids": _size((16, 32, 64), most=128),
    "vcm": _size(_VCM),
    "depths": _size((4, 2, 2), least=0, most=32),
    "heads": _size(4),
    "window": _size(4, most=8),
    "conv4d": Key("separable", Role.ARCHITECTURE, ("separable", "full")),  # The paper: "full".
    # The paper's ablations: see docs/ablations.md.
    "aggregator": "swin",
    "embedding": Key("vcm", Role.ARCHITECTURE, ("vcm", "vem")),
    "guidance": True,
    "residual": True,
    "centre": False,  # Ours, for other backbones.
    "decoder": {
        "kind": Key("affinity", Role.ARCHITECTURE, ("affinity", "convolutional")),
        # One entry for each stage.
        "features": ("conv4", "conv3", "conv2"),
        "grids": _size((32, 64, 128), most=1024),
        "appearance": _size((0, 32, 16), least=0),  # 0 turns a stage's appearance off.
        "channels": _size((96, 48, 0), least=0),
        "depth": _size(2, least=0, most=32),
        "heads": _size(4),
        "window": _size(8, most=32),
        "head_width": _size(32),
        "dropout": Key(0.5, Role.TRAINING, Range(0, 0.99)),  # The paper: none.
    },
}
_ADDITIONS = {  # Ours, for short runs. These values turn them off.
    "foreground_weight": Key(1.0, Role.TRAINING, Range(1e-6)),
    "background": False,
    "priors": {
        "features": "",
        "width": 32,
        "depth": _size(3, least=0, most=32),
        "sharpness": _size((20.0, 10.0, 15.0, 6.0), least=0),
    },
    "edges": {
        "grid": Key(0, Role.ADJUSTABLE, Range(0, MAX_SIZE)),
        "steps": Key(10, Role.ADJUSTABLE, Range(0, MAX_SIZE)),
    },
}
_OPTIMIZER = {"learning_rate": rate(5e-4), "weight_decay": rate(0.0), "decay_steps": rate(0)}
KEYS: dict[str, Any] = {"model": NETWORK | _ADDITIONS, "optimizer": _OPTIMIZER}


def default_config() -> ConfigDict:
    config = base_config("vat", **KEYS)
    config.image_size = 473
    config.backbone.name = "resnet101"
    config.backbone.weights = "timm/resnet101.tv_in1k"
    config.data.photometric = True  # The paper: none.
    config.train.shots = 1  # As published, whatever `shots` it is scored with.
    config.train.batch_size = 16
    return config
