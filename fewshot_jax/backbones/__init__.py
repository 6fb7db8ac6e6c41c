"""Networks that turn pictures into named groups of features, and their weights."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from fewshot_jax.backbones import dinov2, hub, resnet
from fewshot_jax.backbones.features import Features
from fewshot_jax.errors import InputError, require
from fewshot_jax.protocols import Tree
from fewshot_jax.runtime import tensors

_BACKBONES: dict[str, Callable[..., nn.Module]] = {
    "resnet50": functools.partial(resnet.ResNet, depths=(3, 4, 6, 3)),
    "resnet101": functools.partial(resnet.ResNet, depths=(3, 4, 23, 3)),
    "resnet18": functools.partial(resnet.ResNet, depths=(2, 2, 2, 2), block=resnet.BasicBlock),
    "tiny": functools.partial(resnet.ResNet, depths=(1, 1, 1, 1), width=16),
    "dinov2_small": functools.partial(dinov2.DINOv2, dim=384, depth=12, heads=6),
    "dinov2_base": functools.partial(dinov2.DINOv2, dim=768, depth=12, heads=12),
    "dinov2_large": functools.partial(dinov2.DINOv2, dim=1024, depth=24, heads=16),
    "dinov2_tiny": functools.partial(dinov2.DINOv2, dim=16, depth=3, heads=2),
}


def build(name: str, **fields: Any) -> nn.Module:
    require(name in _BACKBONES, f"backbone.name is {name!r}. Choose from {', '.join(_BACKBONES)}.")
    return _BACKBONES[name](**fields)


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
    remedy = f"backbone.weights={weights} is not a {name}: change it, or backbone.name."
    return _read(name, hub.locate(weights), remedy)


def refer(
    name: str, weights: str, variables: Tree, known: hub.Reference | None = None
) -> hub.Reference | None:
    """Returns a reference to `variables`, if the hub is known to have these very ones."""
    digest = tensors.digest(variables)
    if known and known.sha256 == digest:
        return known
    try:
        same = hub.is_name(weights) and digest == tensors.digest(load(name, weights, 0))
        return hub.Reference(weights, hub.revision(weights), digest) if same else None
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
    family = dinov2 if isinstance(build(name), dinov2.DINOv2) else resnet
    return tensors.fill_from_torch(
        shapes(name),
        tensors.read(path),
        family.TORCH_NAMES,
        unused=family.TORCH_UNUSED,
        remedy=remedy,
    )


@functools.cache
def _trace(name: str) -> tuple[Features, Tree]:
    pictures = jax.ShapeDtypeStruct((1, 32, 32, 3), jnp.uint8)
    return jax.eval_shape(lambda x: build(name).init_with_output(jax.random.key(0), x), pictures)


def _random(template: Tree, rng: np.random.RandomState) -> Tree:
    """He-normal kernels and neutral norms, drawn on the host so that nothing is compiled."""

    def draw(name: str, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if name.endswith("kernel"):
            return rng.normal(0, np.sqrt(2 / np.prod(leaf.shape[:-1])), leaf.shape).astype("f4")
        return np.full(leaf.shape, name.endswith(("scale", "scale1", "scale2", "var")), "f4")

    return tensors.map_by_name(draw, template)
