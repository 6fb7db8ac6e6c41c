"""VAT on a frozen backbone, as a `Method` for the shared loop and evaluator."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, Key

from fewshot_jax.backbones import Features
from fewshot_jax.layers import cross_entropy
from fewshot_jax.models.frozen import OnFrozenBackbone, decaying_adamw, each_pair
from fewshot_jax.protocols import Batch, Keys, Loss, Masks, Tree, Valid, Variables
from vat_jax import memory
from vat_jax.model import VAT, Logits

Index = int | Int[Array, ""]


class Supports(NamedTuple):
    features: Features
    masks: Masks
    extra: Tree = ()  # Further arguments of the model, which all shots share.


@dataclasses.dataclass(frozen=True)
class VATMethod(OnFrozenBackbone):
    model: VAT
    image_size: int
    foreground_weight: float
    learning_rate: float
    weight_decay: float
    decay_steps: int
    device_bytes: float
    takes_negatives = False

    def init(self, key: Key[Array, ""], backbone: Tree) -> Variables:
        memory.check(self.model, self.device_bytes, batch=1)  # Traced before any data is read.
        pictures = jnp.zeros((1, 1, self.image_size, self.image_size, 3))
        variables = Variables({}, {"backbone": backbone})
        features, masks = self.encode(variables, pictures), pictures[..., 0] > 0
        extra = self.condition(variables, features, masks, jnp.ones((1, 1), bool)).extra
        picture, mask = _at(0, (features, masks))
        fresh = self.model.init(key, picture, picture, mask, None, *extra)
        return variables._replace(params=fresh["params"])

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        return decaying_adamw(self.learning_rate, self.weight_decay, self.decay_steps)

    def loss(self, params: Tree, state: Tree, batch: Batch, keys: Keys) -> Loss:
        """Cross-entropy at the input size, of the shots' mean probability for the one query."""
        memory.check(self.model, self.device_bytes, len(batch.masks), training=True)
        losses = self._losses(Variables(params, state), batch, keys)
        valid = batch.valid[:, : batch.shots, None, None]
        pooled = -jax.nn.logsumexp(-losses, axis=1, b=valid / valid.sum(1, keepdims=True))
        truth, labelled = _at(batch.shots, (batch.masks, batch.labelled))
        # Void keeps its place in the mean, so a pixel weighs the same in any episode or pass.
        weights = jnp.where(truth, self.foreground_weight, 1.0) * labelled
        return (weights * pooled).mean(), (state, {})

    def _losses(
        self, variables: Variables, batch: Batch, keys: Keys
    ) -> Float[Array, "batch shots h w"]:
        """Returns each shot's own loss. Memory holds one support's features and volumes."""
        shots, known = batch.shots, batch.features
        if shots == 1:  # The pair shares one pass of the backbone.
            known = known or self.encode(variables, batch.pictures)

        def features(i: Index) -> Features:
            if known:
                return jax.tree.map(lambda f: f.astype(self.backbone.dtype), _at(i, known))
            return _at(0, self.encode(variables, _at(i, batch.pictures)[:, None]))

        # The compiler drops whichever of these features `extra` does not need: for VAT, all.
        supports = _in_turn(features, shots), batch.masks[:, :shots], batch.valid[:, :shots]
        extra = self.condition(variables, *supports).extra
        query = features(shots)

        def loss(i: Index) -> Float[Array, "batch h w"]:
            model = self.model.bind({"params": variables.params})
            logits = model(query, features(i), _at(i, batch.masks), keys, *extra)
            return cross_entropy(logits, batch.masks[:, shots])

        return _in_turn(loss, shots)

    def condition(
        self, variables: Variables, features: Features, masks: Masks, valid: Valid
    ) -> Supports:
        return Supports(self._on_grids(features), masks & valid[..., None, None])

    def predict(
        self, variables: Variables, supports: Supports, features: Features
    ) -> Float[Array, "batch queries shots grid grid 2"]:
        memory.check(self.model, self.device_bytes, len(supports.masks))
        vote = functools.partial(self.vote, variables.params, supports.extra)
        return each_pair(vote, features | self._on_grids(features), supports[:2])

    def _on_grids(self, features: Features) -> Features:
        """Once for each picture, where the model would do it for each pair."""
        return jax.vmap(self.model.on_grids, 1, 1)(features)

    def vote(self, params: Tree, extra: Tree, query: Tree, support: Tree, mask: Array) -> Logits:
        return self.model.bind({"params": params})(query, support, mask, None, *extra)


def _at(index: Index, tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jnp.asarray(x)[:, index], tree)


def _in_turn(function: Callable[[Index], Tree], count: int) -> Tree:
    """Stacks the results on axis 1. The backward pass runs each of several turns again."""
    if count == 1:
        return jax.tree.map(lambda x: x[:, None], function(0))
    results = jax.lax.map(jax.checkpoint(function, prevent_cse=False), jnp.arange(count))
    return jax.tree.map(lambda x: x.swapaxes(0, 1), results)
