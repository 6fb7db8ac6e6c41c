"""The alternatives that the paper compares VAT's parts with, by their names in a config."""

from vat_jax.ablations.centre_pivot import CentrePivot
from vat_jax.ablations.convolutional import ConvolutionalDecoder
from vat_jax.ablations.fastformer import Fastformer
from vat_jax.ablations.linear import LinearTransformer
from vat_jax.ablations.mixer import Mixer
from vat_jax.ablations.transformer import Transformer
from vat_jax.ablations.vem import VEM
from vat_jax.aggregator import Aggregator
from vat_jax.decoder import Decoder
from vat_jax.swin import Swin
from vat_jax.vcm import VCM

AGGREGATORS: dict[str, type[Aggregator]] = {
    "swin": Swin,
    "transformer": Transformer,
    "mixer": Mixer,
    "centre_pivot": CentrePivot,
    "linear": LinearTransformer,
    "fastformer": Fastformer,
}
EMBEDDINGS: dict[str, type[VCM]] = {"vcm": VCM, "vem": VEM}
DECODERS: dict[str, type[Decoder]] = {"affinity": Decoder, "convolutional": ConvolutionalDecoder}
