"""What the methods that leave their backbone as it is have in common."""

import dataclasses
from collections.abc import Callable

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Key

from fewshot_jax.backbones import Features
from fewshot_jax.layers import cross_entropy
from fewshot_jax.protocols import Batch, Keys, Loss, Masks, Pictures, Tree, Valid, Variables

Votes = Float[Array, "batch queries shots rows columns 2"]


@dataclasses.dataclass(frozen=True)
class OnFrozenBackbone:
    """The part of a `Method` that encodes. It expects the weights in `state["backbone"]`."""

    backbone: nn.Module
    groups: tuple[str, ...]  # Those of the backbone that the method reads.
    trains_statistics = False

    def encode(self, variables: Variables, pictures: Pictures) -> Features:
        groups = self.backbone.bind(variables.state["backbone"])(jax.lax.collapse(pictures, 0, 2))
        features = {name: groups[name] for name in self.groups}
        return jax.tree.map(lambda f: f.reshape(*pictures.shape[:2], *f.shape[1:]), features)


@dataclasses.dataclass(frozen=True)
class Pairwise(OnFrozenBackbone):
    """A whole `Method` around a `model` from (query, support, its mask) to logits.

    It trains with Adam on one support and one query. Further shots each cast a vote.
    """

    model: nn.Module
    image_size: int
    foreground_weight: float
    learning_rate: float
    takes_negatives = False

    def init(self, key: Key[Array, ""], backbone: Tree) -> Variables:
        pictures = jnp.zeros((1, 1, self.image_size, self.image_size, 3))
        variables = Variables({}, {"backbone": backbone})
        picture, mask = _at(0, (self.encode(variables, pictures), pictures[..., 0] > 0))
        return variables._replace(params=self.model.init(key, picture, picture, mask)["params"])

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        return optax.adam(self.learning_rate)

    def loss(self, params: Tree, state: Tree, batch: Batch, keys: Keys) -> Loss:
        features = batch.features or self.encode(Variables(params, state), batch.pictures)
        features = optax.tree.cast(features, self.backbone.dtype)
        model, truth = self.model.bind({"params": params}), batch.masks[:, 1]
        logits = model(_at(1, features), *_at(0, (features, batch.masks)))
        weights = jnp.where(truth, self.foreground_weight, 1.0) * batch.labelled[:, 1]
        return (weights * cross_entropy(logits, truth)).mean(), (state, {})

    def condition(
        self, variables: Variables, features: Features, masks: Masks, valid: Valid
    ) -> Tree:
        return features, masks

    def predict(self, variables: Variables, supports: Tree, features: Features) -> Votes:
        def vote(*pair: Tree) -> Array:
            return self.model.bind({"params": variables.params})(*pair)

        return each_pair(vote, features, supports)


def decaying_adamw(peak: float, weight_decay: float, steps: int) -> optax.GradientTransformation:
    """Warms up and then follows a cosine over `steps`. With none, the rate stays at its peak."""
    rate: optax.ScalarOrSchedule = peak
    if steps:
        rate = optax.warmup_cosine_decay_schedule(0, peak, steps // 50, steps, peak / 100)
    return optax.adamw(rate, weight_decay=weight_decay)


def each_pair(vote: Callable[..., Array], queries: Tree, shots: tuple[Tree, ...]) -> Votes:
    """Runs `vote(query, *shot)` on one pair at a time, so that memory holds a single volume."""
    queries, shots = jax.tree.map(lambda x: x.swapaxes(0, 1), (queries, shots))
    votes = jax.lax.map(lambda query: jax.lax.map(lambda shot: vote(query, *shot), shots), queries)
    return einops.rearrange(votes, "q k b h w c -> b q k h w c")


def _at(index: int, tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x[:, index], tree)
