"""The ASPP and the decoder of DeepLabV3+."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fewshot_jax.backbones.resnet import batch_norm
from fewshot_jax.layers import resize

Valid = Bool[Array, " batch"] | None  # The pictures that BatchNorm trains on; None for inference.
Feature = Float[Array, "batch h w rank"]  # Or, with a basis, its coordinates in it.
Map = Float[Array, "batch _h _w _channels"]
Basis = Float[Array, "dim rank"] | None


class ConvBlock(nn.Module):
    """A convolution without bias, BatchNorm and ReLU."""

    features: int
    size: int = 1
    rate: int = 1

    @nn.compact
    def __call__(self, x: Feature, valid: Valid, basis: Basis = None) -> Map:
        """With a `basis`, convolves basis · x without forming it: W · (R · z) = (W · R) · z."""
        dim = x.shape[-1] if basis is None else len(basis)
        shape = (self.size, self.size, dim, self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        if basis is not None:
            kernel = jnp.einsum("ijdf,dr->ijrf", kernel, basis)
        x = jax.lax.conv_general_dilated(
            x,
            kernel.astype(x.dtype),
            window_strides=(1, 1),
            padding="SAME",
            rhs_dilation=(self.rate, self.rate),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
        return nn.relu(batch_norm(x, valid=valid, name="bn"))


class ASPP(nn.Module):
    width: int
    rates: tuple[int, ...]  # Rate 1 is the 1×1 branch.

    @nn.compact
    def __call__(self, x: Feature, valid: Valid, basis: Basis) -> Map:
        branches = [
            ConvBlock(self.width, 1 if rate == 1 else 3, rate, name=f"branch{i}")(x, valid, basis)
            for i, rate in enumerate(self.rates)
        ]
        pooled = ConvBlock(self.width, name="pooled")(x.mean((1, 2), keepdims=True), valid, basis)
        x = jnp.concatenate([*branches, jnp.broadcast_to(pooled, branches[0].shape)], axis=-1)
        return ConvBlock(self.width, name="project")(x, valid)


class Decoder(nn.Module):
    width: int = 256
    low_level_width: int = 48
    rates: tuple[int, ...] = (1, 4, 7, 11)
    classes: int = 2

    @nn.compact
    def __call__(self, high: Feature, low: Map, valid: Valid = None, basis: Basis = None) -> Map:
        """Returns each class's logits, on the grid of the low-level feature."""
        x = ASPP(self.width, self.rates, name="aspp")(high.astype(low.dtype), valid, basis)
        low = ConvBlock(self.low_level_width, name="low_level")(low, valid)
        x = jnp.concatenate([resize(x, low.shape[1:3]), low], axis=-1)
        for i in range(2):
            x = ConvBlock(self.width, 3, name=f"refine{i}")(x, valid)
        head = nn.Dense(self.classes, kernel_init=nn.initializers.he_normal(), name="head")
        return head(x.astype(jnp.float32))
