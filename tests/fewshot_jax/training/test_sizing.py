import logging
import math
import types

import jax
import jax.numpy as jnp
import pytest

from fewshot_jax.config.settings import Train
from fewshot_jax.runtime import devices, hosts
from fewshot_jax.training import sizing
from fewshot_jax.training.layout import training_layout
from tests import counter


def choose(capacity, temporaries=lambda size: 10 * size, statistics=False, **train):
    """Returns the chosen episodes at a time, and those compiled for. A step also holds 5 bytes."""
    train, compiled = Train(**{"batch_size": 12, **train}), []

    def lower(layout):
        compiled.append(size := train.batch_size // layout.passes)
        sizes = {"argument": 4, "output": 3, "alias": 3, "generated_code": 1}

        def compile_():
            every = sizes | {"temp": temporaries(size)}
            use = types.SimpleNamespace(**{f"{k}_size_in_bytes": n for k, n in every.items()})
            return types.SimpleNamespace(memory_analysis=lambda: use)

        return types.SimpleNamespace(compile=compile_)

    method = types.SimpleNamespace(trains_statistics=statistics)
    layout = training_layout(method, train, jax.sharding.AbstractMesh((1,), ("data",)))
    return train.batch_size // sizing.fewest_passes(layout, lower, capacity).passes, compiled


@pytest.mark.parametrize(
    ("capacity", "size"), [(1, 1), (29, 1), (30, 2), (76, 4), (77, 6), (147, 6), (math.inf, 12)]
)
def test_the_largest_divisor_that_fits_takes_two_compilations_at_most(capacity, size):
    assert choose(capacity) == (size, sorted({1, size}))


def test_a_step_that_is_larger_than_predicted_gives_way_to_a_smaller_one():
    assert choose(100, lambda size: 10 * size**1.5) == (4, [1, 6, 4])


@pytest.mark.parametrize("code", ["RESOURCE_EXHAUSTED", "INTERNAL"])
def test_only_the_compilers_refusal_for_memory_is_survived(code, monkeypatch):
    def temporaries(size):
        if size > 4:
            raise jax.errors.JaxRuntimeError(f"{code}: no")
        return 10 * size

    monkeypatch.setattr(jax.errors.JaxRuntimeError, "error_code_string", code, raising=False)
    if code == "INTERNAL":
        with pytest.raises(jax.errors.JaxRuntimeError):
            choose(100, temporaries)
    else:
        assert choose(100, temporaries) == (4, [1, 6, 4])


def test_nothing_is_compiled_where_there_is_no_choice():
    assert choose(1, micro_batch=5) == (4, [])
    assert choose(1, statistics=True) == (12, [])
    assert choose(1000, batch_size=1) == (1, [])
    assert choose(sizing.room() if devices.platform() == "cpu" else 0) == (1, [])


def test_hosts_go_by_the_least_memory_and_the_largest_step(monkeypatch):
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    monkeypatch.setattr(hosts, "gather", lambda own: [own, 100])
    assert sizing.room() == 100
    monkeypatch.setattr(hosts, "gather", lambda own: [own, [own[0], 2 * own[1]]])
    assert choose(100) == (4, [1, 4])


@pytest.mark.parametrize(("capacity", "size"), [(2**30, 8), (2**21, 2)])
def test_a_run_trains_with_its_choice_and_compiles_it_once(
    tmp_path, monkeypatch, caplog, capacity, size
):
    def loss(self, params, state, batch, keys):  # It holds 512 KiB for each episode.
        noise = jax.vmap(lambda key: jnp.sort(jnp.sin(jnp.arange(2.0**17) * key[0])))
        value = batch.pictures.mean() + 0 * noise(jax.random.key_data(keys))[:, 7].sum()
        return -params["w"] * value, (state, {})

    monkeypatch.setattr(counter.Counter, "loss", loss)
    monkeypatch.setattr(sizing, "room", lambda: capacity)
    with jax.log_compiles(), caplog.at_level(logging.INFO, "fewshot_jax"):
        assert counter.train(tmp_path, [3], each=8) == (3, 1)
    assert f"train.micro_batch={size}." in caplog.text
    assert caplog.text.count("Finished XLA compilation of jit(train_step)") == 2
