"""TAFT with DeepLabV3+, as a `Method` for the shared loop and evaluator."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Key
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config.keys import check
from fewshot_jax.errors import require
from fewshot_jax.layers import cross_entropy
from fewshot_jax.protocols import Batch, Keys, Loss, Masks, Pictures, Tree, Valid, Variables
from fewshot_jax.runtime import devices
from taft_jax.config import KEYS as KEYS
from taft_jax.config import default_config as default_config  # Fills older saved configs.
from taft_jax.deeplab import Decoder
from taft_jax.model import Features, TAFTDeepLab
from taft_jax.transform import TAFT, Inverse

# What a config that was saved before a key existed stands for. Never change a value here.
ADDED_KEYS: dict[str, object] = {"model.frozen_encoder": False, "model.transform": True}


@dataclasses.dataclass(frozen=True)
class OptimizerSettings:
    name: str
    learning_rate: float
    encoder_scale: float
    decay_step: int
    weight_decay: float
    clip_norm: float

    def for_group(self, scale: float) -> optax.GradientTransformation:
        rate = optax.piecewise_constant_schedule(scale * self.learning_rate, {self.decay_step: 0.1})
        if self.name == "adamw":
            update = optax.adamw(rate, weight_decay=self.weight_decay)
        else:
            update = optax.chain(optax.add_decayed_weights(self.weight_decay), optax.sgd(rate, 0.9))
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), update)


@dataclasses.dataclass(frozen=True)
class TAFTMethod:
    model: TAFTDeepLab
    foreground_weight: float
    settings: OptimizerSettings
    one_at_a_time: bool
    frozen_backbone: bool
    trains_statistics = True
    takes_negatives = True  # They join the background's prototype.

    def init(self, key: Key[Array, ""], backbone: Tree) -> Variables:
        if self.frozen_backbone:
            given = Variables({}, {"backbone": backbone})
        else:
            given = Variables({"encoder": backbone["params"]}, {"encoder": backbone["batch_stats"]})
        pictures, valid = jnp.zeros((1, 2, 32, 32, 3)), jnp.ones((1, 2), bool)
        features = self._bind(given).encode(pictures)
        fresh = self.model.init(key, features, pictures[..., 0] > 0, valid, shots=1)
        return Variables(fresh["params"] | given.params, fresh["batch_stats"] | given.state)

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        scales = {"encoder": self.settings.encoder_scale, "taft": 1.0, "decoder": 1.0}
        groups = {name: self.settings.for_group(scale) for name, scale in scales.items()}
        return optax.partition(groups, lambda params: {name: name for name in params})

    def loss(self, params: Tree, state: Tree, batch: Batch, keys: Keys) -> Loss:
        """L_R + L_S. One gradient makes all three updates of Algorithm 1.

        L_R does not pass through the decoder, and TAFT shields its references from L_S.
        """
        model = self.model.bind(_collections(Variables(params, state)), mutable="batch_stats")
        trains_on = None if self.frozen_backbone else batch.valid  # One batch for all pictures.
        features = batch.features or model.encode(batch.pictures, trains_on)
        features = jax.tree.map(lambda f: f.astype(self.model.encoder.dtype), features)
        logits, auxiliary = model(features, batch.masks, batch.valid, batch.shots, batch.labelled)
        updated = model.variables["batch_stats"]
        state = {name: updated.get(name, old) for name, old in state.items()}
        masks, valid = batch.masks[:, batch.shots :], batch.valid[:, batch.shots :]
        weights = jnp.where(masks, self.foreground_weight, 1.0) * valid[..., None, None]
        weights *= batch.labelled[:, batch.shots :]
        total = jnp.where(weights.any(), weights.sum(), 1)  # All may be void.
        logs = {
            "auxiliary_loss": jnp.mean(auxiliary, where=valid),
            "segmentation_loss": (weights * cross_entropy(logits, masks)).sum() / total,
        }
        return logs["auxiliary_loss"] + logs["segmentation_loss"], (state, logs)

    def encode(self, variables: Variables, pictures: Pictures) -> Features:
        return self._over_pictures(lambda x: self._bind(variables).encode(x), pictures)

    def condition(
        self, variables: Variables, features: Features, masks: Masks, valid: Valid
    ) -> Inverse:
        return self._bind(variables).taft.condition(features.high, masks, valid)

    def predict(
        self, variables: Variables, supports: Inverse, features: Features
    ) -> Float[Array, "batch queries 1 h w 2"]:
        logits = self._over_pictures(
            lambda f: self._bind(variables).predict(supports, f)[0], features
        )
        return logits[:, :, None]  # The prototypes have pooled the shots, so there is one vote.

    def _over_pictures(self, function: Callable[[Tree], Tree], inputs: Tree) -> Tree:
        """Applies `function` to arrays (batch, n, …), whose pictures inference keeps apart."""
        if not self.one_at_a_time:
            return function(inputs)
        outputs = jax.lax.map(
            function, jax.tree.map(lambda x: x.swapaxes(0, 1)[:, :, None], inputs)
        )
        return jax.tree.map(lambda x: x[:, :, 0].swapaxes(0, 1), outputs)

    def _bind(self, variables: Variables) -> TAFTDeepLab:
        return self.model.bind(_collections(variables))


def _collections(variables: Variables) -> Tree:
    """Returns Flax's collections. A frozen encoder is kept apart, as the state's `backbone`."""
    collections = {"params": {**variables.params}, "batch_stats": {**variables.state}}
    for name, frozen in collections["batch_stats"].pop("backbone", {}).items():
        collections[name]["encoder"] = frozen
    return collections


def build(config: ConfigDict) -> TAFTMethod:
    check("backbone.name", config.backbone.name, ("resnet50", "resnet101", "tiny"))
    check("kernels", config.kernels, ("auto", "plain", "cpu", "gpu", "tpu"))
    require(config.model.rates, "model.rates is empty. The paper's are (1, 4, 7, 11).")
    require(
        config.train.batch_size * config.train.queries > 1,
        "BatchNorm of the ASPP's pooled branch needs two queries or more. Raise train.queries.",
    )
    m, name = config.model, config.backbone.name
    model = TAFTDeepLab(
        backbones.build(name, strides=(1, 2, 2, 1), dtype=config.dtype),
        TAFT(
            backbones.groups(name)["conv5"],
            16,
            rtol=m.rtol,
            shield_references=m.updates == "separate",
        ),
        Decoder(m.width, m.low_level_width, m.rates),
        m.transform,
    )
    kernels = devices.platform() if config.kernels == "auto" else config.kernels
    on_cpu = kernels == "cpu"  # Fastest on one picture, which stays in its cache.
    settings = OptimizerSettings(**config.optimizer)
    return TAFTMethod(model, m.foreground_weight, settings, on_cpu, m.frozen_encoder)
