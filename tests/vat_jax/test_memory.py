import dataclasses
import math

import jax
import pytest

from fewshot_jax import command
from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.models import methods
from fewshot_jax.runtime import devices
from tests import tiny
from tests.fewshot_jax.matching import folders
from vat_jax import memory
from vat_jax.ablations import AGGREGATORS

on_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the figures are a CPU's")

# 16 × 16 × 4 × 4 tokens and two heads: 128 MiB of attention weights in an episode.
TRANSFORMER = {
    "model__aggregator": "transformer",
    "model__grids": (16,),
    "model__vcm": (((4, 1, 4, 2),),),
    "model__heads": 2,
}


def programs(episodes, device_bytes=math.inf, **values):
    """Returns the model, and functions that lower prediction and the gradient."""
    config = resolve(tiny.config("demo", tiny.VAT, **TRANSFORMER | values))
    method, batch = methods.build(config), tiny.batch(episodes)
    variables = methods.shapes(method, config)
    method = dataclasses.replace(method, device_bytes=device_bytes)

    def predict(variables):
        features = method.encode(variables, batch.pictures[:, :1])
        supports = method.condition(variables, features, batch.masks[:, :1], batch.valid[:, :1])
        return method.predict(variables, supports, features)

    gradient = jax.jit(jax.grad(method.loss, has_aux=True))
    return (
        method.model,
        lambda: jax.jit(predict).lower(variables),
        lambda: gradient.lower(*variables, batch, None),
    )


@on_cpu
def test_the_bound_is_below_what_the_compiler_needs_and_near_it():
    model, *lowerings = programs(2, dtype="bfloat16")  # Its softmax is float32 too.
    for training, lower in enumerate(lowerings):
        needed = lower().compile().memory_analysis().temp_size_in_bytes
        assert 0.85 * needed < memory.least_bytes(model, 2, training) <= needed


@on_cpu
def test_a_batch_that_can_be_scored_may_be_too_large_to_train_on():
    _, predict, gradient = programs(3, device_bytes=memory.GIB)
    predict()
    with pytest.raises(InputError, match=r"train on 3 episodes .* 1\.5 GiB.*train\.micro_batch"):
        gradient()
    with pytest.raises(InputError, match=r"run 5 episodes .* 1\.2 GiB.*lower eval\.batch_size"):
        programs(5, device_bytes=memory.GIB)[1]()


@on_cpu
def test_too_many_pairs_to_match_at_once_are_refused():
    config = resolve(
        tiny.config("pf_willow_small", folders.TINY, **TRANSFORMER, model__depths=(1,))
    )
    method = dataclasses.replace(methods.build(config), device_bytes=memory.GIB)
    variables, pictures = methods.shapes(method, config), tiny.batch(5).pictures
    features = jax.eval_shape(method.encode, variables, pictures)
    with pytest.raises(InputError, match=r"run 5 episodes .*lower eval\.batch_size"):
        jax.eval_shape(method.predict, variables, features, features)


@on_cpu
def test_the_full_size_transformer_is_refused_before_any_data_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 24 * memory.GIB)
    flags = ["--config=fss", "--config.model.aggregator=transformer", f"--workdir={tmp_path}/run"]
    with pytest.raises(SystemExit, match=r"least 128\.0 GiB, and a device has 24\.0\. You can shr"):
        command.main("vat", [*flags, f"--config.data.root={tmp_path}"])  # It holds no data.
    assert not (tmp_path / "run").exists()


def test_the_transformer_is_accepted_with_the_middle_levels_grid_and_vcm_at_the_finest():
    config = tiny.config("fss", [], model__aggregator="transformer", model__grids=(16, 32, 32))
    config.model.vcm = (*config.model.vcm[:2], config.model.vcm[1])
    method = dataclasses.replace(methods.build(resolve(config)), device_bytes=24 * memory.GIB)
    positions = methods.shapes(method, config).params["vtm2"]["positions"]
    assert positions["query"].shape[:2] == (16, 16)


@pytest.mark.parametrize("name", ["swin", *sorted(AGGREGATORS.keys() - {"transformer"})])
def test_no_other_aggregator_is_refused_at_full_size(name):
    model = methods.build(resolve(tiny.config("fss", [], model__aggregator=name))).model
    memory.check(model, 8 * memory.GIB, batch=2, training=True)


def test_this_machines_memory_does_not_bound_a_program_for_another():
    assert memory.GIB < memory.capacity() < math.inf
    token = devices.target.set("tpu")
    try:
        assert memory.capacity() == math.inf
    finally:
        devices.target.reset(token)
