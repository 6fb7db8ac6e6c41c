"""Volumetric Aggregation with Transformers, in the order of the paper's section 3.

`apply(..., mutable="intermediates")` also returns each level's `correlation`, `embedded` and
`aggregated` volumes and the decoder's `stages`; `mutable="attention"`, Swin's attention maps.
"""

from typing import NamedTuple

import flax.linen as nn
from jaxtyping import Array, Bool, Float

from fewshot_jax.backbones import Features
from fewshot_jax.errors import require
from fewshot_jax.layers import resize
from fewshot_jax.layers.correlation import (
    Blocks,
    Correlation,
    Pooled,
    Volume,
    keep_formed,
    masked,
    on_grid,
)
from fewshot_jax.protocols import Keys
from vat_jax.aggregator import Aggregator
from vat_jax.decoder import Decoder, Map
from vat_jax.kernels import PLAIN, Kernels
from vat_jax.swin import Swin
from vat_jax.vcm import VCM, Stage

Mask = Bool[Array, "batch H W"] | None
Logits = Float[Array, "batch grid grid 2"]  # On the decoder's last grid, background first.


class Level(NamedTuple):
    features: str  # The backbone's group that this level correlates.
    grid: int  # The side that those features are resized to.
    stages: tuple[Stage, ...]  # Of its VCM.
    depth: int  # Of its VTM.
    centre: bool = False  # See `on_grid`.

    @property
    def resized(self) -> str:
        """Names its features on its grid, as no backbone would name a group."""
        return f"{self.features} on a grid of {self.grid}{', centred' * self.centre}"


class VAT(nn.Module):
    levels: tuple[Level, ...]  # From coarse to fine.
    decoder: Decoder
    heads: int = 4
    window: int = 4
    conv4d: str = "separable"
    kernels: Kernels = PLAIN
    # What the paper's ablations replace or turn off.
    embedding: type[VCM] = VCM
    aggregator: type[Aggregator] = Swin
    guidance: bool = True
    residual: bool = True

    @nn.nowrap
    def on_grids(self, features: Features) -> Features:
        """3.3: resizes each level's features. Given its own results, it has nothing left to do."""
        return {
            level.resized: features.get(level.resized)
            or tuple(on_grid(features[level.features], level.grid, level.centre))
            for level in self.levels
        }

    @nn.nowrap
    def correlate(self, query: Blocks, support: Blocks, mask: Mask) -> Volume | Correlation:
        """3.3: correlates the query with the support, masked if there is a mask."""
        return self.kernels.correlate(query, support if mask is None else masked(support, mask))

    @nn.compact
    def pyramid(self, query: Features, support: Features, mask: Mask) -> Map:
        """3.4: embeds and aggregates each level, and averages the finest over the support."""
        query, support, coarser = self.on_grids(query), self.on_grids(support), None
        for i, level in enumerate(self.levels):
            cost = self.correlate(query[level.resized], support[level.resized], mask)
            self.sow("intermediates", "correlation", cost, reduce_fn=keep_formed)
            x = self.embedding(level.stages, self.conv4d, self.kernels, name=f"vcm{i}")(cost)
            self.sow("intermediates", "embedded", x)
            x = self.aggregate(add_coarser(x, coarser) if self.guidance else x, i)
            self.sow("intermediates", "aggregated", x)
            if not self.guidance:
                x = add_coarser(x, coarser)  # Or it would never reach the decoder.
            coarser = x
        return x.mean(axis=(3, 4))

    @nn.nowrap
    def aggregate(self, x: Volume, level: int) -> Pooled:
        """3.4.3: the 4D Swin transformer, with a residual around it."""
        depth, finest = self.levels[level].depth, level == len(self.levels) - 1
        vtm = self.aggregator(depth, self.heads, self.window, self.kernels, name=f"vtm{level}")
        x, y = vtm.before_mean(x) if finest and self.guidance else (x, vtm(x))
        return x + y if self.residual else y

    def __call__(
        self, query: Features, support: Features, mask: Mask = None, dropout_keys: Keys = None
    ) -> Logits:
        """3.5: decodes the aggregated cost with the query's appearance."""
        return self.decoder(self.pyramid(query, support, mask), query, dropout_keys, self.kernels)

    @nn.nowrap
    def plain(self) -> "VAT":
        """Returns the model without the kernels whose gradients are written by hand."""
        return self.clone(kernels=PLAIN)


def add_coarser(x: Volume, coarser: Array | None) -> Volume:
    if coarser is None:
        return x
    require(
        x.shape[3:] == coarser.shape[3:],
        "Every level's VCM must end with the same support grid and channels, but one gives "
        f"{coarser.shape[3:]} and the next {x.shape[3:]}. Change model.grids or model.vcm.",
    )
    return x + resize(coarser, x.shape[1:3], axes=(1, 2))
