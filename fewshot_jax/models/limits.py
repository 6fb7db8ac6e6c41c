"""Refuses a model that is too large, before it takes the memory. docs/segment.md states the limits.

A model folder may come from anyone, and on a CPU running out of memory gets the process killed.
"""

import contextlib
import math
import os
from pathlib import Path
from typing import Any

import jax

from fewshot_jax.config import keys
from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import require

GIB = 2**30
_LARGEST, _MOST_NUMBERS = 65536, 64  # Of any method's `model` keys.
_CONTAINER_CAPS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_values(settings: Settings, where: str = "") -> None:
    """Checks `image_size` and the method's own keys. Messages put `where` after a key."""
    for name, value in {"image_size": settings.image_size, **settings.own}.items():
        keys.check(name + where, value, settings.keys[name].allowed)
        if name.startswith("model."):
            numbers = [n for n in jax.tree.leaves(value) if isinstance(n, int | float)]
            require(
                len(numbers) <= _MOST_NUMBERS,
                f"{name}{where} has {len(numbers)} numbers, past the limit of {_MOST_NUMBERS}.",
            )
            require(
                all(number <= _LARGEST for number in numbers),
                f"{name}{where} is {value}, past the limit of {_LARGEST}.",
            )


def check_memory(step: jax.stages.Wrapped, *arguments: Any) -> Any:
    """Compiles a step, and returns its result's shapes if it fits. `arguments` may be shapes."""
    return compile_within(step, *arguments)[1]


def compile_within(step: jax.stages.Wrapped, *arguments: Any) -> tuple[jax.stages.Compiled, Any]:
    """Returns the program too."""
    traced = step.trace(*arguments)
    # On a CPU, XLA hands fused products to a library, and does not count what that allocates.
    uncounted = _largest_product(traced.jaxpr) if jax.default_backend() == "cpu" else 0
    _check_fits(uncounted)
    program = traced.lower().compile()
    if use := program.memory_analysis():
        counted = use.argument_size_in_bytes + use.temp_size_in_bytes + use.output_size_in_bytes
        _check_fits(counted + uncounted)
    return program, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), traced.out_info)


def capacity() -> float:
    """Returns the bytes of one of this machine's devices, or infinity where they are not known."""
    if stats := jax.local_devices()[0].memory_stats():
        return stats.get("bytes_limit", math.inf)
    if not hasattr(os, "sysconf"):  # Windows.
        return math.inf
    import resource  # Windows lacks it.

    caps = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    ulimits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    caps += [cap for cap in ulimits if cap != resource.RLIM_INFINITY]
    for path in _CONTAINER_CAPS:
        with contextlib.suppress(OSError, ValueError):  # Not there, or "max".
            caps.append(int(Path(path).read_text()))
    return min(caps)


def _largest_product(program: Any) -> int:
    """Returns the bytes of the largest matrix product in a jaxpr, or in those that it calls."""
    sizes = [0]
    for equation in program.eqns:
        inner = (p for p in jax.tree.leaves(equation.params) if hasattr(p, "eqns"))
        sizes += map(_largest_product, inner)
        if equation.primitive.name == "dot_general":
            sizes += (out.aval.size * out.aval.dtype.itemsize for out in equation.outvars)
    return max(sizes)


def _check_fits(needed: int) -> None:
    require(
        needed <= capacity(),
        f"This model needs {needed / GIB:,.1f} GiB of memory or more, and the device has "
        f"{capacity() / GIB:,.1f}. Use fewer supports, or a model with a smaller image_size or "
        "smaller grids.",
    )
