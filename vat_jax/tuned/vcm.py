"""The VCM for a CPU, where the passes over a volume would cost more than its convolution."""

import functools
import math
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.layers import EPSILON
from fewshot_jax.protocols import Tree
from vat_jax.correlation import Correlation, Volume, max_pool, pool_each
from vat_jax.tuned.chunks import Chunk, map_chunks, sweep
from vat_jax.tuned.conv4d import Weights, conv4d
from vat_jax.tuned.streaming import stream

Channels = Float[Array, "batch 1 1 1 dim"]
Planes = Float[Array, "batch query hs ws dim"]

_ELEMENTS = 2**18  # In a chunk of an episode's volume.


def tuned_vcm(params: Tree, x: Volume | Correlation, stages: Sequence[Sequence[int]]) -> Volume:
    """Equals `VCM`, with its parameters. Each norm and ReLU is one pass with the next pooling."""
    strides = [stage[1:3] for stage in stages]
    both = stream(x, *strides[0]) if isinstance(x, Correlation) else pool_each(x, *strides[0])
    for i, (query, support) in enumerate([*strides[1:], (1, 1)]):
        y = conv4d(*both, _weights(params[f"conv{i}"], both[0].dtype))
        planes = einops.rearrange(y, "b hq wq hs ws d -> b (hq wq) hs ws d")
        affine = _group_norm(params[f"norm{i}"], planes, groups=stages[i][3])
        step = functools.partial(_activate, support)
        parts = map_chunks(step, _limit(planes), affine, planes)
        volumes = [part.reshape(*y.shape[:3], *part.shape[2:]) for part in parts]
        both = volumes[-1], max_pool(volumes[0], query=query)
    return both[0]


def _weights(conv: Tree, dtype: jnp.dtype) -> Weights:
    query, support = conv["query"], conv["support"]
    kernels = (einops.rearrange(c["kernel"], "i j d c -> (i j d) c") for c in (query, support))
    return Weights(*(w.astype(dtype) for w in (*kernels, query["bias"] + support["bias"])))


def _limit(x: Planes) -> int:
    return _ELEMENTS // math.prod(x.shape[2:])


def _activate(stride: int, affine: Sequence[Channels], x: Planes, _: Chunk) -> tuple[Planes, ...]:
    """Returns the activations, and with a stride their maxima too."""
    mean, scale, bias = affine
    y = jax.nn.relu((x - mean) * scale + bias).astype(x.dtype)
    return (y,) if stride == 1 else (y, max_pool(y[:, None], support=stride)[:, 0])


def _group_norm(norm: Tree, x: Planes, groups: int) -> tuple[Channels, Channels, Channels]:
    """Returns what the norm subtracts from each channel, multiplies it by, and adds."""

    def group_mean(y: Channels) -> Channels:
        means = einops.reduce(y, "... (g c) -> ... g", "mean", g=groups)
        return jnp.repeat(means, y.shape[-1] // groups, axis=-1)

    means, variances = _moments(x)
    mean = group_mean(means)
    variance = group_mean(variances + (means - mean) ** 2)
    return mean, norm["scale"] * jax.lax.rsqrt(variance + EPSILON), norm["bias"]


@jax.custom_vjp
def _moments(x: Planes) -> tuple[Channels, Channels]:
    """Returns each channel's mean and variance, from those of its planes."""

    def step(chunk: Chunk) -> tuple[Tree, Tree]:
        y = einops.rearrange(chunk.of(x).astype(jnp.float32), "b q hs ws d -> b q (hs ws) d")
        return (y.mean(2), y.var(2)), ()

    (means, variances), _ = sweep(step, x.shape[1], _limit(x), x)
    return means.mean(1)[:, None, None, None], (variances.mean(1) + means.var(1))[
        :, None, None, None
    ]


def _forward(x: Planes) -> tuple[tuple[Channels, Channels], tuple[Planes, Channels]]:
    mean, variance = _moments(x)
    return (mean, variance), (x, mean)


def _backward(kept: tuple[Planes, Channels], d: tuple[Channels, Channels]) -> tuple[Planes]:
    (x, mean), (dmean, dvariance) = kept, d
    return (((dmean + 2 * dvariance * (x - mean)) / math.prod(x.shape[1:-1])).astype(x.dtype),)


_moments.defvjp(_forward, _backward)
