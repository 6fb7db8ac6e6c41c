"""The alternatives that are made of convolutions: an aggregator, an embedding and a decoder."""

import einops
import flax.linen as nn

from fewshot_jax.errors import require
from fewshot_jax.layers import conv
from fewshot_jax.layers.correlation import Correlation, Embedded, Volume, formed
from fewshot_jax.layers.transformer import norm
from vat_jax.aggregator import Aggregator
from vat_jax.decoder import Decoder, Map
from vat_jax.kernels import Kernels
from vat_jax.vcm import VCM, Stage, strides


class CentrePivot(Aggregator):
    """HSNet's (Min et al., 2021): the taps of a 3⁴ kernel at its centre in the query or support.

    Without strides, that is just what a stage of the released VCM does.
    """

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        stage = Stage(x.shape[-1], query_stride=1, support_stride=1, groups=4)
        return VCM((stage,) * self.depth, "separable", name="centre_pivot")(x)


class VEM(VCM):
    """Section 3.4.1: Swin's patches on four axes, with the grid and channels of `stages`."""

    @nn.compact
    def __call__(self, x: Volume | Correlation) -> Embedded:
        x = formed(x)
        query, support = strides(self.stages)
        require(
            x.shape[1] % query == x.shape[3] % support == 0,
            f"Patches of {query} in the query and {support} in the support do not tile the "
            f"{list(x.shape[1:-1])} grid of {self.name}. Change model.grids or model.vcm.",
        )
        pattern = "b (hq i) (wq j) (hs k) (ws l) d -> b hq wq hs ws (i j k l d)"
        patches = einops.rearrange(x, pattern, i=query, j=query, k=support, l=support)
        return norm(conv(patches, self.stages[-1].channels, 1, name="proj"), "norm")


class ConvolutionalDecoder(Decoder):
    """Has HSNet's 3×3 convolutions where VAT's has attention."""

    @nn.nowrap
    def refine(self, x: Map, stage: int, kernels: Kernels) -> Map:
        for i in range(self.depth):
            x = nn.relu(conv(x, x.shape[-1], 3, name=f"conv{stage}_{i}"))
        return x
