"""A method that trains four weights, which makes whole runs cheap. This file is also its config."""

import json
from importlib import metadata
from unittest import mock

import jax
import jax.numpy as jnp
import optax

from fewshot_jax import command
from fewshot_jax.config import base_config
from fewshot_jax.config.keys import Key, Role
from fewshot_jax.protocols import Variables

KEYS = {
    "model": {
        "heads": 1,
        "decoder": {"dropout": Key(0.5, Role.TRAINING)},
        "edges": {"steps": Key(1, Role.ADJUSTABLE)},
    },
    "optimizer": {"learning_rate": 0.01},
}


def get_config():
    config = base_config("painter", **KEYS)
    config.image_size = 32
    config.backbone.name, config.backbone.weights = "dinov2_tiny", "random"
    config.data.name, config.data.photometric, config.data.threads = "scenes", True, 2
    config.train.steps, config.train.batch_size, config.train.shots = 4, 2, 1
    config.train.log_every, config.train.eval_every = 1, 0
    config.eval.episodes = 6
    return config


class Painter:
    """Calls a pixel foreground where its colour is near the mean of the support's object."""

    trains_statistics = False

    def __init__(self, config):
        self.model, self.rate = config.model, config.optimizer.learning_rate

    def init(self, key, backbone):
        return Variables({"scale": jnp.full(3, 8.0), "reach": jnp.ones(1)}, {"backbone": backbone})

    def optimizer(self, steps):
        return optax.sgd(self.rate)

    def encode(self, variables, pictures):
        return pictures / 255

    def condition(self, variables, features, masks, valid):
        return (features * masks[..., None]).sum((2, 3)) / (masks.sum((2, 3))[..., None] + 1)

    def predict(self, variables, supports, features):
        distances = jnp.square(features[:, :, None] - supports[:, None, :, None, None])
        reach = self.model.edges.steps * variables.params["reach"]
        margins = reach - distances @ variables.params["scale"]
        return jnp.stack([-margins, margins], -1)

    def loss(self, params, state, batch, keys):
        variables = Variables(params, state)
        features = self.encode(variables, batch.pictures)
        supports = self.condition(variables, features[:, :1], batch.masks[:, :1], None)
        margins = self._margins(variables, supports, features[:, 1:])[:, 0, 0, ..., 1]
        return jnp.square(jax.nn.sigmoid(margins) - batch.masks[:, 1]).mean(), (state, {})

    _margins = predict  # So that a test can break scoring alone.


def registered():
    entry = metadata.EntryPoint("painter", f"{__name__}:Painter", "fewshot_jax.methods")
    installed, added = metadata.entry_points, metadata.EntryPoints([entry])

    def entries(**wanted):
        return metadata.EntryPoints([*installed(**wanted), *added.select(**wanted)])

    return mock.patch.object(metadata, "entry_points", entries)


def run(workdir, *flags, of="painter"):
    """Returns the report that the command wrote, if any."""
    with registered():
        command.main(of, [f"--config={__file__}", f"--workdir={workdir}", *flags])
    latest = max(workdir.glob("reports/*.json"), default=None)
    return latest and json.loads(latest.read_text())


def contents(folder):
    return {
        path: path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path.name != ".lock"
    }
