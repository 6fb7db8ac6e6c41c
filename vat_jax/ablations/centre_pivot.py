"""HSNet's centre-pivot 4D convolutions (Min et al., 2021), as in its mixing blocks."""

import flax.linen as nn

from vat_jax.aggregator import Aggregator
from vat_jax.vcm import VCM, Stage, Volume


class CentrePivot(Aggregator):
    """Keeps the taps of a 3⁴ kernel that are at its centre in the query or in the support.

    Without strides, that is just what a stage of the released VCM does.
    """

    @nn.compact
    def __call__(self, x: Volume) -> Volume:
        stage = Stage(x.shape[-1], query_stride=1, support_stride=1, groups=4)
        return VCM((stage,) * self.depth, "separable", name="centre_pivot")(x)
