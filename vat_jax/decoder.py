"""The affinity-aware transformer decoder (section 3.5)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from fewshot_jax.backbones import Features
from fewshot_jax.layers import conv, resize
from fewshot_jax.layers.transformer import norm
from fewshot_jax.protocols import Keys
from vat_jax.kernels import PLAIN, Kernels
from vat_jax.swin import Swin

Map = Float[Array, "batch h w dim"]


class DecoderStage(NamedTuple):
    features: str  # The backbone's group that gives the query's appearance.
    grid: int
    appearance: int  # Channels of the appearance embedding; 0 turns it off.
    channels: int  # Of the 1×1 convolution that ends the stage; 0 for none.


def drop_channels(x: Map, rate: float, keys: Key[Array, " batch"], stage: int) -> Map:
    """Each episode has its own key, so that what it loses does not depend on its batch."""

    def draw(key: Key[Array, ""]) -> Array:
        return jax.random.bernoulli(jax.random.fold_in(key, stage), 1 - rate, (1, 1, x.shape[-1]))

    return jnp.where(jax.vmap(draw)(keys), x / (1 - rate), 0)


class Decoder(nn.Module):
    stages: tuple[DecoderStage, ...]
    depth: int = 2
    heads: int = 4
    window: int = 8
    head_width: int = 32
    dropout: float = 0.5  # Of the appearance channels, in every stage but the last.
    relu_first: bool = False  # The matching model rectifies the appearance before it resizes it.

    @nn.compact
    def __call__(
        self, x: Map, query: Features, keys: Keys, kernels: Kernels = PLAIN
    ) -> Float[Array, "batch grid grid 2"]:
        for i, stage in enumerate(self.stages):
            grid = (stage.grid, stage.grid)
            x = resize(x, grid)
            if stage.appearance:
                # A 1×1 convolution commutes with resizing, and leaves less to resize.
                y = conv(query[stage.features][-1], stage.appearance, 1, name=f"appearance{i}")
                y = resize(nn.relu(y), grid) if self.relu_first else nn.relu(resize(y, grid))
                if keys is not None and i < len(self.stages) - 1:
                    y = drop_channels(y, self.dropout, keys, i)
                x = jnp.concatenate([x, y], axis=-1)
            x = self.refine(x, i, kernels)
            if stage.channels:
                x = conv(x, stage.channels, 1, name=f"reduce{i}")
            self.sow("intermediates", "stages", x)
        x = nn.relu(conv(x, self.head_width, 3, name="head0"))
        return conv(x, 2, 3, name="head1").astype(jnp.float32)

    @nn.nowrap
    def refine(self, x: Map, stage: int, kernels: Kernels) -> Map:
        y = Swin(self.depth, self.heads, self.window, kernels, name=f"swin{stage}")(x)
        return x + norm(y, f"norm{stage}")
