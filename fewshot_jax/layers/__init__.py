"""Resizing, loss and convolution by PyTorch's conventions, where JAX's defaults differ."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

EPSILON = 1e-5


def interpolation_matrix(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """Returns the weights of linear interpolation with aligned corners."""
    # float32, as in PyTorch: once masked features are normalised, a weight that rounding leaves
    # just above zero counts in full.
    step = np.float32(old - 1) / np.float32(max(new - 1, 1))
    positions = np.minimum(step * np.arange(new, dtype=np.float32), old - 1)
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(old, dtype=np.float32)), 0)


def resize(
    x: Float[Array, "..."], size: Sequence[int], axes: Sequence[int] = (-3, -2)
) -> Float[Array, "..."]:
    """Resizes bilinearly with aligned corners and no antialiasing, unlike `jax.image.resize`."""
    # The last axis first: XLA fuses the others' reshape with what made `x`, and slows that down.
    for axis, new in zip(axes[::-1], size[::-1], strict=True):
        if x.shape[axis] != new:
            weights = jnp.asarray(interpolation_matrix(x.shape[axis], new), x.dtype)
            x = along(weights, x, axis % x.ndim)
    return x


def along(matrix: Float[Array, "new old"], x: Float[Array, "..."], axis: int) -> Array:
    """Multiplies one axis. It repeats the matrix or else transposes `x`, whichever is less."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if math.prod(after) < x.shape[axis]:
        return jnp.moveaxis(jnp.tensordot(matrix, x, (1, axis)), 0, axis)
    y = jnp.broadcast_to(matrix, (*before, *matrix.shape)) @ x.reshape(*x.shape[: axis + 1], -1)
    return y.reshape(*before, len(matrix), *after)


def coverage(masks: Bool[Array, "*batch H W"], grid: Sequence[int]) -> Float[Array, "*batch h w"]:
    """Returns the share of each cell that the mask covers, so that no object is too small."""

    def shares(old: int, new: int) -> Float[np.ndarray, "new old"]:
        borders = np.arange(new + 1)[:, None] * old / new
        return np.diff(np.clip(borders - np.arange(old), 0, 1), axis=0) * new / old

    rows, columns = map(shares, masks.shape[-2:], grid)
    return jnp.einsum("iy,...yx,jx->...ij", rows, masks, columns, precision="highest").clip(0, 1)


def cross_entropy(
    logits: Float[Array, "*batch rows columns 2"], masks: Bool[Array, "*batch h w"]
) -> Float[Array, "*batch h w"]:
    """Returns each pixel's two-class loss, with the logits resized to the masks."""
    margin = resize(logits[..., 1] - logits[..., 0], masks.shape[-2:], axes=(-2, -1))
    return nn.softplus(jnp.where(masks, -margin, margin))


def fan_in_uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for a convolution's kernel and for its bias."""
    return functools.partial(jax.random.uniform, minval=-(fan_in**-0.5), maxval=fan_in**-0.5)


def pointwise(
    x: Float[Array, "batch h w dim"],
    kernel: Float[Array, "1 1 dim features"],
    strides: tuple[int, int],
    *_: Any,
    **__: Any,
) -> Float[Array, "batch h2 w2 features"]:
    """A 1×1 convolution as a matrix product, whose gradient a CPU computes much faster."""
    x = x[:, :: strides[0], :: strides[1]]
    return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:-1], -1)


def cast_kernel(*arrays: Any, **_: Any) -> list[Any]:
    """The bias stays float32: a CPU would add up its gradient in bfloat16, and lose most of it."""
    x, kernel, bias = arrays
    return [x, kernel.astype(x.dtype), bias]


def conv(
    x: Float[Array, "*batch h w dim"], features: int, size: int, *, name: str, stride: int = 1
) -> Float[Array, "*batch h2 w2 features"]:
    """Adds PyTorch's `Conv2d` to the calling module. `SAME` pads unevenly under a stride."""
    init = fan_in_uniform(size * size * x.shape[-1])
    return nn.Conv(
        features,
        (size, size),
        strides=stride,
        padding=size // 2,
        kernel_init=init,
        bias_init=init,
        promote_dtype=cast_kernel,
        conv_general_dilated=pointwise if size == 1 else None,
        name=name,
    )(x).astype(x.dtype)
