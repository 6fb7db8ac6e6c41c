"""A backbone: a plain stack of strided convolutions."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Real

from fewshot_jax.backbones import Backbone, Features, Preprocessing


class ConvNet(nn.Module):
    preprocess: Preprocessing
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, pictures: Real[Array, "batch h w 3"]) -> Features:
        """Returns conv1 to conv3, at strides 2 to 8. A config's `model.levels` picks among them."""
        x = self.preprocess(pictures)
        features: Features = {}
        for name, width in {"conv1": 16, "conv2": 32, "conv3": 64}.items():
            x = nn.Conv(width, (3, 3), strides=2, dtype=self.dtype, name=name)(x)
            features[name] = (x,)  # One map for each block of the group.
            x = nn.relu(x)
        return features


CONVNET = Backbone(
    ConvNet,
    weights="random",  # A trained one gives its name on the hub, or a safetensors file.
    preprocessing=Preprocessing(mean=(0.5, 0.5, 0.5), std=(0.25, 0.25, 0.25)),
)
