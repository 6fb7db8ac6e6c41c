"""How a training batch is divided among the devices: by episode, or by picture."""

import math
from typing import NamedTuple

import jax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fewshot_jax.config.settings import Train
from fewshot_jax.errors import require
from fewshot_jax.protocols import Batch, Method
from fewshot_jax.runtime import hosts
from fewshot_jax.runtime.devices import by_episode, from_shares, replicated


class Layout(NamedTuple):
    """How one training batch runs."""

    weights: NamedSharding
    batch: NamedSharding
    passes: int = 1  # Of gradient accumulation.
    picture_multiple: int = 1  # What each episode's pictures are padded to.
    adaptable: bool = False  # Each pass has one episode a device, unless memory allows more.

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


def training_layout(method: Method, train: Train, mesh: Mesh) -> Layout:
    share, remainder = divmod(train.batch_size, mesh.size)
    if method.trains_statistics:
        require(
            not train.cache_features or getattr(method, "frozen_backbone", False),
            "train.cache_features needs a frozen backbone. Unset it.",
        )
        require(
            train.micro_batch is None,
            "Gradient accumulation would change this method's BatchNorm statistics. Set "
            "train.micro_batch=None; for less memory, use more devices, or lower "
            "train.batch_size or train.queries.",
        )
        if remainder and getattr(method, "spreads_by_picture", True):
            by_picture = NamedSharding(mesh, PartitionSpec(None, "data"))
            return Layout(replicated(mesh), by_picture, picture_multiple=mesh.size)
    require(
        not remainder,
        f"train.batch_size={train.batch_size} does not divide over {mesh.size} devices. To use "
        f"them all, pass --config.train.batch_size={(share + 1) * mesh.size}, or another multiple "
        f"of {mesh.size}. To keep this batch, give each --config.fold a slice of "
        f'{math.gcd(train.batch_size, mesh.size)} devices: see "A large slice" in docs/launch.md.',
    )
    most = share if method.trains_statistics else train.micro_batch
    at_once = max(n for n in range(1, min(most or 1, share) + 1) if share % n == 0)
    return Layout(replicated(mesh), by_episode(mesh), share // at_once, adaptable=most is None)
