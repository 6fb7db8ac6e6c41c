"""The parts of a transformer block. Each adds its layers to the calling module."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.errors import require
from fewshot_jax.layers import EPSILON

normal = nn.initializers.normal(0.02)


def dense(
    x: Float[Array, "... dim"], features: int, name: str, init: nn.initializers.Initializer = normal
) -> Float[Array, "... features"]:
    # On a matrix, since with more axes XLA transposes both operands of the kernel's gradient.
    layer = nn.Dense(features, kernel_init=init, dtype=x.dtype, name=name)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features)


def norm(x: Float[Array, "... dim"], name: str) -> Float[Array, "... dim"]:
    return nn.LayerNorm(EPSILON, dtype=x.dtype, name=name)(x)


def gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The exact one. JAX's goes through erfc, which takes twice as long on a CPU."""
    y = x.astype(jnp.float32)
    return (0.5 * y * (1 + jax.lax.erf(y * 0.5**0.5))).astype(x.dtype)


def mlp(x: Float[Array, "... dim"], width: int, name: str) -> Float[Array, "... dim"]:
    return dense(gelu(dense(x, width, f"{name}1")), x.shape[-1], f"{name}2")


def feed_forward(x: Float[Array, "... dim"]) -> Float[Array, "... dim"]:
    """The second half of a pre-norm block."""
    return x + mlp(norm(x, "norm2"), 4 * x.shape[-1], "fc")


def check_heads(heads: int, dim: int, module: nn.Module) -> None:
    require(
        dim % heads == 0,
        f"{heads} heads do not divide the {dim} channels of {'/'.join(module.path)}. "
        "Change the model's widths or its heads.",
    )
