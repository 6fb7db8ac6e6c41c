"""DINOv2's vision transformer (Oquab et al.), as the hub's `facebook/dinov2-*` hold it.

Its registers (Darcet et al.) are further tokens, which take over the work that otherwise leaves
artefacts in a few patches.
"""

import functools
from typing import Any

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Real

from fewshot_jax.backbones import Backbone, Features, Preprocessing
from fewshot_jax.runtime.tensors import Renames, fill_from_torch

Tokens = Float[Array, "batch tokens dim"]

PATCH = 14
_TRAINED_GRID = 37  # Of the position embedding.
_EPSILON = 1e-6

_TORCH_NAMES: Renames = (
    (r"^params/", ""),
    (r"^(cls_token|register_tokens|position_embeddings)", r"embeddings/\1"),
    (r"^patches", "embeddings/patch_embeddings/projection"),
    (r"^norm/", "layernorm/"),
    (r"^block(\d+)", r"encoder/layer/\1"),
    (r"/(query|key|value)/", r"/attention/attention/\1/"),
    (r"/proj/", "/attention/output/dense/"),
    (r"/(fc\d)/", r"/mlp/\1/"),
    (r"/(layer_scale\d)$", r"/\1/lambda1"),
)


def bicubic_matrix(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """PyTorch's bicubic weights. `jax.image.resize` has another kernel, and other borders."""
    a, taps = -0.75, np.arange(-2, old + 2)
    d = np.abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - taps)
    near, far = ((a + 2) * d - (a + 3)) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4)
    weights = np.select([d < 1, d < 2], [near, far])
    return (weights @ np.eye(old)[taps.clip(0, old - 1)]).astype(np.float32)


class Block(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, x: Tokens) -> tuple[Tokens, Tokens, Tokens]:
        """Returns its output, and its attention's keys and values."""
        dim = x.shape[-1]
        dense = functools.partial(nn.Dense, dtype=x.dtype)
        norm = functools.partial(nn.LayerNorm, _EPSILON, dtype=x.dtype)
        scale1, scale2 = (
            self.param(f"layer_scale{i}", nn.initializers.ones, (dim,)).astype(x.dtype)
            for i in (1, 2)
        )

        y = norm(name="norm1")(x)
        qkv = [dense(dim, name=name)(y) for name in ("query", "key", "value")]
        q, k, v = (einops.rearrange(t, "b t (h c) -> b h t c", h=self.heads) for t in qkv)
        logits = jnp.einsum("bhic,bhjc->bhij", q * q.shape[-1] ** -0.5, k)
        y = nn.softmax(logits.astype(jnp.float32)).astype(x.dtype) @ v
        x += scale1 * dense(dim, name="proj")(einops.rearrange(y, "b h t c -> b t (h c)"))

        y = nn.gelu(dense(4 * dim, name="fc1")(norm(name="norm2")(x)), approximate=False)
        return x + scale2 * dense(dim, name="fc2")(y), qkv[1], qkv[2]


class DINOv2(nn.Module):
    preprocess: Preprocessing
    dim: int
    depth: int
    heads: int
    registers: int = 0
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, pictures: Real[Array, "batch h w 3"]) -> Features:
        """Returns the blocks' outputs, after the final norm, in thirds: early, middle and late.

        `top` is what matches best between pictures: the first and the last of `late`, and between
        them the last two blocks' attention values. `mixed` also reaches further back, for
        textures, and takes the last block's keys, which tell small things best.
        """
        batch, *sides, _ = pictures.shape
        rows, columns = (round(side / PATCH) for side in sides)
        # Whole patches must cover the picture, or its features would not lie under its mask.
        x = self.preprocess(pictures)
        x = jax.image.resize(x, (batch, rows * PATCH, columns * PATCH, 3), "linear")
        x = nn.Conv(self.dim, (PATCH, PATCH), PATCH, "VALID", dtype=self.dtype, name="patches")(x)
        x = self._embed(x)

        norm = nn.LayerNorm(_EPSILON, dtype=self.dtype, name="norm")
        outputs, values = [], []
        for i in range(self.depth):
            x, key, value = Block(self.heads, name=f"block{i}")(x)
            outputs.append(norm(x))
            values.append(value)
        n = self.depth // 3
        groups = {"early": outputs[:n], "middle": outputs[n:-n], "late": outputs[-n:]}
        groups["top"] = [outputs[-n], *values[-2:], outputs[-1]]
        groups["mixed"] = [outputs[self.depth // 2 - 1], outputs[-n], values[-2], key, outputs[-1]]
        grid = (batch, rows, columns, self.dim)
        first = 1 + self.registers
        return {name: tuple(t[:, first:].reshape(grid) for t in ts) for name, ts in groups.items()}

    def _embed(self, x: Float[Array, "batch rows columns dim"]) -> Tokens:
        """Adds the positions, and puts the class token and any registers first."""
        batch, rows, columns, dim = x.shape
        init = nn.initializers.normal(0.02)
        token = self.param("cls_token", init, (1, 1, dim))
        table = self.param("position_embeddings", init, (1, 1 + _TRAINED_GRID**2, dim))
        positions = table[0, 1:].reshape(_TRAINED_GRID, _TRAINED_GRID, dim)
        tokens = token + table[:, :1]
        if self.registers:
            registers = self.param("register_tokens", init, (1, self.registers, dim))
            tokens = jnp.concatenate([tokens, registers], 1)
            # These models antialias, and PyTorch's kernel is then the same as JAX's.
            positions = jax.image.resize(positions, (rows, columns, dim), "cubic")
        else:
            matrices = (bicubic_matrix(_TRAINED_GRID, side) for side in (rows, columns))
            positions = jnp.einsum("ir,jc,rcd->ijd", *matrices, positions)
        patches = (x + positions).reshape(batch, -1, dim)
        return jnp.concatenate([tokens.repeat(batch, 0), patches], 1).astype(x.dtype)


def _dinov2(weights: str, **fields: Any) -> Backbone:
    fill = functools.partial(fill_from_torch, renames=_TORCH_NAMES, unused=r"mask_token$")
    return Backbone(functools.partial(DINOv2, **fields), weights, fill=fill)


_SMALL = {"dim": 384, "depth": 12, "heads": 6}
_BASE = {"dim": 768, "depth": 12, "heads": 12}
_LARGE = {"dim": 1024, "depth": 24, "heads": 16}

SMALL = _dinov2("facebook/dinov2-small", **_SMALL)
BASE = _dinov2("facebook/dinov2-base", **_BASE)
LARGE = _dinov2("facebook/dinov2-large", **_LARGE)
REGISTERS_SMALL = _dinov2("facebook/dinov2-with-registers-small", **_SMALL, registers=4)
REGISTERS_BASE = _dinov2("facebook/dinov2-with-registers-base", **_BASE, registers=4)
REGISTERS_LARGE = _dinov2("facebook/dinov2-with-registers-large", **_LARGE, registers=4)
TINY = _dinov2("random", dim=16, depth=3, heads=2)
