"""Runs one choice on all devices, in a process of its own, and saves sketches of its results.

python -m vat_jax.device_check.trial KERNELS DTYPE PRECISION FILE [lean]
"""

import functools
import math
import timeit
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float

from fewshot_jax.models import methods
from fewshot_jax.protocols import Batch, Method, Tree, Variables
from fewshot_jax.runtime import devices, tensors
from vat_jax.device_check import child, workload

_BUCKETS = 32
_LOGITS = "values/logits"
_BUSY = 8  # Episodes on each accelerator: the tokens of two full-size ones.
_ROUNDS, _PATIENCE = 10, 2.0  # A program is timed so often, or for so many seconds.


def run(kernels: str, dtype: str, precision: str, file: str, *lean: str) -> dict[str, float]:
    """Returns the episodes a second of prediction and of training, and the GiB of the latter."""
    settings = workload.settings(kernels, dtype, bool(lean))
    method, mesh = methods.build(settings), devices.make_mesh()
    each = workload.DISTINCT if devices.platform() == "cpu" else _BUSY
    count = each * mesh.size
    variables = workload.weights(methods.shapes(method, settings))
    variables = jax.device_put(variables, devices.replicated(mesh))
    batch = jax.device_put(workload.episodes(count, settings.image_size), devices.by_episode(mesh))

    with jax.default_matmul_precision(precision):
        features, encoding, _ = _measure(method.encode, variables, batch.pictures)
        inputs = variables, batch.replace(features=features)
        logits, predicting, _ = _measure(functools.partial(_predict, method), *inputs)
        (loss, gradients), training, used = _measure(functools.partial(_train, method), *inputs)

    results = {"values": {"loss": loss}, "gradients": gradients}
    sketches = {name: sketch(name, np.asarray(x)) for name, x in tensors.flatten(results).items()}
    # Each copy of the episodes has a sketch of its own, so a fault on any device shows.
    copies = np.split(np.float64(logits), count // workload.DISTINCT)
    sketches[_LOGITS] = np.stack([sketch(_LOGITS, copy) for copy in copies])
    safetensors.numpy.save_file(sketches, file)
    return {
        "prediction": count / (encoding + predicting),
        "training": count / (encoding + training),
        "gib": used / 2**30,
    }


def sketch(name: str, x: Float[np.ndarray, "..."]) -> Float[np.ndarray, " buckets"]:
    """Adds the elements up in a few buckets, under random signs.

    That keeps the distance between two arrays, roughly, and unlike a sample it misses no element.
    """
    signs = workload.generator(name).choice([-1.0, 1.0], x.size)
    return np.bincount(np.arange(x.size) % _BUCKETS, signs * x.ravel()).astype(np.float32)


def _predict(method: Method, variables: Variables, batch: Batch) -> Float[Array, "batch ..."]:
    support, query = (jax.tree.map(lambda f, i=i: f[:, i, None], batch.features) for i in (0, 1))
    supports = method.condition(variables, support, batch.masks[:, :1], batch.valid[:, :1])
    return method.predict(variables, supports, query)


def _train(method: Method, variables: Variables, batch: Batch) -> tuple[Float[Array, ""], Tree]:
    keys = jax.random.split(jax.random.key(0), len(batch.masks))
    (loss, _), gradients = jax.value_and_grad(method.loss, has_aux=True)(*variables, batch, keys)
    return loss, gradients


def _measure(function: Any, *arguments: Tree) -> tuple[Tree, float, float]:
    """Returns the result, the seconds of the quickest later run, and the compiler's bytes."""
    program = jax.jit(function).lower(*arguments).compile()
    result = jax.block_until_ready(program(*arguments))
    seconds: list[float] = []
    while len(seconds) < _ROUNDS and sum(seconds) < _PATIENCE:
        seconds.append(timeit.timeit(lambda: jax.block_until_ready(program(*arguments)), number=1))
    use = program.memory_analysis()
    used = use.argument_size_in_bytes + use.temp_size_in_bytes if use else math.nan
    return result, min(seconds), used


if __name__ == "__main__":
    child.answer(run)
