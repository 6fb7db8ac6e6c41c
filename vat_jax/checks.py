"""Refuses a config whose keys do not fit each other, or its backbone."""

from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config.keys import check
from fewshot_jax.errors import require


def check_network(config: ConfigDict) -> None:
    """Refuses what VAT cannot run. Its modules check that their sizes fit together."""
    model, decoder = config.model, config.model.decoder
    _same_length(config, "model", ("levels", "grids", "vcm", "depths"))
    _same_length(config, "model.decoder", ("features", "grids", "appearance", "channels"))
    require(
        all(model.vcm) and all(len(stage) == 4 for stages in model.vcm for stage in stages),
        "Each level of model.vcm needs stages of (channels, query stride, support stride, groups).",
    )
    groups = backbones.groups(config.backbone.name)
    require(
        {*model.levels, *decoder.features} <= {*groups},
        f"model.levels and model.decoder.features must name features from {', '.join(groups)}.",
    )


def check_segmentation(config: ConfigDict) -> None:
    require(
        config.train.queries == 1,
        "VAT trains on one query in each episode. Leave train.queries at 1, and raise "
        "train.batch_size for more queries in a step.",
    )
    priors, groups = config.model.priors, backbones.features(config.backbone.name)
    if not priors.features:
        return
    check("model.priors.features", priors.features, groups)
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
