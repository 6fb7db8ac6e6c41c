"""The Swin Transformer (Liu et al., 2021), as the hub's `microsoft/swin-*` hold it."""

import functools
from typing import Any

import einops
import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from fewshot_jax.backbones import Backbone, Features, Preprocessing
from fewshot_jax.layers import EPSILON, windows
from fewshot_jax.layers.transformer import dense, feed_forward, norm, normal
from fewshot_jax.runtime.tensors import Renames, fill_from_torch

Map = Float[Array, "batch h w dim"]
Resized = Float[Array, "batch h2 w2 features"]

_PATCH = 4
_TORCH_NAMES: Renames = (
    (r"^params/", "swin/"),
    (r"/patches/", "/embeddings/patch_embeddings/projection/"),
    (r"/norm/", "/embeddings/norm/"),
    (r"/merge(\d)_(\w+)", r"/encoder/layers/\1/downsample/\2"),
    (r"/block(\d)_", r"/encoder/layers/\1/blocks/"),
    (r"/(query|key|value)/", r"/attention/self/\1/"),
    (r"/bias_table$", "/attention/self/relative_position_bias_table"),
    (r"/proj/", "/attention/output/dense/"),
    (r"/norm1/", "/layernorm_before/"),
    (r"/norm2/", "/layernorm_after/"),
    (r"/fc1/", "/intermediate/dense/"),
    (r"/fc2/", "/output/dense/"),
)
_TORCH_UNUSED = r"^classifier\.|^swin\.layernorm\.|relative_position_index$"


def _pad(x: Map, multiple: int) -> Float[Array, "batch h2 w2 dim"]:
    """Adds zeros below and on the right."""
    return jnp.pad(x, [(0, 0), *((0, -side % multiple) for side in x.shape[1:3]), (0, 0)])


def _merge(x: Map, name: str) -> Resized:
    x = einops.rearrange(_pad(x, 2), "b (h i) (w j) d -> b h w (j i d)", i=2, j=2)
    reduce = nn.Dense(x.shape[-1] // 2, use_bias=False, dtype=x.dtype, name=f"{name}_reduction")
    return reduce(norm(x, f"{name}_norm"))


class Block(nn.Module):
    """Unlike `windows.SwinBlock`, it takes any grid: it pads between the norm and the attention."""

    heads: int
    window: int
    shift: int

    @nn.compact
    def __call__(self, x: Map) -> Map:
        _, h, w, dim = x.shape
        table = self.param("bias_table", normal, ((2 * self.window - 1) ** 2, self.heads))
        bias = table.T[:, windows.relative_positions(self.window, 2)]

        y = _pad(norm(x, "norm1"), self.window)
        grid = y.shape[1:3]
        regions = windows.wrapped_regions(grid, self.window, self.shift) if self.shift else None
        y = windows.partition(jnp.roll(y, -self.shift, (1, 2)), self.window)
        q, k, v = (
            einops.rearrange(dense(y, dim, name), "b n t (h c) -> b n h t c", h=self.heads)
            for name in ("query", "key", "value")
        )
        y = windows.attend(q * q.shape[-1] ** -0.5, k, v, bias, regions)
        y = windows.merge(einops.rearrange(y, "b n h t c -> b n t (h c)"), self.window, grid)
        y = jnp.roll(y, self.shift, (1, 2))[:, :h, :w]
        return feed_forward(x + dense(y, dim, "proj"))


class SwinTransformer(nn.Module):
    preprocess: Preprocessing
    dim: int  # Of the first stage. Each further stage doubles it, and the heads.
    heads: int
    depths: tuple[int, ...]
    window: int = 7
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, pictures: Real[Array, "batch h w 3"]) -> Features:
        """Returns each block's output, in groups that are named as ResNet's of the same stride."""
        x = _pad(self.preprocess(pictures), _PATCH)
        x = nn.Conv(self.dim, (_PATCH,) * 2, _PATCH, "VALID", dtype=self.dtype, name="patches")(x)
        x = norm(x, "norm")

        # Dense prediction adds a fresh LayerNorm to each stage. On a frozen network, it stays so.
        standardise = nn.LayerNorm(EPSILON, self.dtype, use_bias=False, use_scale=False)
        features: Features = {}
        for i, depth in enumerate(self.depths):
            x = _merge(x, f"merge{i - 1}") if i else x
            shift = self.window // 2 if min(x.shape[1:3]) > self.window else 0
            outputs = []
            for j in range(depth):
                x = Block(self.heads * 2**i, self.window, j % 2 * shift, name=f"block{i}_{j}")(x)
                outputs.append(standardise(x))
            features[f"conv{i + 2}"] = tuple(outputs)
        return features


def _swin(weights: str, **fields: Any) -> Backbone:
    fill = functools.partial(fill_from_torch, renames=_TORCH_NAMES, unused=_TORCH_UNUSED)
    return Backbone(functools.partial(SwinTransformer, **fields), weights, fill=fill)


TINY = _swin("microsoft/swin-tiny-patch4-window7-224", dim=96, heads=3, depths=(2, 2, 6, 2))
BASE = _swin("microsoft/swin-base-patch4-window7-224", dim=128, heads=4, depths=(2, 2, 18, 2))
