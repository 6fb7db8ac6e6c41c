"""Reads a config, once, and assembles the VAT that it describes."""

import dataclasses
from importlib import metadata
from typing import Any

from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config.keys import check
from fewshot_jax.errors import require
from fewshot_jax.runtime import devices
from vat_jax import ablations, memory
from vat_jax.ablations.convolutions import VEM, ConvolutionalDecoder
from vat_jax.aggregator import Aggregator
from vat_jax.checks import check_network, check_segmentation
from vat_jax.config import ADDED_KEYS as ADDED_KEYS
from vat_jax.config import KEYS as KEYS
from vat_jax.config import default_config as default_config  # Fills older saved configs.
from vat_jax.decoder import Decoder, DecoderStage
from vat_jax.kernels import KERNELS, choose
from vat_jax.lite import LiteMethod, LiteVAT
from vat_jax.lite.priors import Priors
from vat_jax.model import VAT, Level
from vat_jax.segmentation import VATMethod
from vat_jax.swin import Swin
from vat_jax.vcm import VCM, Stage

EMBEDDINGS = {"vcm": VCM, "vem": VEM}
DECODERS = {"affinity": Decoder, "convolutional": ConvolutionalDecoder}
_GROUP = "fewshot_jax.aggregators"


def aggregators() -> list[tuple[str, Any]]:
    """Returns the paper's own, its alternatives, and the entry points of installed packages."""
    entries = metadata.entry_points(group=_GROUP)
    return [("swin", Swin), *ablations.AGGREGATORS.items(), *((e.name, e) for e in entries)]


def _aggregator(name: str) -> type[Aggregator]:
    known = aggregators()
    require(
        name in dict(known),
        f"model.aggregator is {name!r}. Choose from {', '.join(dict(known))}, or install the "
        f"package that has the entry point {name!r} in the group {_GROUP}.",
    )
    found, *others = (value for key, value in known if key == name)
    require(not others, f"Several packages name an aggregator {name!r}. Rename or uninstall one.")
    found = found.load() if isinstance(found, metadata.EntryPoint) else found
    require(
        isinstance(found, type) and issubclass(found, Aggregator),
        f"The aggregator {name!r} is {found}. It must subclass vat_jax.aggregator.Aggregator.",
    )
    return found


def network(config: ConfigDict, kind: type[VAT] = VAT, **fields: Any) -> Any:
    """Returns the module that the `model` keys describe. `fields` are those that `kind` adds."""
    check_network(config)
    check("kernels", config.kernels, ("auto", *KERNELS))
    m, d = config.model, config.model.decoder
    vcms = [tuple(Stage(*stage) for stage in stages) for stages in m.vcm]
    levels = zip(m.levels, m.grids, vcms, m.depths, strict=True)
    stages = tuple(map(DecoderStage, d.features, d.grids, d.appearance, d.channels))
    kernels = choose(config.kernels, devices.platform(), config.dtype)
    budget = 0 if config.lean else min(kernels.budget, memory.budget())
    return kind(
        tuple(Level(*level, m.centre) for level in levels),
        DECODERS[d.kind](stages, d.depth, d.heads, d.window, d.head_width, d.dropout),
        heads=m.heads,
        window=m.window,
        conv4d=m.conv4d,
        kernels=dataclasses.replace(kernels, budget=budget),
        embedding=EMBEDDINGS[m.embedding],
        aggregator=_aggregator(m.aggregator),
        guidance=m.guidance,
        residual=m.residual,
        **fields,
    )


def build(config: ConfigDict) -> VATMethod:
    check_segmentation(config)
    m = config.model
    fields = {
        "backbone": backbones.build(config.backbone.name, dtype=config.dtype),
        "image_size": config.image_size,
        "groups": (*m.levels, *m.decoder.features, *filter(None, [m.priors.features])),
        "foreground_weight": m.foreground_weight,
        "device_bytes": memory.capacity(),
        **config.optimizer,
    }
    if not (m.background or m.priors.features or m.edges.grid):
        return VATMethod(model=network(config), **fields)
    priors = Priors(**m.priors) if m.priors.features else None
    model = network(config, LiteVAT, background=m.background, priors=priors, edge_grid=m.edges.grid)
    return LiteMethod(model=model, edge_steps=m.edges.steps, **fields)
