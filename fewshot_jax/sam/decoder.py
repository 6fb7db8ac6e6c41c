"""SAM 2's mask decoder, in which a prompt's tokens and a picture's cells attend to each other."""

import functools
from typing import NamedTuple

import einops
import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fewshot_jax.layers import EPSILON, windows
from fewshot_jax.layers.transformer import dense, gelu, normal
from fewshot_jax.sam import hiera

Rows = Float[Array, "_rows dim"]

CANDIDATES = 4
_norm = functools.partial(hiera.norm, epsilon=EPSILON)


class Features(NamedTuple):
    """An encoded picture, at a quarter, an eighth and a sixteenth of its side."""

    fine: Float[Array, "_h _w _dim"]
    middle: Float[Array, "_h _w _dim"]
    coarse: Float[Array, "_h _w _dim"]


class Candidates(NamedTuple):
    """The first is for a prompt that leaves no doubt. The others are readings of one that does."""

    logits: Float[Array, "candidates h w"]
    scores: Float[Array, " candidates"]  # The IoU that the model expects of each.


class Attention(nn.Module):
    heads: int
    narrowing: int = 2

    @nn.compact
    def __call__(self, q: Rows, k: Rows, v: Rows, valid: Bool[Array, " keys"] | None) -> Rows:
        dim, width = q.shape[-1], q.shape[-1] // self.narrowing
        q, k, v = (
            einops.rearrange(dense(x, width, f"{name}_proj"), "t (h c) -> 1 1 h t c", h=self.heads)
            for x, name in zip((q, k, v), "qkv", strict=True)
        )
        bias = jnp.zeros(1) if valid is None else jnp.where(valid, 0, -jnp.inf)
        y = windows.attend(q * q.shape[-1] ** -0.5, k, v, bias[None, None], None)
        return dense(einops.rearrange(y, "1 1 h t c -> t (h c)"), dim, "o_proj")


class Perceptron(nn.Module):
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "*rows dim"]) -> Float[Array, "*rows width"]:
        x = dense(x, self.widths[0], "proj_in")
        for i, width in enumerate(self.widths[1:-1]):
            x = dense(nn.relu(x), width, f"layers_{i}")
        return dense(nn.relu(x), self.widths[-1], "proj_out")


class TwoWayBlock(nn.Module):
    heads: int
    first: bool

    @nn.compact
    def __call__(
        self, x: Rows, cells: Rows, prompt: Rows, places: Rows, valid: Bool[Array, " tokens"]
    ) -> tuple[Rows, Rows]:
        """`prompt` is the position of the tokens `x`, and `places` that of the cells."""
        dim = x.shape[-1]
        among = Attention(self.heads, 1, name="self_attn")
        x = among(x, x, x, valid) if self.first else x + among(x + prompt, x + prompt, x, valid)
        x = _norm(x, "layer_norm1")
        read = Attention(self.heads, name="cross_attn_token_to_image")
        x = _norm(x + read(x + prompt, cells + places, cells, None), "layer_norm2")
        x = _norm(x + Perceptron((8 * dim, dim), name="mlp")(x), "layer_norm3")
        write = Attention(self.heads, name="cross_attn_image_to_token")
        return x, _norm(cells + write(cells + places, x + prompt, x, valid), "layer_norm4")


class TwoWayTransformer(nn.Module):
    heads: int

    @nn.compact
    def __call__(
        self, prompt: Rows, cells: Rows, places: Rows, valid: Bool[Array, " tokens"]
    ) -> tuple[Rows, Rows]:
        x = prompt
        for i in range(2):
            block = TwoWayBlock(self.heads, first=i == 0, name=f"layers_{i}")
            x, cells = block(x, cells, prompt, places, valid)
        read = Attention(self.heads, name="final_attn_token_to_image")
        x += read(x + prompt, cells + places, cells, None)
        return _norm(x, "layer_norm_final_attn"), cells


class Doubling(nn.Module):
    """A transposed 2 × 2 convolution of stride 2, as one matrix product."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "h w dim"]) -> Float[Array, "2*h 2*w features"]:
        kernel = self.param("kernel", normal, (2, 2, self.features, x.shape[-1]))
        y = x.reshape(-1, x.shape[-1]) @ kernel.reshape(-1, x.shape[-1]).T
        y = einops.rearrange(y, "(h w) (i j d) -> (h i) (w j) d", h=len(x), i=2, j=2)
        return y + self.param("bias", nn.initializers.zeros, (self.features,))


class Decoder(nn.Module):
    heads: int

    @nn.compact
    def __call__(
        self,
        features: Features,
        places: Float[Array, "h w dim"],
        prompt: Float[Array, "slots dim"],
        valid: Bool[Array, " slots"],
    ) -> Candidates:
        dim = prompt.shape[-1]
        counts = {"obj_score_token": 1, "iou_token": 1, "mask_tokens": CANDIDATES}
        own = [self.param(name, normal, (count, dim)) for name, count in counts.items()]
        x, cells = TwoWayTransformer(self.heads, name="transformer")(
            jnp.concatenate([*own, prompt]),
            features.coarse.reshape(-1, dim),
            places.reshape(-1, dim),
            jnp.pad(valid, (sum(counts.values()), 0), constant_values=True),
        )

        y = Doubling(dim // 4, name="upscale_conv1")(cells.reshape(places.shape)) + features.middle
        y = gelu(hiera.norm(y, "upscale_layer_norm"))
        y = gelu(Doubling(dim // 8, name="upscale_conv2")(y) + features.fine)
        filters = [
            Perceptron((dim, dim, dim // 8), name=f"output_hypernetworks_mlps_{i}")(x[2 + i])
            for i in range(CANDIDATES)
        ]
        scores = Perceptron((dim, dim, CANDIDATES), name="iou_prediction_head")(x[1])
        return Candidates(jnp.einsum("nd,hwd->nhw", jnp.stack(filters), y), nn.sigmoid(scores))
