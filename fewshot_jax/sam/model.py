"""SAM 2 for pictures: `encode` runs once for each picture, and `decode` for each prompt."""

import enum

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from fewshot_jax.backbones import Preprocessing
from fewshot_jax.layers import conv
from fewshot_jax.layers.transformer import normal
from fewshot_jax.sam.decoder import Candidates, Decoder, Features
from fewshot_jax.sam.hiera import Hiera, Stage


class Kind(enum.IntEnum):
    """What a slot of a prompt holds."""

    NEGATIVE = 0
    POSITIVE = 1
    TOP_LEFT = 2
    BOTTOM_RIGHT = 3
    END = 4  # Every prompt has one, as in training.
    UNUSED = 5  # Nothing attends to it, so one program serves any number of points.


class Encoder(nn.Module):
    stages: tuple[Stage, ...]
    global_blocks: tuple[int, ...]
    dim: int

    @nn.compact
    def __call__(self, picture: Real[Array, "side side 3"]) -> Features:
        backbone = Hiera(self.stages, self.global_blocks, name="backbone")
        top, coarse, middle, fine = (
            conv(x, self.dim, 1, name=f"neck{i}")
            for i, x in enumerate(backbone(Preprocessing()(picture)[None])[::-1])
        )
        coarse += top.repeat(2, 1).repeat(2, 2)
        # These say that there is no earlier frame, and no earlier mask.
        coarse += self.param("no_memory_embedding", normal, (1, 1, self.dim))
        coarse += self.param("no_mask_embed", normal, (1, self.dim))
        return Features(
            conv(fine, self.dim // 8, 1, name="conv_s0")[0],
            conv(middle, self.dim // 4, 1, name="conv_s1")[0],
            coarse[0],
        )


class PromptEncoder(nn.Module):
    dim: int

    @nn.compact
    def __call__(
        self, points: Float[Array, "slots 2"], kinds: Int[Array, " slots"], side: int
    ) -> tuple[Float[Array, "side side dim"], Float[Array, "slots dim"]]:
        """Returns the places of a grid's cells, and the prompt's tokens."""
        frequencies = self.param("frequencies", normal, (2, self.dim // 2))

        def place(xy: Float[Array, "*each 2"]) -> Float[Array, "*each dim"]:
            angles = 2 * np.pi * jnp.matmul(2 * xy - 1, frequencies, precision="highest")
            return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)

        table = self.param("point_embed", normal, (int(Kind.END), self.dim))
        end = self.param("not_a_point_embed", normal, (1, self.dim))
        tokens = place(points) + table.take(kinds, 0, mode="clip")
        centres = (jnp.arange(side) + 0.5) / side
        grid = place(jnp.stack(jnp.meshgrid(centres, centres), -1))
        return grid, jnp.where(kinds[:, None] < Kind.END, tokens, end)


class SAM(nn.Module):
    """The defaults are those of `sam2.1-hiera-tiny`."""

    size: int = 1024
    stages: tuple[Stage, ...] = (
        Stage(depth=1, dim=96, heads=1, window=8),
        Stage(depth=2, dim=192, heads=2, window=4),
        Stage(depth=7, dim=384, heads=4, window=14),
        Stage(depth=2, dim=768, heads=8, window=7),
    )
    global_blocks: tuple[int, ...] = (5, 7, 9)
    dim: int = 256
    heads: int = 8

    def setup(self) -> None:
        self.vision_encoder = Encoder(self.stages, self.global_blocks, self.dim)
        self.prompt_encoder = PromptEncoder(self.dim)
        self.mask_decoder = Decoder(self.heads)

    def __call__(
        self,
        picture: Real[Array, "side side 3"],
        points: Float[Array, "slots 2"],
        kinds: Int[Array, " slots"],
    ) -> Candidates:
        return self.decode(self.encode(picture), points, kinds)

    def encode(self, picture: Real[Array, "side side 3"]) -> Features:
        return self.vision_encoder(picture)

    def decode(
        self, features: Features, points: Float[Array, "slots 2"], kinds: Int[Array, " slots"]
    ) -> Candidates:
        """Points are (x, y), from 0 to 1 across the picture."""
        places, tokens = self.prompt_encoder(points, kinds, len(features.coarse))
        return self.mask_decoder(features, places, tokens, kinds != Kind.UNUSED)
