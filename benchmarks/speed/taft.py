"""The worker that takes TAFT's training step, on one device."""

import functools
from typing import Any

import jax
import numpy as np
from numpy.random import default_rng

from benchmarks.speed import inputs, pipe
from fewshot_jax import backbones
from fewshot_jax.config import flags, resolve
from fewshot_jax.models import methods
from fewshot_jax.protocols import Batch
from fewshot_jax.runtime import devices
from fewshot_jax.training import step
from fewshot_jax.training.layout import training_layout


class Taft:
    def __init__(self, dtype: str) -> None:
        config = flags.load_config("taft_pascal")
        config.dtype = dtype
        settings, key = resolve(config), jax.random.key(0)
        method, train = methods.build(settings), settings.train
        optimizer = method.optimizer(train.steps)
        layout = training_layout(method, train, devices.make_mesh(jax.local_devices()[:1]))
        init = functools.partial(step.initial_state, method, optimizer)
        shapes = jax.eval_shape(init, key, backbones.shapes(settings.backbone.name))
        state, rng = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), default_rng(0)
        params = jax.tree.map(lambda x: rng.normal(0, 0.02, x.shape).astype("f4"), shapes.params)
        self.state = jax.device_put(state._replace(params=params), layout.weights)
        pictures, masks = inputs.episodes(settings.image_size, shots=train.queries)
        arrays: Any = pictures, masks, np.ones(masks.shape[:2], bool), train.shots
        self.rest = layout.assemble(Batch(*arrays)), key, 0
        program = step.jit_step(method, optimizer, layout)
        self.compiled: Any = program.lower(self.state, *self.rest).compile()

    def describe(self) -> dict[str, float]:
        use, cost = self.compiled.memory_analysis(), self.compiled.cost_analysis()
        return {
            "pictures": self.rest[0].valid.size,
            "bytes": use.argument_size_in_bytes + use.temp_size_in_bytes,
            "flop": cost["flops"],
        }

    def run(self) -> None:
        self.state, _ = jax.block_until_ready(self.compiled(self.state, *self.rest))


if __name__ == "__main__":
    pipe.serve(Taft)
