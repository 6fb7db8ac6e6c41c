"""Keeps a frozen backbone's features on disk, so that it runs once for each distinct picture."""

import hashlib
import threading
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jax.extend.core import ClosedJaxpr
from jaxtyping import UInt8

from fewshot_jax.protocols import Example, Examples, Method, Tree, Variables
from fewshot_jax.runtime import files, tensors


class WithFeatures:
    """`examples`, each with what `method.encode` makes of its pictures, rounded to float16."""

    def __init__(self, examples: Examples, method: Method, variables: Variables) -> None:
        self._examples, self.shots = examples, examples.shots
        self._variables = jax.device_put(variables)
        self._encode = jax.jit(method.encode)
        self._turn = threading.Lock()  # One picture at a time bounds the device's memory.
        picture = jax.ShapeDtypeStruct((1, 1, *examples[0].pictures.shape[1:]), np.uint8)
        self._precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        traced = self._encode.trace(variables, picture)
        program = traced.lower()
        self._structure: Any = jax.tree.structure(program.out_info)
        encoder = [tensors.digest(_state_read(traced.jaxpr, variables)), program.as_text()]
        self._folder = files.cache_directory() / "features" / files.digest(encoder)[:16]

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Example:
        example = self._examples[index]
        features = [self._features(picture) for picture in example.pictures]
        return example._replace(features=jax.tree.map(lambda *x: np.stack(x), *features))

    def _features(self, picture: UInt8[np.ndarray, "h w 3"]) -> Tree:
        path = self._folder / f"{hashlib.sha256(picture.tobytes()).hexdigest()}.safetensors"
        if not path.exists():
            # The precision is the thread's own, and this one is the loader's.
            with self._turn, jax.default_matmul_precision(self._precision):
                leaves = jax.tree.leaves(self._encode(self._variables, picture[None, None]))
                named = {str(i): _compact(np.asarray(x)[0, 0]) for i, x in enumerate(leaves)}
            files.write(path, safetensors.numpy.save(named))
        saved = tensors.read(path, remedy="Delete it.")
        return self._structure.unflatten([saved[str(i)] for i in range(len(saved))])


def _state_read(program: ClosedJaxpr, variables: Variables) -> list[Tree]:
    """Leaves out the state that `encode` never reads, such as a decoder's running statistics."""
    read = {id(x) for step in program.eqns for x in step.invars}
    inputs = program.jaxpr.invars[len(jax.tree.leaves(variables.params)) :]
    pairs = zip(inputs, jax.tree.leaves(variables.state), strict=False)  # The picture comes last.
    return [leaf for x, leaf in pairs if id(x) in read]


def _compact(x: np.ndarray) -> np.ndarray:
    return x if x.dtype == np.uint8 else x.astype(np.float16)
