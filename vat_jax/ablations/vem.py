"""The Volumetric Embedding Module, which cuts the volume into patches (section 3.4.1)."""

import einops
import flax.linen as nn

from fewshot_jax.errors import require
from fewshot_jax.layers import conv
from vat_jax.correlation import Correlation, formed
from vat_jax.layers import norm
from vat_jax.vcm import VCM, Volume, strides


class VEM(VCM):
    """Swin's patch embedding on four axes. It ends on the grid and channels that `stages` would."""

    @nn.compact
    def __call__(self, x: Volume | Correlation) -> Volume:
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
