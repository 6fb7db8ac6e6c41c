"""How arrays are laid over the devices: weights on all of them, and batches divided among them."""

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec, Sharding

from fewshot_jax.errors import require
from fewshot_jax.protocols import Batch, Method, Tree
from fewshot_jax.runtime import files, hosts

# The platform that programs are built for, where it is not this machine's.
target: contextvars.ContextVar[str | None] = contextvars.ContextVar("target", default=None)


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


def by_picture(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(None, "data"))


class Layout(NamedTuple):
    """How one training batch runs."""

    weights: NamedSharding
    batch: NamedSharding
    passes: int = 1  # Of gradient accumulation.
    picture_multiple: int = 1  # What each episode's pictures are padded to.

    def own_pictures(self, count: int) -> slice:
        """Returns which of an episode's pictures this host's devices take."""
        padded = count + -count % self.picture_multiple
        return hosts.share(padded) if self.picture_multiple > 1 else slice(None)

    def own_episodes(self, count: int) -> slice:
        return slice(None) if self.picture_multiple > 1 else hosts.share(count)

    def assemble(self, batch: Batch) -> Batch:
        """Makes the global batch from each host's own episodes."""
        own = self.own_pictures(batch.valid.shape[1])
        return from_shares(jax.tree.map(lambda x: x[:, own], batch), self.batch)


def training_layout(method: Method, train: Any, mesh: Mesh) -> Layout:
    share, remainder = divmod(train.batch_size, mesh.size)
    if method.trains_statistics:
        require(not train.cache_features, "train.cache_features needs a frozen backbone. Unset it.")
        require(
            train.micro_batch is None,
            "Gradient accumulation would change this method's BatchNorm statistics. Set "
            "train.micro_batch=None; for less memory, use more devices, or lower "
            "train.batch_size or train.queries.",
        )
        if remainder and getattr(method, "spreads_by_picture", True):
            return Layout(replicated(mesh), by_picture(mesh), picture_multiple=mesh.size)
    require(
        not remainder,
        f"train.batch_size={train.batch_size} does not divide over {mesh.size} devices. To use "
        f"them all, pass --config.train.batch_size={(share + 1) * mesh.size}, or another multiple "
        f"of {mesh.size}. To keep this batch, give each --config.fold a slice of "
        f'{math.gcd(train.batch_size, mesh.size)} devices: see "A large slice" in docs/launch.md.',
    )
    at_once = max(n for n in range(1, (train.micro_batch or share) + 1) if share % n == 0)
    return Layout(replicated(mesh), by_episode(mesh), passes=share // at_once)


def from_shares(share: Tree, sharding: Sharding) -> Tree:
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), share)


def own_share(x: jax.Array) -> np.ndarray:
    """Fetches this host's part of an array that is divided by episode."""
    shards = sorted(x.addressable_shards, key=lambda shard: shard.index[0].start or 0)
    return np.concatenate([shard.data for shard in shards])


def from_first_host(tree: Tree, sharding: Sharding) -> Tree:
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
