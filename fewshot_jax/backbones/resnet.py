"""torchvision's ResNet: the stride on the 3×3, and symmetric padding."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Real

from fewshot_jax.backbones import Backbone, Features, Preprocessing
from fewshot_jax.layers import EPSILON, cast_kernel, pointwise
from fewshot_jax.protocols import Tree
from fewshot_jax.runtime.tensors import Renames, fill_from_torch

Map = Float[Array, "*batch h w dim"]
Valid = Bool[Array, "*batch"] | None

TORCH_NAMES: Renames = (
    (r"^(params|batch_stats)/", ""),
    (r"(layer\d)_", r"\1/"),
    ("shortcut_bn", "downsample/1"),
    ("shortcut", "downsample/0"),
)
INSIDE_A_MODEL: Renames = (  # Where both we and PyTorch keep it as a method's `backbone`.
    (r"^(state|params)/backbone/((params|batch_stats)/)?", "backbone/"),
    *TORCH_NAMES[1:],
)
_TORCH_UNUSED = r"^fc\.|num_batches_tracked$"
_SHORT = 5  # So few equal blocks gain less from a loop than its copies cost.


def batch_norm(x: Map, *, valid: Valid, name: str) -> Map:
    """Trains on the statistics of the `valid` pictures. Without them, uses the running ones."""
    norm = nn.BatchNorm(valid is None, momentum=0.9, epsilon=EPSILON, dtype=x.dtype, name=name)
    return norm(x, mask=None if valid is None else valid[..., None, None, None])


def _conv_and_norm(
    module: nn.Module, x: Map, valid: Valid, suffix: str, features: int, size: int, stride: int = 1
) -> Float[Array, "*batch h2 w2 features"]:
    """Adds both to `module`. A frozen norm is folded into the kernel and a bias."""
    name, norm = (f"conv{suffix}", f"bn{suffix}") if suffix else ("shortcut", "shortcut_bn")
    product = pointwise if size == 1 else None
    conv = functools.partial(
        nn.Conv,
        features,
        (size, size),
        stride,
        size // 2,
        dtype=x.dtype,
        conv_general_dilated=product,
    )
    if valid is not None or module.is_initializing():
        return batch_norm(conv(use_bias=False, name=name)(x), valid=valid, name=norm)
    params, stats = (module.variables[kind] for kind in ("params", "batch_stats"))
    gain = params[norm]["scale"] * jax.lax.rsqrt(stats[norm]["var"] + EPSILON)
    bias = params[norm]["bias"] - stats[norm]["mean"] * gain
    folded = {"params": {"kernel": params[name]["kernel"] * gain, "bias": bias}}
    return conv(promote_dtype=cast_kernel, parent=None).bind(folded)(x).astype(x.dtype)


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Map, valid: Valid) -> Float[Array, "*batch h2 w2 features"]:
        """Returns the residual sum, before its ReLU."""
        layer = functools.partial(_conv_and_norm, self)
        if self.bottleneck:
            y = nn.relu(layer(x, valid, "1", self.width, 1))
            y = nn.relu(layer(y, valid, "2", self.width, 3, self.stride))
            y = layer(y, valid, "3", 4 * self.width, 1)
        else:
            y = nn.relu(layer(x, valid, "1", self.width, 3, self.stride))
            y = layer(y, valid, "2", self.width, 3)
        if x.shape[-1] != y.shape[-1]:
            x = layer(x, valid, "", y.shape[-1], 1, self.stride)
        return x + y


class ResNet(nn.Module):
    preprocess: Preprocessing
    depths: tuple[int, ...]
    width: int = 64
    strides: tuple[int, ...] = (1, 2, 2, 2)
    dtype: DTypeLike = jnp.float32
    bottleneck: bool = True

    @nn.compact
    def __call__(
        self, pictures: Real[Array, "batch h w 3"], valid: Bool[Array, " batch"] | None = None
    ) -> Features:
        """Returns conv2 to conv5, each block before its ReLU. Passing `valid` trains BatchNorm."""
        x = self.preprocess(pictures).astype(self.dtype)
        x = nn.relu(_conv_and_norm(self, x, valid, "1", self.width, 7, 2))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))

        features: Features = {}
        for i, (depth, stride) in enumerate(zip(self.depths, self.strides, strict=True)):
            first, *rest = (
                Block(
                    self.width * 2**i, 1 if j else stride, self.bottleneck, name=f"layer{i + 1}_{j}"
                )
                for j in range(depth)
            )
            outputs = [first(x, valid)]
            if valid is None and len(rest) > _SHORT and not self.is_initializing():
                outputs += _as_loop(rest, outputs[0])
            for block in rest[len(outputs) - 1 :]:
                outputs.append(block(nn.relu(outputs[-1]), valid))
            features[f"conv{i + 2}"], x = tuple(outputs), nn.relu(outputs[-1])
        return features


def _as_loop(blocks: list[Block], x: Map) -> tuple[Map, ...]:
    """Traces and compiles frozen blocks once. Unrolled, XLA also repeats every earlier sum."""

    def step(x: Map, variables: Tree) -> tuple[Map, Map]:
        y: Any = blocks[0].clone(parent=None).apply(variables, nn.relu(x), None)
        return y, y

    stacked = jax.tree.map(lambda *each: jnp.stack(each), *(block.variables for block in blocks))
    return jnp.unstack(jax.lax.scan(step, x, stacked)[1])


def _resnet(weights: str, **fields: Any) -> Backbone:
    fill = functools.partial(fill_from_torch, renames=TORCH_NAMES, unused=_TORCH_UNUSED)
    return Backbone(functools.partial(ResNet, **fields), weights, fill=fill)


RESNET18 = _resnet("timm/resnet18.a1_in1k", depths=(2, 2, 2, 2), bottleneck=False)
RESNET50 = _resnet("timm/resnet50.tv_in1k", depths=(3, 4, 6, 3))
RESNET101 = _resnet("timm/resnet101.tv_in1k", depths=(3, 4, 23, 3))
TINY = _resnet("random", depths=(1, 1, 1, 1), width=16)
