"""A trained method, compiled to run on one picture and one class at a time."""

import functools
import logging
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8

from fewshot_jax.errors import require
from fewshot_jax.inference.supports import Supports
from fewshot_jax.models import limits, methods, model_folder
from fewshot_jax.protocols import Method, Tree, Variables
from fewshot_jax.runtime.files import Location

_LOG = logging.getLogger(__name__)


class Conditioned(NamedTuple):
    """All that is kept of the supports for one class."""

    supports: Tree
    voters: Int[np.ndarray, " voters"]  # The shots that show the class.


def locate(path: Location | None) -> Location:
    return model_folder.bundled() if path is None else model_folder.find(path)


class Predictor:
    """No shape depends on a picture's size or on the classes, so each step compiles once."""

    def __init__(self, method: Method, variables: Variables, size: int, precision: str) -> None:
        self.size = size
        self._variables, self._precision = jax.device_put(variables), precision
        self._takes_negatives = getattr(method, "takes_negatives", False)
        self._encode, self._condition, self._predict = (
            jax.jit(functools.partial(step, method)) for step in (_encode, _condition, _predict)
        )

    @classmethod
    def load(cls, folder: Location) -> Self:
        config = model_folder.read_card(folder).config
        methods.check_task(config, "segmentation", folder)
        method = methods.build(config)
        variables = model_folder.read_variables(folder, method, config)
        return cls(method, variables, config.image_size, config.precision)

    def condition(self, supports: Supports) -> list[Conditioned]:
        used = supports.shown | self._takes_negatives
        for shot in np.flatnonzero(~used.any(0)):
            _LOG.warning(
                "%s is empty, and this model takes no negative examples: left out.",
                supports.mask_names[shot],
            )
        conditioned, most = [], used.sum(1).max()
        with jax.default_matmul_precision(self._precision):
            self._check_memory(most)
            features = {
                shot: self._encode(self._variables, supports.pictures[shot])
                for shot in np.flatnonzero(used.any(0))
            }
            for masks, positive, shots in zip(
                supports.masks, supports.shown, map(np.flatnonzero, used), strict=True
            ):
                padded = np.resize(shots, most)  # As many for every class.
                valid = np.arange(len(padded)) < len(shots)
                inputs = [features[i] for i in padded], masks[padded] & valid[:, None, None], valid
                kept = self._condition(self._variables, *inputs)
                conditioned.append(Conditioned(kept, np.flatnonzero(positive[shots])))
        return conditioned

    def margins(
        self, conditioned: Sequence[Conditioned], picture: UInt8[np.ndarray, "s s 3"]
    ) -> list[Float[np.ndarray, "votes rows columns"]]:
        """Returns each class's counted votes, as the foreground's logit less the background's."""
        with jax.default_matmul_precision(self._precision):
            features = self._encode(self._variables, picture)
            cast = [self._predict(self._variables, c.supports, features) for c in conditioned]
        counted = [
            votes if len(votes) == 1 else votes[c.voters]  # A method that pools casts one.
            for votes, c in zip(jax.device_get(cast), conditioned, strict=True)
        ]
        require(
            all(np.isfinite(votes).all() for votes in counted),
            "The model's output is not finite. Check its weights, or try another model.",
        )
        return counted

    def _check_memory(self, shots: int) -> None:
        """Compiles all three steps before any of them runs."""
        square, variables = (self.size, self.size), self._variables
        picture = jax.ShapeDtypeStruct((*square, 3), np.uint8)
        masks, valid = (jax.ShapeDtypeStruct(shape, bool) for shape in [(shots, *square), (shots,)])
        features = limits.check_memory(self._encode, variables, picture)
        kept = limits.check_memory(self._condition, variables, [features] * shots, masks, valid)
        limits.check_memory(self._predict, variables, kept, features)


def _encode(method: Method, variables: Variables, picture: UInt8[Array, "s s 3"]) -> Tree:
    return method.encode(variables, picture[None, None])


def _condition(
    method: Method,
    variables: Variables,
    shots: list[Tree],
    masks: Bool[Array, "shots s s"],
    valid: Bool[Array, " shots"],
) -> Tree:
    features = jax.tree.map(lambda *each: jnp.concatenate(each, axis=1), *shots)
    return method.condition(variables, features, masks[None], valid[None])


def _predict(
    method: Method, variables: Variables, supports: Tree, features: Tree
) -> Float[Array, "votes rows columns"]:
    logits = method.predict(variables, supports, features)[0, 0]
    return (logits[..., 1] - logits[..., 0]).astype(jnp.float32)


Model = Predictor  # Until its callers have moved.
