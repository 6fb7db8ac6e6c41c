"""VAT for semantic correspondence: the same network on a backbone that trains, giving flow.

The target picture plays the query, and the source the support.
"""

import dataclasses
import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Key
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.backbones import Features
from fewshot_jax.config.keys import check
from fewshot_jax.layers.correlation import Pooled, Volume
from fewshot_jax.matching.flow import cells, end_point_error, sparse_flow
from fewshot_jax.protocols import Batch, Keys, Loss, Masks, Pictures, Tree, Valid, Variables
from vat_jax import memory, method
from vat_jax.aggregator import Positions
from vat_jax.matching_config import KEYS as KEYS
from vat_jax.matching_config import default_config as default_config
from vat_jax.matching_config import released_config as released_config  # Users' configs call it.
from vat_jax.model import VAT

TASK = "matching"
ADDED_KEYS = method.ADDED_KEYS
Flow = Float[Array, "batch grid grid 2"]


class MatchingVAT(VAT):
    @nn.nowrap
    def aggregate(self, x: Volume, level: int) -> Pooled:
        return super().aggregate(Positions(name=f"positions{level}")(x), level)


@dataclasses.dataclass(frozen=True)
class MatchingMethod:
    backbone: nn.Module
    model: VAT
    image_size: int
    batch_size: int
    learning_rate: float
    backbone_learning_rate: float
    weight_decay: float
    halve_after: tuple[float, ...]
    device_bytes: float
    trains_statistics = True
    spreads_by_picture = False
    takes_negatives = False

    def init(self, key: Key[Array, ""], backbone: Tree) -> Variables:
        memory.check(self.model, self.device_bytes, batch=1)  # Traced before any data is read.
        pictures = jnp.zeros((1, self.image_size, self.image_size, 3))
        features = self.backbone.bind(backbone)(pictures)
        vat = self.model.init(key, features, features)["params"]
        params = {"backbone": backbone["params"], "vat": vat}
        return Variables(params, {"backbone": backbone["batch_stats"]})

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        halvings = {math.ceil(pairs / self.batch_size): 0.5 for pairs in self.halve_after}

        def adamw(peak: float) -> optax.GradientTransformation:
            schedule = optax.piecewise_constant_schedule(peak, halvings)
            return optax.adamw(schedule, weight_decay=self.weight_decay)

        groups = {"backbone": adamw(self.backbone_learning_rate), "vat": adamw(self.learning_rate)}
        return optax.partition(groups, {name: name for name in groups})

    def loss(self, params: Tree, state: Tree, batch: Batch, keys: Keys) -> Loss:
        """The end-point error, in cells. Targets and sources each have a pass of BatchNorm."""
        memory.check(self.model, self.device_bytes, len(batch.valid), True, "train.batch_size")
        features = []
        for i in (1, 0):
            inputs = _of_backbone(Variables(params, state)), batch.pictures[:, i], batch.valid[:, i]
            groups, updated = self.backbone.apply(*inputs, mutable="batch_stats")
            features.append(groups)
            state = {"backbone": updated["batch_stats"]}
        flow = self._flow(params, features[0], features[1], keys)

        assert batch.keypoints is not None
        xy, valid = map(jnp.asarray, batch.keypoints)
        label = functools.partial(sparse_flow, size=self.image_size, grid=flow.shape[1])
        return end_point_error(flow, *jax.vmap(label)(xy[:, 0], xy[:, 1], valid[:, 1])), (state, {})

    def encode(self, variables: Variables, pictures: Pictures) -> Features:
        return jax.vmap(self.backbone.bind(_of_backbone(variables)), 1, 1)(pictures)

    def condition(
        self, variables: Variables, features: Features, masks: Masks, valid: Valid
    ) -> Features:
        return jax.tree.map(lambda f: f[:, 0], features)

    def predict(
        self, variables: Variables, supports: Features, features: Features
    ) -> Float[Array, "batch queries 1 grid grid 2"]:
        memory.check(self.model, self.device_bytes, len(jax.tree.leaves(features)[0]))
        flow = functools.partial(self._flow, variables.params, source=supports)
        return jax.vmap(flow, 1, 1)(features)[:, :, None]

    def _flow(self, params: Tree, target: Features, source: Features, keys: Keys = None) -> Flow:
        """The head gives each cell's place in the source, from −1 to 1."""
        head = self.model.bind({"params": params["vat"]})(target, source, None, keys)
        grid = head.shape[1]
        return (head + 1) * (grid - 1) / 2 - cells(grid)


def _of_backbone(variables: Variables) -> Tree:
    return {"params": variables.params["backbone"], "batch_stats": variables.state["backbone"]}


def build(config: ConfigDict) -> MatchingMethod:
    check("backbone.name", config.backbone.name, ("resnet18", "resnet50", "resnet101", "tiny"))
    model = method.network(config, MatchingVAT)
    return MatchingMethod(
        backbones.build(config.backbone.name, dtype=config.dtype),
        model.clone(decoder=model.decoder.clone(relu_first=True)),
        config.image_size,
        config.train.batch_size,
        **config.optimizer,
        device_bytes=memory.capacity(),
    )
