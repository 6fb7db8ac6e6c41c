"""The parts of a transformer block. Each adds its layers to the calling module."""

import flax.linen as nn
from jaxtyping import Array, Float

from fewshot_jax.errors import require
from fewshot_jax.layers import EPSILON

normal = nn.initializers.normal(0.02)


def dense(x: Float[Array, "... dim"], features: int, name: str) -> Float[Array, "... features"]:
    return nn.Dense(features, kernel_init=normal, dtype=x.dtype, name=name)(x)


def norm(x: Float[Array, "... dim"], name: str) -> Float[Array, "... dim"]:
    return nn.LayerNorm(EPSILON, dtype=x.dtype, name=name)(x)


def mlp(x: Float[Array, "... dim"], width: int, name: str) -> Float[Array, "... dim"]:
    y = nn.gelu(dense(x, width, f"{name}1"), approximate=False)
    return dense(y, x.shape[-1], f"{name}2")


def feed_forward(x: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    """The second half of a pre-norm block."""
    return x + mlp(norm(x, "norm2"), 4 * x.shape[-1], "fc")


def check_heads(heads: int, dim: int, module: nn.Module) -> None:
    require(
        dim % heads == 0,
        f"{heads} heads do not divide the {dim} channels of {'/'.join(module.path)}. "
        "Change the model's widths or its heads.",
    )
