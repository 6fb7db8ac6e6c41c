"""Networks that turn pictures into named groups of features, and their weights."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from fewshot_jax.backbones import hub
from fewshot_jax.errors import InputError, require
from fewshot_jax.protocols import Tree
from fewshot_jax.runtime import plugins, tensors, traces

# The outputs of a backbone's blocks, in named groups.
Features = dict[str, tuple[Float[Array, "*_batch _h _w _dim"], ...]]


class Preprocessing(NamedTuple):
    """The colours that the weights were trained on, from 0 to 1. These are ImageNet's."""

    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)

    def __call__(self, pictures: Real[Array, "*batch 3"]) -> Float[Array, "*batch 3"]:
        return (pictures / 255 - jnp.array(self.mean)) / jnp.array(self.std)


class Backbone(NamedTuple):
    """What an entry point of the group `fewshot_jax.backbones` gives a name to."""

    network: Callable[..., nn.Module]  # Given `preprocess` and `dtype`, maps pictures to Features.
    weights: str = "random"  # The default: a hub name, or a file.
    preprocessing: Preprocessing = Preprocessing()
    fill: Callable[..., Tree] = tensors.fill  # Fills the variables' shapes from a file's tensors.


@functools.cache
def find(name: str) -> Backbone:
    found = plugins.find("fewshot_jax.backbones", name, "backbone.name").load()
    require(isinstance(found, Backbone), f"The entry point {name} must be a Backbone, not {found}.")
    return found


def build(name: str, **fields: Any) -> nn.Module:
    return find(name).network(preprocess=find(name).preprocessing, **fields)


def groups(name: str) -> dict[str, int]:
    """Returns the channels of each of the backbone's groups of features, by name."""
    return {group: blocks[-1].shape[-1] for group, blocks in features(name).items()}


def features(name: str) -> Features:
    """Returns a small picture's features as shapes."""
    return _trace(name)[0]


def shapes(name: str) -> Tree:
    """Returns the backbone's variables as shapes, without computing anything."""
    return _trace(name)[1]


def load(name: str, weights: str, seed: int) -> Tree:
    """Returns the variables in `weights`: a safetensors file, a hub name, or "random"."""
    if weights == "random":
        return _random(shapes(name), np.random.RandomState(seed))
    remedy = f"backbone.weights={weights} is not a {name}, whose default is {find(name).weights}."
    return _read(name, hub.locate(weights), f"{remedy} Change it, or backbone.name.")


def refer(
    name: str, weights: str, variables: Tree, known: hub.Reference | None = None
) -> hub.Reference | None:
    """Returns a reference to `variables`, if the hub is known to have these very ones."""
    digest = tensors.digest(variables)
    if known and known.sha256 == digest:
        return known
    try:
        same = hub.is_name(weights) and digest == tensors.digest(load(name, weights, 0))
        # The hub's cache keeps each commit's files in a folder of its name.
        return hub.Reference(weights, hub.locate(weights).parent.name, digest) if same else None
    except InputError:  # The folder then holds its backbone, which beats losing the model.
        return None


def follow(name: str, reference: hub.Reference) -> Tree:
    path = hub.locate_reference(reference)
    remedy = f"Delete {path.resolve()}, so that it is downloaded again."
    variables = _read(name, path, remedy)
    require(
        tensors.digest(variables) == reference.sha256,
        f"This copy of {reference.hub} is not the one that the model was trained on. {remedy}",
    )
    return variables


def _read(name: str, path: Path, remedy: str) -> Tree:
    return find(name).fill(shapes(name), tensors.read(path), remedy=remedy)


@functools.cache
def _trace(name: str) -> tuple[Features, Tree]:
    pictures = jax.ShapeDtypeStruct((1, 32, 32, 3), jnp.uint8)

    def init(x: Real[Array, "1 h w 3"]) -> Tree:
        return build(name).init_with_output(jax.random.key(0), x)

    return traces.remembered(("backbone", name), lambda: jax.eval_shape(init, pictures))


def _random(template: Tree, rng: np.random.RandomState) -> Tree:
    """He-normal kernels and neutral norms, drawn on the host so that nothing is compiled."""

    def draw(name: str, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if name.endswith("kernel"):
            return rng.normal(0, np.sqrt(2 / np.prod(leaf.shape[:-1])), leaf.shape).astype("f4")
        return np.full(leaf.shape, name.endswith(("scale", "scale1", "scale2", "var")), "f4")

    return tensors.map_by_name(draw, template)
