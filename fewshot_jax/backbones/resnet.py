"""torchvision's ResNet: the stride on the 3×3, and symmetric padding."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Real

from fewshot_jax.backbones import Backbone, Features, Preprocessing
from fewshot_jax.layers import EPSILON, pointwise
from fewshot_jax.runtime.tensors import Renames, fill_from_torch

Map = Float[Array, "*batch h w dim"]
Norm = Callable[..., Map]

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


def batch_norm(x: Map, *, valid: Bool[Array, "*batch"] | None, name: str) -> Map:
    """Trains on the statistics of the `valid` pictures. Without them, uses the running ones."""
    norm = nn.BatchNorm(valid is None, momentum=0.9, epsilon=EPSILON, dtype=x.dtype, name=name)
    return norm(x, mask=None if valid is None else valid[..., None, None, None])


def _conv(
    x: Map, features: int, size: int, stride: int = 1, *, name: str
) -> Float[Array, "*batch h2 w2 features"]:
    conv = functools.partial(nn.Conv, use_bias=False, dtype=x.dtype, name=name)
    product = pointwise if size == 1 else None
    return conv(features, (size, size), stride, size // 2, conv_general_dilated=product)(x)


class Block(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: Map, norm: Norm) -> Float[Array, "*batch h2 w2 features"]:
        """Returns the residual sum, before its ReLU."""
        if self.bottleneck:
            y = nn.relu(norm(_conv(x, self.width, 1, name="conv1"), name="bn1"))
            y = nn.relu(norm(_conv(y, self.width, 3, self.stride, name="conv2"), name="bn2"))
            y = norm(_conv(y, 4 * self.width, 1, name="conv3"), name="bn3")
        else:
            y = nn.relu(norm(_conv(x, self.width, 3, self.stride, name="conv1"), name="bn1"))
            y = norm(_conv(y, self.width, 3, name="conv2"), name="bn2")
        if x.shape[-1] != y.shape[-1]:
            x = norm(_conv(x, y.shape[-1], 1, self.stride, name="shortcut"), name="shortcut_bn")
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
        norm = functools.partial(batch_norm, valid=valid)
        x = self.preprocess(pictures).astype(self.dtype)
        x = nn.relu(norm(_conv(x, self.width, 7, 2, name="conv1"), name="bn1"))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))

        features: Features = {}
        for i, (depth, stride) in enumerate(zip(self.depths, self.strides, strict=True)):
            outputs = []
            for j in range(depth):
                name = f"layer{i + 1}_{j}"
                block = Block(self.width * 2**i, 1 if j else stride, self.bottleneck, name=name)
                outputs.append(block(x, norm))
                x = nn.relu(outputs[-1])
            features[f"conv{i + 2}"] = tuple(outputs)
        return features


def _resnet(weights: str, **fields: Any) -> Backbone:
    fill = functools.partial(fill_from_torch, renames=TORCH_NAMES, unused=_TORCH_UNUSED)
    return Backbone(functools.partial(ResNet, **fields), weights, fill=fill)


RESNET18 = _resnet("timm/resnet18.a1_in1k", depths=(2, 2, 2, 2), bottleneck=False)
RESNET50 = _resnet("timm/resnet50.tv_in1k", depths=(3, 4, 6, 3))
RESNET101 = _resnet("timm/resnet101.tv_in1k", depths=(3, 4, 23, 3))
TINY = _resnet("random", depths=(1, 1, 1, 1), width=16)
