"""The separable 4D convolution as two of the device's own, with no transpose of a volume."""

from collections.abc import Callable

import einops
import jax

from fewshot_jax.layers.correlation import Embedded, Volume
from fewshot_jax.protocols import Tree


def convolve(
    params: Tree, pool: Callable[[int, int], Volume], query: int, support: int
) -> Embedded:
    """Equals `SeparableConv4d` with these strides, on its parameters."""
    for_query, for_support = pool(1, support), pool(query, 1)
    # The support's positions are a third axis, along which the kernel has a length of one.
    over_query = jax.lax.conv_general_dilated(
        einops.rearrange(for_query, "b hq wq hs ws d -> b hq wq (hs ws) d"),
        params["query"]["kernel"][:, :, None].astype(for_query.dtype),
        (query, query, 1),
        ((1, 1), (1, 1), (0, 0)),
        dimension_numbers=("NHWDC", "HWDIO", "NHWDC"),
    )
    over_support = jax.lax.conv_general_dilated(
        einops.rearrange(for_support, "b hq wq hs ws d -> (b hq wq) hs ws d"),
        params["support"]["kernel"].astype(for_support.dtype),
        (support, support),
        ((1, 1), (1, 1)),
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    bias = params["query"]["bias"] + params["support"]["bias"]  # Its gradient is a float32 sum.
    y = over_query.reshape(over_support.shape) + over_support + bias
    return y.astype(for_query.dtype).reshape(*for_support.shape[:3], *y.shape[1:])
