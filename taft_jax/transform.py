"""The Task-Adaptive Feature Transformer, which fits between any encoder and decoder (section 2.1).

It moves query features by P = R · pinv(C), which takes each class's prototype to a learned
reference. P has no more rank than there are classes, so it is kept as those two factors.
"""

import functools
from typing import NamedTuple

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from fewshot_jax.protocols import Valid

Encoded = Float[Array, "batch n h w dim"]  # The encoder's features of each picture.
Labels = Bool[Array, "*pictures H W"] | Int[Array, "*pictures H W"]
Inverse = Float[Array, "batch classes dim"]  # pinv(C).

_einsum = functools.partial(jnp.einsum, precision="highest")


class TaskAgnostic(NamedTuple):
    """The task-agnostic feature P · h, as R times z = pinv(C) · h."""

    z: Float[Array, "batch queries h w classes"]
    basis: Float[Array, "dim classes"]

    def dense(self) -> Float[Array, "batch queries h w dim"]:
        return _einsum("...k,dk->...d", self.z, self.basis)


def soft_labels(labels: Labels, classes: int, stride: int) -> Float[Array, "... h w classes"]:
    """Average-pools one-hot labels, less the negative ones and what overhangs the edge."""
    overhang = [(0, -side % stride) for side in labels.shape[-2:]]
    one_hot = jnp.pad(
        nn.one_hot(labels.astype(jnp.int32), classes),
        [(0, 0)] * (labels.ndim - 2) + overhang + [(0, 0)],
    )
    counts = einops.reduce(one_hot, "... (h i) (w j) k -> ... h w k", "sum", i=stride, j=stride)
    return counts / jnp.maximum(counts.sum(-1, keepdims=True), 1)


def prototypes(
    features: Float[Array, "batch shots h w dim"], soft: Float[Array, "batch shots h w classes"]
) -> Float[Array, "batch dim classes"]:
    """Equations 1 and 2: a masked mean in each shot, and then the mean over shots."""
    areas = soft.sum((2, 3), keepdims=True)
    weights = soft / jnp.where(areas > 0, areas, 1)
    return _einsum("bnhwd,bnhwk->bdk", features.astype(jnp.float32), weights) / soft.shape[1]


def unit_columns(x: Float[Array, "*batch dim classes"]) -> Float[Array, "*batch dim classes"]:
    return x / (optax.safe_norm(x, 0.0, axis=-2, keepdims=True) + 1e-6)


class TAFT(nn.Module):
    """Labels are 0 for the background and 1 to `ways` for the classes."""

    dim: int  # The encoder's channels.
    stride: int  # The encoder's output stride.
    ways: int = 1
    # Prototypes under about 2·rtol radians apart count as one: pinv's gradient grows without
    # bound as they meet.
    rtol: float = 1e-2
    shield_references: bool = True  # Algorithm 1: the decoder's loss does not reach them.

    def setup(self) -> None:
        init = nn.initializers.normal(self.dim**-0.5)
        self.references = self.param("references", init, (self.ways + 1, self.dim))

    def condition(self, features: Encoded, labels: Labels, valid: Valid | None = None) -> Inverse:
        """Returns pinv(C): all that the supports contribute."""
        soft = soft_labels(labels, self.ways + 1, self.stride)
        if valid is not None:
            soft *= valid[..., None, None, None]
        with jax.default_matmul_precision("highest"):
            return jnp.linalg.pinv(unit_columns(prototypes(features, soft)), rtol=self.rtol)

    def __call__(self, inverse: Inverse, features: Encoded) -> TaskAgnostic:
        z = _einsum("bkd,bqhwd->bqhwk", inverse, features.astype(jnp.float32))
        basis = unit_columns(self.references.T)
        return TaskAgnostic(z, jax.lax.stop_gradient(basis) if self.shield_references else basis)

    def auxiliary_loss(
        self, feature: TaskAgnostic, labels: Labels, labelled: Labels | None = None
    ) -> Float[Array, "batch queries"]:
        """L_R: the squared error of classifying by inner products with the raw references.

        A cell's target comes from its `labelled` pixels, and it counts by their share of it.
        """
        products = _einsum("cd,dk->ck", self.references, unit_columns(self.references.T))
        predicted = nn.softmax(_einsum("ck,...k->...c", products, feature.z))
        labelled = jnp.ones(labels.shape, bool) if labelled is None else labelled
        soft = soft_labels(jnp.where(labelled, labels, -1), self.ways + 1, self.stride)
        share = soft_labels(labelled, 2, self.stride)[..., 1:]
        return jnp.mean(share * (predicted - soft) ** 2, axis=(-3, -2, -1))
