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

    def __init__(self, values, each=1):
        self.values, self.batch = values, each * jax.device_count()

    def __len__(self):
        return len(self.values) * self.batch

    def __getitem__(self, index):
        pictures = np.full((2, 1, 1, 3), self.values[index // self.batch], np.uint8)
        return Example(pictures, np.zeros((2, 1, 1), bool), None)


def train(
    workdir, values, validate=None, checkpoint="last", eval=(), data=None, each=1, **settings
):
    config = base_config("counter")
    config.train.update({"steps": len(values), "eval_every": 0, **settings})
    config.train.batch_size = each * jax.device_count()
    config.eval.update(dict(eval, checkpoint=checkpoint))
    config = resolve(config)
    layout = training_layout(Counter(), config.train, devices.make_mesh())
    examples = Values(values, each)
    variables, step = loop.train(Counter(), {}, examples, validate, layout, config, workdir, data)
    return float(variables.params["w"]), step


def logged(workdir, name):
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line[name] for line in lines if name in line}


def saved(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").glob("[0-9]*"))
