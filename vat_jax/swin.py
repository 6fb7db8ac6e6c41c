"""The Swin transformer: on four axes in the VTM (section 3.4.3), and on two in the decoder."""

import flax.linen as nn
from jaxtyping import Array, Float

from fewshot_jax.errors import require
from fewshot_jax.layers.correlation import Pooled, Volume
from fewshot_jax.layers.transformer import check_heads
from vat_jax.aggregator import Aggregator


class Swin(Aggregator):
    """Blocks whose windows are shifted in turn. There is no final norm."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *grid dim"], averaged: int = 0
    ) -> Float[Array, "batch *kept dim"]:
        _, *shape, dim = x.shape
        window = min(self.window, *shape)
        shift = window // 2 if min(shape) > window else 0
        require(
            all(side % window == 0 for side in shape),
            f"Windows of {window} do not tile the {shape} grid of {'/'.join(self.path)}. "
            "Change the model's grids or its window.",
        )
        check_heads(self.heads, dim, self)
        # For its backward pass a block keeps about 20 copies of x, and two of its weights.
        weights = x.size // dim * self.heads * window ** len(shape)
        kept = self.depth * (20 * x.size * x.dtype.itemsize + 2 * 4 * weights)
        for i in range(self.depth):
            axes = averaged if i == self.depth - 1 else 0
            x = self.kernels.block(self.heads, window, shift * (i % 2), axes, kept, f"block{i}")(x)
        return x

    def before_mean(self, x: Volume) -> tuple[Pooled, Pooled]:
        if self.is_mutable_collection("intermediates"):  # They hold the whole volume.
            return super().before_mean(x)
        return x.mean((3, 4), keepdims=True), self(x, averaged=2)
