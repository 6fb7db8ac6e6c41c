"""A method whose answers are known by construction, and pictures for it."""

import collections
import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from fewshot_jax import Segmenter
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.protocols import Variables

SIZE = 32
RED, GREEN, BLUE, GREY = (220, 20, 20), (20, 220, 20), (20, 20, 220), (120, 120, 120)
SURE = 1 / (1 + np.exp(-4))  # What `Colours` gives a pixel of the support's colour.


@dataclasses.dataclass(eq=False)
class Colours:
    """Each shot gives a margin of 4 to its object's mean colour, and −4 to any other.

    A shot without an object calls everything foreground, which shows if its vote is counted.
    """

    takes_negatives: bool = False
    pools: bool = False
    traces: collections.Counter = dataclasses.field(default_factory=collections.Counter)
    encoded: list = dataclasses.field(default_factory=list)
    conditioned: list = dataclasses.field(default_factory=list)

    def init(self, key, backbone):
        return Variables({"margin": jnp.full(1, 4.0)}, {})

    def encode(self, variables, pictures):
        self.traces["encode", jax.config.jax_default_matmul_precision] += 1
        jax.debug.callback(lambda x: self.encoded.extend(np.asarray(x)[0]), pictures)
        return pictures.astype(jnp.float32)

    def condition(self, variables, features, masks, valid):
        self.traces["condition", jax.config.jax_default_matmul_precision] += 1
        areas = masks.sum((2, 3))
        seen = areas[0], valid[0]
        jax.debug.callback(lambda *x: self.conditioned.append([a.tolist() for a in x]), *seen)
        return (features * masks[..., None]).sum((2, 3)) / jnp.maximum(areas, 1)[..., None], areas

    def predict(self, variables, supports, features):
        self.traces["predict", jax.config.jax_default_matmul_precision] += 1
        colours, areas = (x[:, None, :, None, None] for x in supports)
        near = jnp.abs(features[:, :, None] - colours).max(-1) < 50
        votes = (near & (areas > 0)).any(2, keepdims=True) if self.pools else near | (areas == 0)
        margins = jnp.where(votes, 1, -1) * variables.params["margin"]
        return jnp.stack([jnp.ones_like(margins), 1 + margins], -1)


def segmenter(method=None, margin=4.0):
    variables = Variables({"margin": np.full(1, margin, "f4")}, {})
    return Segmenter(Predictor(method or Colours(), variables, SIZE, "default"))


def bands(*values, shape=(SIZE, SIZE), dtype=np.uint8):
    """Returns upright bands of these colours or ids, all equally wide."""
    row = np.array(values, dtype)[np.arange(shape[1]) * len(values) // shape[1]]
    return np.repeat(row[None], shape[0], 0)


def paletted(ids, palette):
    image = Image.fromarray(ids)
    image.putpalette([channel for i in range(256) for channel in palette.get(i, (i, 0, i))])
    return image


def labelme(path, *labels, **fields):
    """Writes a rectangle over each of four bands that has a label."""
    shapes = [
        {"label": label, "shape_type": "rectangle", "points": [[8 * i, 0], [8 * i + 7, 31]]}
        for i, label in enumerate(labels)
        if label
    ]
    path.write_text(json.dumps({"shapes": shapes, "imageHeight": 32, "imageWidth": 32, **fields}))
    return path
