"""A one-parameter method, whose every step can be worked out."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fewshot_jax.config import base_config, resolve
from fewshot_jax.protocols import Example, Variables
from fewshot_jax.runtime import devices
from fewshot_jax.training import loop
from fewshot_jax.training.layout import training_layout


class Counter:
    """Each step adds the value of its picture to the weight. A picture of 255 gives NaN."""

    trains_statistics = False

    def init(self, key, backbone):
        return Variables({"w": jnp.zeros(())}, {})

    def optimizer(self, steps):
        return optax.sgd(1.0)

    def loss(self, params, state, batch, keys):
        value = batch.pictures.mean()
        return jnp.where(value == 255, jnp.nan, -params["w"] * value), (state, {"value": value})


class Values:
    shots = 1

    def __init__(self, values):
        self.values = values

    def __len__(self):
        return len(self.values) * jax.device_count()

    def __getitem__(self, index):
        pictures = np.full((2, 1, 1, 3), self.values[index // jax.device_count()], np.uint8)
        return Example(pictures, np.zeros((2, 1, 1), bool), None)


def train(workdir, values, validate=None, checkpoint="last", eval=(), data=None, **settings):
    config = base_config("counter")
    config.train.update({"steps": len(values), "eval_every": 0, **settings})
    config.train.batch_size = jax.device_count()
    config.eval.update(dict(eval, checkpoint=checkpoint))
    config = resolve(config)
    layout = training_layout(Counter(), config.train, devices.make_mesh())
    examples = Values(values)
    variables, step = loop.train(Counter(), {}, examples, validate, layout, config, workdir, data)
    return float(variables.params["w"]), step


def logged(workdir, name):
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line[name] for line in lines if name in line}


def saved(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").glob("[0-9]*"))
