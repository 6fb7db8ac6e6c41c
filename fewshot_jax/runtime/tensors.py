"""Named tensors to and from trees of variables. Nothing is skipped in silence."""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import traverse_util
from jaxtyping import PyTree

from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.runtime.files import Location

Tensors = Mapping[str, np.ndarray]
Renames = Sequence[tuple[str, str]]

_TORCH_LEAVES: Renames = (
    (r"/(kernel|scale)$", "/weight"),
    (r"/(mean|var)$", r"/running_\1"),
    ("/", "."),
)


def read(path: Location, remedy: str = "Copy or download it again.") -> Tensors:
    try:
        return safetensors.numpy.load(path.read_bytes())
    except (OSError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is not a readable safetensors file ({error}). {remedy}") from None


def flatten(tree: PyTree) -> dict[str, np.ndarray]:
    return traverse_util.flatten_dict(tree, sep="/")


def digest(tree: PyTree) -> str:
    sha = hashlib.sha256()
    for tensor in jax.tree.leaves(tree):
        sha.update(np.asarray(tensor).tobytes())
    return sha.hexdigest()


def map_by_name(function: Callable[[str, Any], Any], tree: PyTree) -> PyTree:
    """Maps each leaf, with the name that `flatten` gives it."""
    return jax.tree.map_with_path(
        lambda path, leaf: function(jax.tree_util.keystr(path, simple=True, separator="/"), leaf),
        tree,
    )


def fill(template: PyTree, tensors: Tensors, *, remedy: str) -> PyTree:
    """Returns `template` filled with tensors that are named as `flatten` names them."""
    _check({name: leaf.shape for name, leaf in flatten(template).items()}, tensors, remedy)
    return map_by_name(lambda name, _: tensors[name], template)


def fill_from_torch(
    template: PyTree, tensors: Tensors, renames: Renames, *, unused: str, remedy: str
) -> PyTree:
    """Returns `template` filled from a PyTorch state dict.

    `renames` are regular expressions that turn our paths into its names. Its other tensors must
    match `unused`.
    """
    leaves = flatten(template)
    names = {path: _rename(path, [*renames, *_TORCH_LEAVES]) for path in leaves}
    axes = {path: _torch_axes(path, leaf.ndim) for path, leaf in leaves.items()}
    shapes = {names[path]: tuple(leaves[path].shape[i] for i in axes[path]) for path in leaves}
    used = {name: t for name, t in tensors.items() if name in shapes or not re.search(unused, name)}
    _check(shapes, used, remedy)

    def convert(path: str, _: Any) -> np.ndarray:
        return np.asarray(used[names[path]], np.float32).transpose(np.argsort(axes[path]))

    return map_by_name(convert, template)


def _rename(path: str, renames: Renames) -> str:
    for pattern, replacement in renames:
        path = re.sub(pattern, replacement, path)
    return path


def _torch_axes(path: str, ndim: int) -> tuple[int, ...]:
    """Our kernels are (…, in, out), and PyTorch's are (out, in, …)."""
    return (ndim - 1, ndim - 2, *range(ndim - 2)) if path.endswith("kernel") else (*range(ndim),)


def _check(shapes: Mapping[str, tuple[int, ...]], tensors: Tensors, remedy: str) -> None:
    faults = [
        *(f"missing: {name}" for name in shapes if name not in tensors),
        *(f"unexpected: {name}" for name in tensors if name not in shapes),
        *(
            f"misshapen: {name} is {tensors[name].shape}, not {shape}"
            for name, shape in shapes.items()
            if name in tensors and tensors[name].shape != shape
        ),
    ]
    require(not faults, f"These tensors do not fit the model:{listing(faults)}\n{remedy}")
