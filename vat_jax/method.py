"""VAT on a frozen backbone, as a `Method` for the shared loop and evaluator."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Key, Real
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.backbones.features import Features
from fewshot_jax.layers import cross_entropy
from fewshot_jax.protocols import Batch, Logs, Tree, Variables
from fewshot_jax.runtime import devices
from vat_jax import edges, memory, priors
from vat_jax.ablations import AGGREGATORS, DECODERS, EMBEDDINGS
from vat_jax.config import ADDED_KEYS as ADDED_KEYS
from vat_jax.config import check
from vat_jax.config import default_config as default_config  # Fills older saved configs.
from vat_jax.decoder import DecoderStage
from vat_jax.model import VAT, Level
from vat_jax.vcm import Stage

Logits: TypeAlias = Float[Array, "batch grid grid 2"]
Vote = Callable[[Features, Features, Bool[Array, "batch h w"]], Logits]


class Supports(NamedTuple):
    features: Features
    masks: Bool[Array, "batch shots h w"]
    classifiers: priors.Classifiers  # Of all shots together.


class Edges(NamedTuple):
    grid: int  # 0 leaves the logits on the decoder's.
    steps: int


@dataclasses.dataclass(frozen=True)
class VATMethod:
    backbone: nn.Module
    model: VAT
    image_size: int
    edges: Edges
    foreground_weight: float
    learning_rate: float
    weight_decay: float
    decay_steps: int
    device_bytes: float
    trains_statistics = False

    @property
    def takes_negatives(self) -> bool:
        return self.model.priors is not None

    def init(self, key: Key[Array, ""], backbone: Tree) -> Variables:
        memory.check(self.model, self.device_bytes, batch=1)  # Traced before any data is read.
        pictures = jnp.zeros((1, 1, self.image_size, self.image_size, 3))
        variables = Variables({}, {"backbone": backbone})
        features, masks = self.encode(variables, pictures), pictures[..., 0] > 0
        classifiers = self.condition(variables, features, masks, jnp.ones((1, 1), bool)).classifiers
        picture, mask = _at(0, (features, masks))
        fresh = self.model.init(key, picture, picture, mask, classifiers=classifiers)
        return variables._replace(params=fresh["params"])

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        rate: optax.ScalarOrSchedule = self.learning_rate
        if self.decay_steps:
            rate = optax.warmup_cosine_decay_schedule(
                0,
                self.learning_rate,
                self.decay_steps // 50,
                self.decay_steps,
                self.learning_rate / 100,
            )
        return optax.adamw(rate, weight_decay=self.weight_decay)

    def loss(
        self, params: Tree, state: Tree, batch: Batch, keys: Key[Array, " batch"]
    ) -> tuple[Float[Array, ""], tuple[Tree, Logs]]:
        """Cross-entropy at the input size. An episode is one support and one query."""
        memory.check(self.model, self.device_bytes, len(batch.masks), training=True)
        variables = Variables(params, state)
        features = batch.features or self.encode(variables, batch.pictures)
        features = jax.tree.map(lambda f: f.astype(self.backbone.dtype), features)
        first = jax.tree.map(lambda x: x[:, :1], (features, batch.masks, batch.valid))
        classifiers = self.condition(variables, *first).classifiers
        model = self.model.bind({"params": params})
        logits = model(_at(1, features), _at(0, features), batch.masks[:, 0], keys, classifiers)
        if self.edges.grid:
            logits = edges.enlarge(logits, self.edges.grid)
        truth = batch.masks[:, 1]
        # Void keeps its place in the mean, so a pixel weighs the same in any episode or pass.
        weights = jnp.where(truth, self.foreground_weight, 1.0) * batch.labelled[:, 1]
        return (weights * cross_entropy(logits, truth)).mean(), (state, {})

    def encode(self, variables: Variables, pictures: Real[Array, "batch n h w 3"]) -> Features:
        flat = einops.rearrange(pictures, "b n h w c -> (b n) h w c")
        groups = self.backbone.bind(variables.state["backbone"])(flat)
        parts = (*self.model.levels, *self.model.decoder.stages, self.model.priors)
        features = {part.features: groups[part.features] for part in parts if part}
        if self.edges.grid:
            features["picture"] = (flat,)
        return jax.tree.map(lambda f: f.reshape(*pictures.shape[:2], *f.shape[1:]), features)

    def condition(
        self,
        variables: Variables,
        features: Features,
        masks: Bool[Array, "batch shots h w"],
        valid: Bool[Array, "batch shots"],
    ) -> Supports:
        blocks = features[self.model.priors.features] if self.model.priors else ()
        classifiers = [priors.fit(block, masks, valid) for block in blocks]
        return Supports(features, masks & valid[..., None, None], classifiers)

    def predict(
        self, variables: Variables, supports: Supports, features: Features
    ) -> Float[Array, "batch queries shots grid grid 2"]:
        """Runs one (query, shot) pair at a time, so that memory holds a single volume."""
        memory.check(self.model, self.device_bytes, len(supports.masks))
        queries, shots = jax.tree.map(lambda x: x.swapaxes(0, 1), (features, supports[:2]))
        vote: Vote = functools.partial(self._vote, variables.params, supports.classifiers)
        if self.takes_negatives:
            vote = _unless_empty(vote)

        def votes(query: Features) -> Float[Array, "shots batch grid grid 2"]:
            return jax.lax.map(lambda shot: vote(query, *shot), shots)

        return einops.rearrange(jax.lax.map(votes, queries), "q k b h w c -> b q k h w c")

    def _vote(
        self,
        params: Tree,
        classifiers: priors.Classifiers,
        query: Features,
        support: Features,
        mask: Bool[Array, "batch h w"],
    ) -> Logits:
        logits = self.model.bind({"params": params})(query, support, mask, classifiers=classifiers)
        if not self.edges.grid:
            return logits
        fine = edges.enlarge(logits, self.edges.grid)
        return edges.refine(fine, query["picture"][0], self.edges.steps)


def _unless_empty(vote: Vote) -> Vote:
    """A negative example acts through the classifiers. Its own vote is even, and costs nothing."""

    def guarded(query: Features, support: Features, mask: Bool[Array, "batch h w"]) -> Logits:
        cast = functools.partial(vote, query, support, mask)
        even = jnp.zeros(jax.eval_shape(cast).shape)
        logits = jax.lax.cond(mask.any(), cast, lambda: even)
        return jnp.where(mask.any((1, 2))[:, None, None, None], logits, even)

    return guarded


def _at(index: int, tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x[:, index], tree)


def network(config: ConfigDict) -> VAT:
    """Returns the module that the `model` keys describe."""
    # Chunks fit a CPU's cache, or a TPU's vector memory. A GPU needs larger ones to stay busy.
    chunk = {"cpu": 1024, "tpu": 4096}.get(devices.platform(), 16384)
    m, d = config.model, config.model.decoder
    vcms = [tuple(Stage(*stage) for stage in stages) for stages in m.vcm]
    stages = tuple(map(DecoderStage, d.features, d.grids, d.appearance, d.channels))
    return VAT(
        tuple(map(Level, m.levels, m.grids, vcms, m.depths)),
        DECODERS[d.kind](stages, d.depth, d.heads, d.window, d.head_width, d.dropout, chunk),
        heads=m.heads,
        window=m.window,
        conv4d=m.conv4d,
        centre=m.centre,
        chunk=chunk,
        background=m.background,
        priors=priors.Priors(**m.priors) if m.priors.features else None,
        embedding=EMBEDDINGS[m.embedding],
        aggregator=AGGREGATORS[m.aggregator],
        guidance=m.guidance,
        residual=m.residual,
        tuned=devices.platform() == "cpu",
    )


def build(config: ConfigDict) -> VATMethod:
    check(config)
    return VATMethod(
        backbones.build(config.backbone.name, dtype=config.dtype),
        network(config),
        config.image_size,
        Edges(**config.model.edges),
        config.model.foreground_weight,
        **config.optimizer,
        device_bytes=memory.capacity(),
    )
