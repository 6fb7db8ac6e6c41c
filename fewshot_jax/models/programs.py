"""A model's compiled steps, kept so that a later command neither traces nor lowers them."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import serialize_executable

from fewshot_jax.models import limits
from fewshot_jax.protocols import Tree
from fewshot_jax.runtime import devices, terminal, traces


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """A command loads and checks its model in here. Where it can, that keeps whole programs."""
    # Other devices' programs call libraries that lowering sets up, and have not been tried.
    if not terminal.own_process.get() or devices.platform() != "cpu":
        devices.keep_compiled_programs()
        yield
        return
    # XLA saves a program that it took from JAX's cache without its machine code.
    jax.config.update("jax_enable_compilation_cache", False)
    with traces.kept(limits.capacity()):
        yield


@dataclasses.dataclass(frozen=True)
class _Program:
    compiled: jax.stages.Compiled
    shapes: Tree  # Of its result.

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (serialize_executable.serialize(self.compiled), self.shapes)


def _restore(serialized: tuple[Any, Any, Any], shapes: Tree) -> _Program:
    # JAX links LAPACK when it first lowers a call to it. Without that, a program would crash.
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(1, dtype=np.float32))
    device = jax.local_devices()[:1]
    compiled = serialize_executable.deserialize_and_load(*serialized, execution_devices=device)
    return _Program(compiled, shapes)


class Programs:
    """Only a program that fits in memory is kept, and only for a device of the same capacity."""

    def __init__(self, model: object) -> None:
        """The `repr` of `model` tells its steps from those of any other."""
        self._model, self._keeping = model, contextvars.copy_context()  # For steps that come late.
        self._programs: dict[str, _Program] = {}

    def check(self, step: jax.stages.Wrapped, *arguments: Tree) -> Tree:
        """Does what `limits.check_memory` does."""
        return self._program(step, arguments).shapes

    def run(self, step: jax.stages.Wrapped, *arguments: Tree) -> Tree:
        return self._program(step, arguments).compiled(*arguments)

    def _program(self, step: Any, arguments: tuple[Tree, ...]) -> _Program:
        leaves, tree = jax.tree.flatten(arguments)
        key = repr((step.__name__, tree, [(x.shape, x.dtype) for x in leaves]))
        if key not in self._programs:
            self._programs[key] = self._keeping.copy().run(
                traces.remembered,
                (self._model, key),
                lambda: _Program(*limits.compile_within(step, *arguments)),
            )
        return self._programs[key]
