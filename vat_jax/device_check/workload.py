"""The model, weights and episodes of the check. A change here needs new stored values."""

import zlib
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from fewshot_jax.config import resolve
from fewshot_jax.config.settings import Settings
from fewshot_jax.protocols import Batch, Variables
from fewshot_jax.runtime import tensors
from vat_jax.config import default_config

DISTINCT = 2  # Episodes. A larger batch repeats them, which changes no mean.
# The paper's finest level on half its grid, with its widths and windows, and one decoder stage.
# That stage's heads have 36 channels, which cuDNN needs padded.
MODEL: dict[str, Any] = {
    "image_size": 241,
    "backbone.name": "resnet18",
    "model.levels": ("conv3",),
    "model.grids": (32,),
    "model.vcm": (((32, 2, 2, 2), (64, 1, 2, 4), (128, 1, 1, 8)),),
    "model.depths": (2,),
    "model.decoder.features": ("conv2",),
    "model.decoder.grids": (32,),
    "model.decoder.appearance": (16,),
    "model.decoder.channels": (0,),
}


def settings(kernels: str, dtype: str, lean: bool) -> Settings:
    config = default_config()
    config.update_from_flattened_dict({**MODEL, "kernels": kernels, "dtype": dtype, "lean": lean})
    return resolve(config)


def generator(name: str) -> np.random.RandomState:
    """NumPy promises that this older generator's stream never changes."""
    return np.random.RandomState(zlib.crc32(name.encode()))


def weights(shapes: Variables) -> Variables:
    return Variables(*(tensors.map_by_name(_weight, part) for part in shapes))


def _weight(name: str, like: jax.ShapeDtypeStruct) -> Float[np.ndarray, "..."]:
    """Keeps activations near 1. No bias is zero and no scale is one, which would hide a fault."""
    noise = generator(name).standard_normal(like.shape).astype(np.float32)
    if name.endswith("kernel"):
        return noise * (like.shape[-1] / like.size) ** 0.5
    if name.endswith("bias_table"):
        return noise
    return 0.1 * noise + name.endswith(("scale", "var"))


def episodes(count: int, side: int) -> Batch:
    """Returns mosaics with a grain, each with a disc for its mask."""
    rng, shape = generator("episodes"), (DISTINCT, 2)
    y, x = np.mgrid[:side, :side]
    tiles = rng.randint(0, 192, (*shape, 12, 12, 3))[:, :, 12 * y // side, 12 * x // side]
    pictures = (tiles + rng.randint(0, 64, tiles.shape)).astype(np.uint8)
    row, column, radius = rng.randint(side // 4, side // 2, (3, *shape, 1, 1))
    masks = (y - row) ** 2 + (x - column) ** 2 < radius**2
    which = np.arange(count) % DISTINCT
    arrays: Any = pictures[which], masks[which], np.ones((count, 2), bool)
    return Batch(arrays[0], arrays[1], arrays[2], shots=1)
