"""The alternatives that the paper compares VAT's parts with."""

from vat_jax.ablations.convolutions import CentrePivot
from vat_jax.ablations.tokens import Fastformer, LinearTransformer, Mixer, Transformer
from vat_jax.aggregator import Aggregator

AGGREGATORS: dict[str, type[Aggregator]] = {
    "transformer": Transformer,
    "mixer": Mixer,
    "centre_pivot": CentrePivot,
    "linear": LinearTransformer,
    "fastformer": Fastformer,
}
