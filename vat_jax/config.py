"""VAT's settings, as released for PASCAL-5i. Experiments in `configs/` start from these."""

import math

from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config import MAX_SIZE, base_config, check_choice, check_range
from fewshot_jax.errors import require
from vat_jax.ablations import AGGREGATORS, DECODERS, EMBEDDINGS
from vat_jax.vcm import CONVOLUTIONS

# What a config that was saved before a key existed stands for. Never change a value here.
ADDED_KEYS = {
    "model.aggregator": "swin",
    "model.embedding": "vcm",
    "model.guidance": True,
    "model.residual": True,
    "model.decoder.kind": "affinity",
    "model.priors.features": "",
    "model.priors.width": 32,
    "model.priors.depth": 3,
    "model.priors.sharpness": (20.0, 10.0, 15.0, 6.0),
}


def default_config() -> ConfigDict:
    model = {
        # One entry for each level of the pyramid, from coarse to fine.
        "levels": ("conv5", "conv4", "conv3"),
        "grids": (16, 32, 64),
        "vcm": (  # Stages of (channels, query stride, support stride, groups).
            ((64, 2, 1, 4), (128, 1, 2, 8)),
            ((64, 2, 2, 4), (128, 1, 2, 8)),
            ((32, 2, 2, 2), (64, 1, 2, 4), (128, 1, 2, 8)),
        ),
        "depths": (4, 2, 2),
        "heads": 4,
        "window": 4,
        "conv4d": "separable",  # The paper: "full".
        # The paper's ablations: see docs/ablations.md.
        "aggregator": "swin",
        "embedding": "vcm",
        "guidance": True,
        "residual": True,
        # Ours, for short runs on other backbones. These values turn them off.
        "centre": False,
        "foreground_weight": 1.0,
        "background": False,
        "priors": {"features": "", "width": 32, "depth": 3, "sharpness": (20.0, 10.0, 15.0, 6.0)},
        "edges": {"grid": 0, "steps": 10},
        "decoder": {
            "kind": "affinity",
            # One entry for each stage.
            "features": ("conv4", "conv3", "conv2"),
            "grids": (32, 64, 128),
            "appearance": (0, 32, 16),  # 0 turns a stage's appearance off.
            "channels": (96, 48, 0),
            "depth": 2,
            "heads": 4,
            "window": 8,
            "head_width": 32,
            "dropout": 0.5,  # The paper: none.
        },
    }
    optimizer = {"learning_rate": 5e-4, "weight_decay": 0.0, "decay_steps": 0}
    config = base_config("vat", model, optimizer)
    config.image_size = 473
    config.backbone.name = "resnet101"
    config.backbone.weights = "timm/resnet101.tv_in1k"
    config.data.photometric = True  # The paper: none.
    config.train.shots = 1  # More shots only vote, at test time.
    config.train.batch_size = 16
    config.train.micro_batch = 2
    return config


def check(config: ConfigDict) -> None:
    """Refuses what VAT cannot run. Its modules check that their sizes fit together."""
    model, decoder = config.model, config.model.decoder
    _same_length(config, "model", ("levels", "grids", "vcm", "depths"))
    _same_length(config, "model.decoder", ("features", "grids", "appearance", "channels"))
    check_choice(config, "model.conv4d", CONVOLUTIONS)
    check_choice(config, "model.aggregator", AGGREGATORS)
    check_choice(config, "model.embedding", EMBEDDINGS)
    check_choice(config, "model.decoder.kind", DECODERS)
    check_range(config, 1, math.inf, "model.grids", "model.vcm", "model.heads", "model.window")
    positive = ("grids", "heads", "window", "head_width")
    check_range(config, 1, math.inf, *(f"model.decoder.{key}" for key in positive))
    counts = (
        "model.depths",
        *(f"model.decoder.{key}" for key in ("appearance", "channels", "depth")),
    )
    check_range(config, 0, math.inf, *counts, *(f"optimizer.{key}" for key in config.optimizer))
    check_range(config, 0, math.inf, "model.priors.depth", "model.priors.sharpness")
    check_range(config, 0, MAX_SIZE, "model.edges.grid", "model.edges.steps")
    check_range(config, 1e-6, math.inf, "model.foreground_weight")
    check_range(config, 0, 0.99, "model.decoder.dropout")
    require(
        all(model.vcm) and all(len(stage) == 4 for stages in model.vcm for stage in stages),
        "Each level of model.vcm needs stages of (channels, query stride, support stride, groups).",
    )
    groups = backbones.groups(config.backbone.name)
    require(
        {*model.levels, *decoder.features} <= {*groups},
        f"model.levels and model.decoder.features must name features from {', '.join(groups)}.",
    )
    if model.priors.features:
        _check_priors(config)
    require(
        config.train.shots == config.train.queries == 1,
        "VAT trains on one support and one query. Leave train.shots and train.queries at 1, "
        "and set shots or eval.shots to score it with more.",
    )


def _check_priors(config: ConfigDict) -> None:
    priors, groups = config.model.priors, backbones.features(config.backbone.name)
    check_choice(config, "model.priors.features", groups)
    blocks = len(groups[priors.features])
    require(
        len(priors.sharpness) == blocks and priors.width > 0 and priors.width % blocks == 0,
        f"{priors.features} has {blocks} blocks, so model.priors.sharpness needs {blocks} entries, "
        f"and model.priors.width must be a multiple of {blocks}.",
    )


def _same_length(config: ConfigDict, section: str, keys: tuple[str, ...]) -> None:
    lengths = {f"{section}.{key}": len(config[f"{section}.{key}"]) for key in keys}
    require(
        len({*lengths.values()}) == 1 and all(lengths.values()),
        f"These keys need the same number of entries, at least one, but have {lengths}.",
    )
