"""The baseline without training: a position takes the label of the nearer of two prototypes."""

import dataclasses

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.backbones import Features
from fewshot_jax.config.keys import check
from fewshot_jax.layers import coverage
from fewshot_jax.layers.correlation import unit
from fewshot_jax.models.frozen import OnFrozenBackbone
from fewshot_jax.protocols import Masks, Tree, Valid, Variables

Prototypes = Float[Array, "batch 2 dim"]  # The background's, then the foreground's.

_SHARPNESS = 10.0  # From cosines to logits. No mask depends on it.


@dataclasses.dataclass(frozen=True)
class Prototype(OnFrozenBackbone):
    centre: bool
    grid: int  # Of the logits.
    takes_negatives = True  # An empty mask adds to the background's prototype.

    def init(self, key: Key[Array, ""], backbone: Tree) -> Variables:
        return Variables({}, {"backbone": backbone})

    def directions(self, features: Features) -> Float[Array, "batch n h w dim"]:
        x = features[self.groups[0]][-1].astype(jnp.float32)
        return unit(x - x.mean((2, 3), keepdims=True) if self.centre else x)

    def condition(
        self, variables: Variables, features: Features, masks: Masks, valid: Valid
    ) -> Prototypes:
        """Masked average pooling, over all shots at once."""
        x = self.directions(features)
        inside = coverage(masks, x.shape[2:4])
        sides = jnp.stack([1 - inside, inside], axis=-1) * valid[..., None, None, None]
        return unit(jnp.einsum("bkhwd,bkhws->bsd", x, sides))

    def predict(
        self, variables: Variables, supports: Prototypes, features: Features
    ) -> Float[Array, "batch queries 1 grid grid 2"]:
        cosines = jnp.einsum("bqhwd,bsd->bqhws", self.directions(features), supports)[:, :, None]
        # As areas: the evaluator aligns corners, which would move the outer cells by half of one.
        shape = (*cosines.shape[:3], self.grid, self.grid, 2)
        return jax.image.resize(_SHARPNESS * cosines, shape, "linear")


def build(config: ConfigDict) -> Prototype:
    name, model = config.backbone.name, config.model
    check("model.features", model.features, backbones.groups(name))
    backbone = backbones.build(name, dtype=config.dtype)
    return Prototype(backbone, (model.features,), model.centre, config.image_size // 2)
