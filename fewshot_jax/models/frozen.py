"""What the methods that leave their backbone as it is have in common."""

import dataclasses

import flax.linen as nn
import jax

from fewshot_jax.backbones import Features
from fewshot_jax.protocols import Pictures, Variables


@dataclasses.dataclass(frozen=True)
class OnFrozenBackbone:
    """The part of a `Method` that encodes. It expects the weights in `state["backbone"]`."""

    backbone: nn.Module
    groups: tuple[str, ...]  # Those of the backbone that the method reads.
    trains_statistics = False

    def encode(self, variables: Variables, pictures: Pictures) -> Features:
        groups = self.backbone.bind(variables.state["backbone"])(jax.lax.collapse(pictures, 0, 2))
        features = {name: groups[name] for name in self.groups}
        return jax.tree.map(lambda f: f.reshape(*pictures.shape[:2], *f.shape[1:]), features)
