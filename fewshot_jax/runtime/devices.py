"""How arrays are laid over the devices: weights on all of them, and batches divided among them."""

import contextvars
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from fewshot_jax.runtime import files, hosts

# The platform that programs are built for, where it is not this machine's.
target: contextvars.ContextVar[str | None] = contextvars.ContextVar("target", default=None)
# The memory of all the devices that a program is for, where this host's own does not tell.
target_bytes = contextvars.ContextVar("target_bytes", default=0.0)


def platform() -> str:
    """Returns cpu, gpu or tpu, for a method that tunes itself to its devices."""
    return target.get() or jax.default_backend()


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """Keeps each host's devices together, so that its share of a batch is one slice."""
    ordered = sorted(devices or jax.devices(), key=lambda d: (d.process_index, d.id))
    # Explicit axes, the default, cannot follow the reshapes into windows.
    return Mesh(np.array(ordered), ("data",), axis_types=(AxisType.Auto,))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_episode(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec("data"))


def from_shares(share: Any, sharding: Sharding) -> Any:
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), share)


def own_share(x: jax.Array) -> np.ndarray:
    """Fetches this host's part of an array that is divided by episode."""
    shards = sorted(x.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return np.concatenate([shard.data for shard in shards])


def from_first_host(tree: Any, sharding: Sharding) -> Any:
    """Puts the first host's arrays on every device. The others give arrays of the same shapes."""
    if hosts.count() > 1:
        tree = multihost_utils.broadcast_one_to_all(tree, is_source=hosts.is_first())
    return from_shares(tree, sharding)


def in_step(program: jax.stages.Wrapped) -> Callable[..., Any]:
    """Lets a signal stop all hosts before the same call.

    Before the first, they compile and meet. One with a cache hit would time out in a collective.
    """
    compiled = hosts.count() == 1

    def call(*arguments: Any) -> Any:
        nonlocal compiled
        if not compiled:
            program.lower(*arguments).compile()
            hosts.gather(None)
            compiled = True
        hosts.check_for_stop()
        return program(*arguments)

    return call


def keep_compiled_programs() -> None:
    """Turns JAX's persistent compilation cache on, unless the user has placed it already."""
    if hosts.count() > 1 and platform() == "gpu":
        return  # Only the first host would have a hit, and the others wait for its autotuning.
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(files.cache_directory() / "compiled"))
