"""Training with several supports."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fewshot_jax.config import resolve
from fewshot_jax.layers import cross_entropy
from fewshot_jax.models import methods
from tests import filled, tiny

CONFIGS = {"demo": (tiny.VAT, 32), "lite": ([*tiny.LITE, "--config.model.edges.steps=0"], 56)}


@pytest.mark.parametrize("name", ["demo", pytest.param("lite", marks=pytest.mark.verify)])
def test_the_loss_is_that_of_the_mean_of_the_predicted_probabilities(name):
    flags, size = CONFIGS[name]
    method, variables = filled.build(tiny.config(name, flags, train__shots=3))
    method = dataclasses.replace(method, foreground_weight=1.0)
    batch = tiny.batch(episodes=2, shots=3, size=size)
    batch.valid[1, 0] = False

    @jax.jit
    def both(variables, batch):
        votes = tiny.predict(method, variables, batch)[:, 0]
        losses = jax.vmap(cross_entropy, (1, None), 1)(votes, batch.masks[:, 3])
        return method.loss(*variables, batch, None)[0], losses

    loss, losses = map(np.asarray, both(variables, batch))
    mean = np.exp(-losses).mean(1, where=batch.valid[:, :3, None, None])
    np.testing.assert_allclose(loss, -np.log(mean).mean(), 1e-5)
    assert not np.isclose(loss, losses[batch.valid[:, :3]].mean(), 1e-4)


@pytest.mark.slow
def test_the_gradient_is_that_of_all_shots_at_once():
    method, variables = filled.build(tiny.config("demo", tiny.VAT, model__foreground_weight=1.0))
    batch, keys = tiny.batch(episodes=2, shots=3), tiny.keys(2)
    batch.valid[1, 0] = False
    batch = filled.with_features(method, variables, batch)

    def at_once(params):
        query = jax.tree.map(lambda f: f[:, 3], batch.features)

        def chance(support, mask):
            logits = method.model.apply({"params": params}, query, support, mask, keys)
            return jnp.exp(-cross_entropy(logits, batch.masks[:, 3]))

        supports = jax.tree.map(lambda x: x[:, :3], (batch.features, batch.masks))
        chances = jax.vmap(chance, 1, 1)(*supports)
        return -jnp.log(chances.mean(1, where=batch.valid[:, :3, None, None])).mean()

    ours, _ = jax.jit(jax.grad(method.loss, has_aux=True))(*variables, batch, keys)
    assert tiny.distance(ours, jax.jit(jax.grad(at_once))(variables.params)) < 1e-5


@pytest.mark.slow
def test_a_further_support_takes_less_memory_than_its_features():
    settings = resolve(tiny.config("demo", tiny.VAT, image_size=128))
    method = methods.build(settings)
    variables = methods.shapes(method, settings)
    gradient = jax.jit(jax.grad(method.loss, has_aux=True))

    def working(shots):
        program = gradient.lower(*variables, tiny.batch(shots=shots, size=128), None).compile()
        return program.memory_analysis().temp_size_in_bytes

    features = jax.eval_shape(method.encode, variables, tiny.batch(size=128).pictures[:, :1])
    assert (working(10) - working(2)) / 8 < sum(4 * f.size for f in jax.tree.leaves(features)) / 2
