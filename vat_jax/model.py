"""Volumetric Aggregation with Transformers, in the order of the paper's section 3.

`apply(..., mutable="intermediates")` also returns each level's `correlation`, `embedded` and
`aggregated` volumes and the decoder's `stages`; `mutable="attention"`, Swin's attention maps.
"""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Key

from fewshot_jax.backbones.features import Features
from fewshot_jax.errors import require
from fewshot_jax.layers import resize
from vat_jax.aggregator import Aggregator, support_mean
from vat_jax.correlation import Correlation, by_side, correlate, formed, masked, on_grid
from vat_jax.decoder import Decoder
from vat_jax.positions import Positions
from vat_jax.priors import Classifiers, Priors
from vat_jax.swin import Swin
from vat_jax.vcm import VCM, Stage, Volume


class Level(NamedTuple):
    features: str  # The backbone's group that this level correlates.
    grid: int  # The side that those features are resized to.
    stages: tuple[Stage, ...]  # Of its VCM.
    depth: int  # Of its VTM.


class VAT(nn.Module):
    levels: tuple[Level, ...]  # From coarse to fine.
    decoder: Decoder
    heads: int = 4
    window: int = 4
    conv4d: str = "separable"
    centre: bool = False
    chunk: int | None = None
    # Beyond the paper, for the bundled model.
    background: bool = False
    priors: Priors | None = None
    positions: bool = False  # The matching model's.
    # What the paper's ablations replace or turn off.
    embedding: type[VCM] = VCM
    aggregator: type[Aggregator] = Swin
    guidance: bool = True
    residual: bool = True
    tuned: bool = False  # Runs the VCM in its form for a CPU. `chunk` tunes the Swin blocks.

    @nn.compact
    def __call__(
        self,
        query: Features,
        support: Features,
        mask: Bool[Array, "batch h w"] | None = None,
        dropout_keys: Key[Array, " batch"] | None = None,
        classifiers: Classifiers = (),
    ) -> Float[Array, "batch grid grid 2"]:
        """Returns logits on the decoder's last grid, background first."""
        watched = self.is_mutable_collection("intermediates")
        coarser = None
        for i, level in enumerate(self.levels):
            # 3.3: correlate the query with the support, masked if there is a mask.
            q, s = (on_grid(f[level.features], level.grid, self.centre) for f in (query, support))
            cost: Volume | Correlation
            if mask is not None and self.background:
                cost = by_side(correlate(q, s), mask)
            else:
                cost = Correlation(q, s if mask is None else masked(s, mask))
            if watched:
                self.sow("intermediates", "correlation", formed(cost))

            # 3.4.2: embed the volume with overlapping convolutions.
            x = self.embedding(level.stages, self.conv4d, self.tuned, name=f"vcm{i}")(cost)
            self.sow("intermediates", "embedded", x)

            # 3.4.3: aggregate it with the 4D Swin transformer, guided by the coarser level.
            if coarser is not None and self.guidance:
                x = add_coarser(x, coarser)
            if self.positions:
                x = Positions(name=f"positions{i}")(x)
            vtm = self.aggregator(level.depth, self.heads, self.window, self.chunk, name=f"vtm{i}")
            if i == len(self.levels) - 1 and self.guidance and not watched:
                # Only its mean over the support is read, and that costs less than all of it.
                x = support_mean(x) + vtm.pooled(x) if self.residual else vtm.pooled(x)
            else:
                x = x + vtm(x) if self.residual else vtm(x)
            self.sow("intermediates", "aggregated", x)
            if coarser is not None and not self.guidance:
                x = add_coarser(x, coarser)  # Or it would never reach the decoder.
            coarser = x

        # 3.5: pool over the support, and decode with the query's appearance.
        x = x.mean(axis=(3, 4))
        if self.priors:
            x = self.priors(x, query, classifiers)
        return self.decoder(x, query, dropout_keys).astype(jnp.float32)

    @nn.nowrap
    def plain(self) -> "VAT":
        """Returns the model without its tuned pieces, whose gradients are written by hand."""
        return self.clone(tuned=False, chunk=None, decoder=self.decoder.clone(chunk=None))


def add_coarser(x: Volume, coarser: Volume) -> Volume:
    require(
        x.shape[3:] == coarser.shape[3:],
        "Every level's VCM must end with the same support grid and channels, but one gives "
        f"{coarser.shape[3:]} and the next {x.shape[3:]}. Change model.grids or model.vcm.",
    )
    return x + resize(coarser, x.shape[1:3], axes=(1, 2))
