"""Tiny methods whose variables NumPy fills, so that no `init` is compiled."""

import jax
import numpy as np

from fewshot_jax.config import resolve
from fewshot_jax.models import methods
from fewshot_jax.protocols import Variables
from fewshot_jax.runtime import tensors
from tests import tiny


def build(config):
    """Returns a method, and variables that keep its activations near a size of 1."""
    method, rng = methods.build(resolve(config)), np.random.RandomState(0)

    def draw(name, x):
        if name.endswith("kernel"):
            return np.float32(rng.normal(size=x.shape) / np.prod(x.shape[:-1]) ** 0.5)
        centre = name.endswith(("scale", "scale1", "scale2", "var"))
        return np.float32(rng.normal(centre, 0.1, x.shape))

    shapes = methods.shapes(method, config)
    return method, Variables(*(tensors.map_by_name(draw, part) for part in shapes))


def with_features(method, variables, batch):
    """Gives the batch random features, so that no backbone is compiled either."""
    shapes = jax.eval_shape(method.encode, variables, batch.pictures)
    return batch.replace(features=tiny.random_like(shapes))
