"""The Pyramid Vision Transformer, version 2 (Wang et al., 2022), as `timm/pvt_v2_*` hold it."""

import functools
from typing import Any, NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from fewshot_jax.backbones import Backbone, Features, Preprocessing
from fewshot_jax.layers import conv
from fewshot_jax.layers.transformer import dense, gelu, norm
from fewshot_jax.runtime.tensors import Renames, fill_from_torch

Map = Float[Array, "batch h w dim"]

_EPSILON = 1e-6  # Of the norms between blocks. Those after a convolution keep PyTorch's default.
_TORCH_NAMES: Renames = (
    (r"^params/", ""),
    (r"^embed0_", "patch_embed/"),
    (r"^embed(\d)_", r"stages/\1/downsample/"),
    (r"^norm(\d)", r"stages/\1/norm"),
    (r"^(block\w+)/(q|kv|sr|norm|proj)/", r"\1/attn/\2/"),
    (r"/(fc\d|dwconv)/", r"/mlp/\1/"),
    (r"^block(\d)_", r"stages/\1/blocks/"),
)


class Stage(NamedTuple):
    dim: int
    heads: int
    reduction: int  # The side of the cells that give one key and one value.
    expansion: int  # Of the feed-forward layer.


_STAGES = (Stage(64, 1, 8, 8), Stage(128, 2, 4, 8), Stage(320, 5, 2, 4), Stage(512, 8, 1, 4))


def _depthwise(x: Map, kernel: Float[Array, "3 3 1 dim"], *_: Any, **__: Any) -> Map:
    """As nine shifted products.

    On B2's four grids at 473 pixels, XLA's grouped convolution took 9 to 21 times the CPU time.
    """
    h, w = x.shape[1:3]
    padded = jnp.pad(x.astype(jnp.float32), ((0, 0), (1, 1), (1, 1), (0, 0)))
    taps = (padded[:, i : i + h, j : j + w] * kernel[i, j, 0] for i, j in np.ndindex(3, 3))
    return functools.reduce(jnp.add, taps).astype(x.dtype)


class Block(nn.Module):
    stage: Stage

    @nn.compact
    def __call__(self, x: Map) -> Map:
        x += self._attend(nn.LayerNorm(_EPSILON, x.dtype, name="norm1")(x))
        width = self.stage.expansion * self.stage.dim
        y = dense(nn.LayerNorm(_EPSILON, x.dtype, name="norm2")(x), width, "fc1")
        grouped = functools.partial(nn.Conv, dtype=x.dtype, conv_general_dilated=_depthwise)
        y = grouped(width, (3, 3), feature_group_count=width, name="dwconv")(y)
        return x + dense(gelu(y), self.stage.dim, "fc2")

    @nn.nowrap
    def _attend(self, x: Map) -> Map:
        """Spatial-reduction attention: every position attends to a coarser grid."""
        dim, heads, side, _ = self.stage
        cells = x
        if side > 1:
            cells = norm(
                nn.Conv(dim, (side, side), side, "VALID", dtype=x.dtype, name="sr")(x), "norm"
            )
        q, k, v = (
            einops.rearrange(t, "b y x (h c) -> b (y x) h c", h=heads)
            for t in (dense(x, dim, "q"), *jnp.split(dense(cells, 2 * dim, "kv"), 2, -1))
        )
        return dense(jax.nn.dot_product_attention(q, k, v).reshape(x.shape), dim, "proj")


class PVT(nn.Module):
    preprocess: Preprocessing
    depths: tuple[int, ...]
    stages: tuple[Stage, ...] = _STAGES
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, pictures: Real[Array, "batch h w 3"]) -> Features:
        """Returns each block's output after its stage's norm, in groups named as ResNet's."""
        x = self.preprocess(pictures).astype(self.dtype)
        features: Features = {}
        for i, (stage, depth) in enumerate(zip(self.stages, self.depths, strict=True)):
            stride = 2 if i else 4  # The patches overlap.
            x = conv(x, stage.dim, 2 * stride - 1, stride=stride, name=f"embed{i}_proj")
            x = norm(x, f"embed{i}_norm")
            last = nn.LayerNorm(_EPSILON, self.dtype, name=f"norm{i}")
            outputs = []
            for j in range(depth):
                x = Block(stage, name=f"block{i}_{j}")(x)
                outputs.append(last(x))
            x = outputs[-1]
            features[f"conv{i + 2}"] = tuple(outputs)
        return features


def _pvt(weights: str, depths: tuple[int, ...]) -> Backbone:
    fill = functools.partial(fill_from_torch, renames=_TORCH_NAMES, unused=r"^head\.")
    return Backbone(functools.partial(PVT, depths=depths), weights, fill=fill)


B2 = _pvt("timm/pvt_v2_b2.in1k", (3, 4, 6, 3))
B3 = _pvt("timm/pvt_v2_b3.in1k", (3, 4, 18, 3))
