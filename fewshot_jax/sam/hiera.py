"""SAM 2's picture encoder: Hiera (Ryali et al., 2023), whose stages begin by pooling queries."""

from typing import NamedTuple

import einops
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.backbones.dinov2 import bicubic_matrix
from fewshot_jax.layers import conv, windows
from fewshot_jax.layers.transformer import dense, mlp, normal

Grid = Float[Array, "batch _h _w _dim"]

_TRAINED_GRID = 7  # Of the position embedding.


class Stage(NamedTuple):
    depth: int
    dim: int
    heads: int
    window: int


def norm(x: Float[Array, "... dim"], name: str, epsilon: float = 1e-6) -> Float[Array, "... dim"]:
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)(x)


def _pool(x: Grid, stride: int) -> Grid:
    return einops.reduce(x, "b (h i) (w j) d -> b h w d", "max", i=stride, j=stride)


class Block(nn.Module):
    dim: int
    heads: int
    window: int  # Before pooling.
    stride: int

    @nn.compact
    def __call__(self, x: Grid) -> Grid:
        y = norm(x, "layer_norm1")
        if self.stride > 1:
            x = _pool(dense(y, self.dim, "shortcut"), self.stride)
        x += dense(self._attend(y)[:, : x.shape[1], : x.shape[2]], self.dim, "proj")
        return x + mlp(norm(x, "layer_norm2"), 4 * self.dim, "fc")

    def _attend(self, x: Grid) -> Grid:
        # It was trained to attend to its padding, so that is not masked.
        x = jnp.pad(x, [(0, 0), *((0, -side % self.window) for side in x.shape[1:3]), (0, 0)])
        q, k, v = jnp.split(dense(x, 3 * self.dim, "qkv"), 3, -1)
        q = _pool(q, self.stride) * (self.dim // self.heads) ** -0.5
        pooled, grid = self.window // self.stride, q.shape[1:3]
        q, k, v = (
            einops.rearrange(windows.partition(t, side), "b n t (h c) -> b n h t c", h=self.heads)
            for t, side in ((q, pooled), (k, self.window), (v, self.window))
        )
        y = windows.attend(q, k, v, jnp.zeros((1, 1, 1)), None)
        return windows.merge(einops.rearrange(y, "b n h t c -> b n t (h c)"), pooled, grid)


class Hiera(nn.Module):
    stages: tuple[Stage, ...]
    global_blocks: tuple[int, ...]  # Those whose window is the whole picture.

    @nn.compact
    def __call__(self, pictures: Float[Array, "batch side side 3"]) -> list[Grid]:
        """Returns each stage's output, at a quarter of the side, an eighth, and so on."""
        x = conv(pictures, self.stages[0].dim, 7, stride=4, name="patches")
        x += self._positions(x.shape[1])
        outputs, number, window = [], 0, self.stages[0].window
        for stage in self.stages:
            for _ in range(stage.depth):
                side = x.shape[1] if number in self.global_blocks else window
                stride = 1 if x.shape[-1] == stage.dim else 2
                x = Block(stage.dim, stage.heads, side, stride, name=f"block{number}")(x)
                number, window = number + 1, stage.window  # A first block has the last stage's.
            outputs.append(x)
        return outputs

    def _positions(self, side: int) -> Float[Array, "side side dim"]:
        _, dim, _, window = self.stages[0]
        whole = self.param("pos_embed", normal, (1, dim, _TRAINED_GRID, _TRAINED_GRID))
        within = self.param("pos_embed_window", normal, (1, dim, window, window))
        matrix = bicubic_matrix(_TRAINED_GRID, side)
        tiled = jnp.tile(within[0].transpose(1, 2, 0), (side // window, side // window, 1))
        return jnp.einsum("ir,jc,drc->ijd", matrix, matrix, whole[0]) + tiled
