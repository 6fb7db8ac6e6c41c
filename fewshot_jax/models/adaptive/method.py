"""The adaptive model as a `Method` for the shared loop, evaluator and segmenter."""

import dataclasses
import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Key

from fewshot_jax.layers import coverage
from fewshot_jax.models.adaptive import evidence, losses, outline, veto
from fewshot_jax.models.adaptive.evidence import Encoding, Fitted
from fewshot_jax.models.adaptive.judge import Judge
from fewshot_jax.models.adaptive.outline import Outliner
from fewshot_jax.models.adaptive.sides import TINY
from fewshot_jax.models.frozen import decaying_adamw
from fewshot_jax.protocols import Batch, Keys, Loss, Masks, Pictures, Tree, Valid, Variables


@dataclasses.dataclass(frozen=True)
class Adaptive:
    backbone: nn.Module
    group: str
    judge: Judge
    outliner: Outliner
    image_size: int
    learning_rate: float
    weight_decay: float
    decay_steps: int
    trains_statistics = False
    takes_negatives = True

    def encode(self, variables: Variables, pictures: Pictures) -> Encoding:
        flat = jax.lax.collapse(pictures, 0, 2)
        blocks = jnp.stack(self.backbone.bind(variables.state["backbone"])(flat)[self.group], 1)
        encoding = _each(evidence.encode)(blocks, flat)
        return jax.tree.map(lambda x: x.reshape(*pictures.shape[:2], *x.shape[1:]), encoding)

    def condition(
        self, variables: Variables, features: Encoding, masks: Masks, valid: Valid
    ) -> Fitted:
        return _each(evidence.fit)(features, masks, valid)

    def predict(
        self, variables: Variables, supports: Fitted, features: Encoding
    ) -> Float[Array, "batch queries 1 size size 2"]:
        def episode(fitted: Fitted, queries: Encoding) -> Float[Array, "queries H W"]:
            return jax.lax.map(functools.partial(self.margin, variables.params, fitted), queries)

        margins = _each(episode)(supports, features)[:, :, None]
        # As areas: the host aligns corners, which on the coarser grid would move a thin line.
        shape = (*margins.shape[:3], self.image_size, self.image_size)
        margins = jax.image.resize(margins, shape, "linear")
        return jnp.stack([jnp.zeros_like(margins), margins], axis=-1)

    def margin(self, params: Tree, fitted: Fitted, query: Encoding) -> Float[Array, "H W"]:
        logits, cues = self._judged(params["judge"], fitted, query)
        (fine,) = self.outliner.bind({"params": params["outliner"]})(cues[None])
        last, likely = query.patches[-1].astype(jnp.float32), jax.nn.sigmoid(logits[..., 0])
        ceiling = veto.ceiling(fitted.veto, last, likely)
        return jnp.minimum(fine, jax.image.resize(ceiling, fine.shape, "linear"))

    def _judged(
        self, params: Tree, fitted: Fitted, query: Encoding
    ) -> tuple[Float[Array, "h w 2"], Float[Array, "H W cues"]]:
        """Returns the judge's logits, and what the outliner is told. It cannot train the judge."""
        scores, taught = evidence.score(fitted, query)
        logits = self.judge.bind({"params": params})(scores, fitted.facts, query.likeness)
        filters = query.filters.astype(jnp.float32)
        return logits, outline.cues(jax.lax.stop_gradient(logits), taught, filters, fitted.facts)

    def init(self, key: Key[Array, ""], backbone: Tree) -> Variables:
        pictures = jnp.zeros((1, 1, self.image_size, self.image_size, 3))
        variables, keys = Variables({}, {"backbone": backbone}), jax.random.split(key)
        features = self.encode(variables, pictures)
        fitted = self.condition(variables, features, pictures[..., 0] > 0, jnp.ones((1, 1), bool))
        fitted, query = _part(0, fitted), _part((0, 0), features)
        scores, _ = evidence.score(fitted, query)
        judge = self.judge.init(keys[0], scores, fitted.facts, query.likeness)["params"]
        _, cues = self._judged(judge, fitted, query)
        outliner = self.outliner.init(keys[1], cues[None])["params"]
        return variables._replace(params={"judge": judge, "outliner": outliner})

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        adamw = decaying_adamw(self.learning_rate, self.weight_decay, self.decay_steps)
        return optax.chain(optax.clip_by_global_norm(1.0), adamw)

    def loss(self, params: Tree, state: Tree, batch: Batch, keys: Keys) -> Loss:
        features = batch.features or self.encode(Variables(params, state), batch.pictures)
        keys = jax.random.split(jax.random.key(0), len(batch.masks)) if keys is None else keys
        episode = functools.partial(self._episode_loss, params, batch.shots)
        each = _each(episode)(features, batch.masks, batch.labelled, batch.valid, keys)
        return each.mean(), (state, {})

    def _episode_loss(
        self,
        params: Tree,
        shots: int,
        features: Encoding,
        masks: Bool[Array, "n H W"],
        labelled: Bool[Array, "n H W"],
        valid: Bool[Array, " n"],
        key: Key[Array, ""],
    ) -> Float[Array, ""]:
        # One model serves any number of shots, so half of the episodes keep only the first.
        keys = jax.random.split(key, 1 + len(masks) - shots)
        kept = jnp.arange(shots) < jax.random.randint(keys[0], (), 1 - shots, shots + 1).clip(1)
        fitted = evidence.fit(_part(slice(shots), features), masks[:shots], valid[:shots] & kept)
        queries = _part(slice(shots, None), (features, masks, labelled))
        each = jax.lax.map(
            lambda query: self._query_loss(params, fitted, *query), (*queries, keys[1:])
        )
        return each.mean(where=valid[shots:])

    def _query_loss(
        self,
        params: Tree,
        fitted: Fitted,
        query: Encoding,
        mask: Bool[Array, "H W"],
        labelled: Bool[Array, "H W"],
        key: Key[Array, ""],
    ) -> Float[Array, ""]:
        def truth(like: Float[Array, "h w dim"]) -> list[Float[Array, "h w"]]:
            inside, known = coverage(jnp.stack([mask & labelled, labelled]), like.shape[:2])
            return [inside / (known + TINY), known]

        logits, cues = self._judged(params["judge"], fitted, query)
        crops = losses.doubtful_crops(jnp.dstack([cues, *truth(cues)]), outline.guess(cues), key)
        fine = self.outliner.bind({"params": params["outliner"]})(crops[..., :-2])
        outlined = losses.of_cells(fine, crops[..., -2], crops[..., -1])
        return losses.of_patches(logits, *truth(logits)) + mask.any() * outlined


def _each(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """Maps over a batch in true float32: an accelerator's default would spoil the covariances."""
    return jax.default_matmul_precision("highest")(jax.vmap(function))


def _part(index: int | slice | tuple[int, ...], tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x[index], tree)
