"""The Hypercorrelation Squeeze Network, in the order of the paper's section 4."""

from typing import NamedTuple

import flax.linen as nn
from jaxtyping import Array, Bool, Float

from fewshot_jax.backbones import Features
from fewshot_jax.errors import require
from fewshot_jax.layers import EPSILON, conv, resize
from fewshot_jax.layers.correlation import Embedded, Volume, correlate, masked


class Level(NamedTuple):
    features: str  # The backbone's group that it correlates.
    kernels: tuple[int, ...]
    strides: tuple[int, ...]


class CentrePivot(nn.Module):
    """A 4D convolution with only the taps at its centre in the query or the support; norm; ReLU."""

    channels: int
    size: int = 3
    stride: int = 1  # Over the support.

    @nn.compact
    def __call__(self, x: Volume) -> Embedded:
        centres = x[:, :, :, :: self.stride, :: self.stride].transpose(0, 3, 4, 1, 2, 5)
        y = conv(centres, self.channels, self.size, name="query").transpose(0, 3, 4, 1, 2, 5)
        y += conv(x, self.channels, self.size, stride=self.stride, name="support")
        norm = nn.GroupNorm(4, epsilon=EPSILON, dtype=x.dtype, use_fast_variance=False, name="norm")
        return nn.relu(norm(y))


class HSNet(nn.Module):
    levels: tuple[Level, ...]  # From coarse to fine.
    channels: tuple[int, ...]

    @nn.compact
    def __call__(
        self, query: Features, support: Features, mask: Bool[Array, "batch H W"]
    ) -> Float[Array, "batch h w 2"]:
        """Returns logits on twice the finest level's grid, background first."""
        width, coarser = self.channels[-1], None
        for i, level in enumerate(self.levels):
            x = correlate(query[level.features], masked(support[level.features], mask))
            for j, layer in enumerate(zip(self.channels, *level[1:], strict=True)):
                x = CentrePivot(*layer, name=f"squeeze{i}_{j}")(x)
            if coarser is not None:
                require(
                    x.shape[3:5] == coarser.shape[3:5],
                    f"model.strides must bring all levels to one support grid, but {level.features}"
                    f" has {x.shape[3:5]} and the level before it {coarser.shape[3:5]}.",
                )
                x += resize(coarser, x.shape[1:3], axes=(1, 2))
                for j in range(len(self.channels)):
                    x = CentrePivot(width, name=f"mix{i}_{j}")(x)
            coarser = x

        x = nn.relu(conv(x.mean((3, 4)), width, 3, name="decoder0"))
        x = nn.relu(conv(x, width // 2, 3, name="decoder1"))
        x = resize(x, (2 * x.shape[1], 2 * x.shape[2]))
        return conv(nn.relu(conv(x, width // 2, 3, name="decoder2")), 2, 3, name="decoder3")
