"""A volume as planes over the query, one for each support position that differs from the others.

Outside the mask the correlation is zero. So there, whatever the VCM makes of it is alike too, but
for the borders. Each such plane is computed once.
"""

from typing import NamedTuple

import einops
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from fewshot_jax.layers.correlation import Correlation, Volume, unit
from vat_jax.kernels.chunks import Rows, map_chunks

Values = Float[Array, "batch _slots _dim _query"]
Flat = list[Float[Array, "batch _positions _dim"]]

_POSITIONS = 128  # In one product. Fewer follow the mask more closely, but make it slower.


class Planes(NamedTuple):
    values: Values  # The query's positions are `in_phases`.
    slots: Int[Array, "hs ws"]  # Where each support position's plane is.


def in_phases(x: Shaped[Array, "... h w"], stride: int) -> Shaped[Array, "... positions"]:
    """Orders a grid so that what a stride picks lies together."""
    return einops.rearrange(x, "... (h i) (w j) -> ... (i j h w)", i=stride, j=stride)


def distinct(keys: Int[Array, "n k"]) -> tuple[Rows, Int[Array, " n"], Int[Array, ""]]:
    """Returns the distinct keys first, each key's place among them, and their number.

    `jnp.unique` does this too, in a program that takes much longer to compile.
    """
    *columns, order = jax.lax.sort([*keys.T, jnp.arange(len(keys))], num_keys=keys.shape[1])
    ordered = jnp.stack(columns, axis=1)
    places = jnp.cumsum((jnp.diff(ordered, axis=0, prepend=ordered[:1]) != 0).any(1))
    return keys.at[places].set(ordered), places.at[order].set(places), places[-1] + 1


def of_volume(x: Volume, stride: int) -> Planes:
    values = in_phases(einops.rearrange(x, "b hq wq hs ws d -> b (hs ws) d hq wq"), stride)
    return Planes(values, jnp.arange(values.shape[1]).reshape(x.shape[3:5]))


def of_correlation(x: Correlation, stride: int) -> Planes:
    """Correlates only the positions that some mask of the batch shows."""
    support = [f.reshape(len(f), -1, f.shape[-1]) for f in x.support]
    shown = jnp.stack([jnp.square(f).sum(-1) != 0 for f in support]).any((0, 1))
    rows, slots, count = distinct(jnp.where(shown, jnp.arange(len(shown)), shown.argmin())[:, None])

    def step(query: Flat, support: Flat, _: Rows) -> Values:
        pairs = zip(support, query, strict=True)
        cosines = [jnp.einsum("bsd,bqd->bsq", unit(s), q) for s, q in pairs]
        return jax.nn.relu(jnp.stack(cosines, axis=2))

    pattern = "b (h i) (w j) d -> b (i j h w) d"
    query = [einops.rearrange(unit(f), pattern, i=stride, j=stride) for f in x.query]
    values = map_chunks(step, _POSITIONS, query, support, rows[:, 0], count)
    return Planes(values, slots.reshape(x.support[0].shape[1:3]))
