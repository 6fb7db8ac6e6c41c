"""Window attention as one call of cuDNN's fused kernel, whose forward pass stores no weights."""

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.errors import InputError
from fewshot_jax.layers.windows import Bias, Heads, Regions

_LABELS = 16  # Of regions, on at most four axes.
_MULTIPLE = 8  # cuDNN needs it of a head's channels. Of the tokens, it needs an even number.
_NEVER = -1e4  # The bias towards a token that is only padding.


def attend(q: Heads, k: Heads, v: Heads, bias: Bias, regions: Regions) -> Heads:
    """Equals `windows.attend`.

    JAX would add a mask to the bias, which would then be as large as all the weights, and so would
    its gradient. So the mask rides in further channels, whose product is -100 across regions.
    """
    batch, _, _, tokens, channels = q.shape
    if regions is not None:
        own = jax.nn.one_hot(regions, _LABELS, dtype=q.dtype)[:, None]
        own = jnp.broadcast_to(own, (*q.shape[:-1], _LABELS))
        q, k = jnp.concatenate([q, own], -1), jnp.concatenate([k, 100 * (own - 1)], -1)
    more, width = -tokens % _MULTIPLE, q.shape[-1] + -q.shape[-1] % _MULTIPLE

    def laid_out(x: Float[Array, "batch n heads t c"]) -> Float[Array, "windows _t heads _c"]:
        x = einops.rearrange(x, "b n h t c -> (b n) t h c")  # The batch stays the sharded axis.
        return jnp.pad(x, ((0, 0), (0, more), (0, 0), (0, width - x.shape[-1])))

    bias = jnp.pad(bias, ((0, 0), (0, more), (0, more)), constant_values=_NEVER)
    inputs = *map(laid_out, (q, k, v)), bias[None].astype(q.dtype)
    try:
        y = jax.nn.dot_product_attention(*inputs, scale=1.0, implementation="cudnn")
    except RuntimeError as error:  # No cuDNN, or a dtype or a head's width that it lacks.
        raise InputError(f"kernels=cudnn cannot run this model ({error}). Use auto.") from error
    return einops.rearrange(y[:, :tokens, :, :channels], "(b n) t h c -> b n h t c", b=batch)
