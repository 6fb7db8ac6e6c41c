"""The step that is compiled must be the one that a run takes. CPUs stand in for the chips."""

import jax
import pytest

from fewshot_jax import backbones, devices, methods
from fewshot_jax.config import resolve
from fewshot_jax.data import benchmarks, examples, loader
from fewshot_jax.fit import program
from fewshot_jax.training.feature_cache import WithFeatures
from fewshot_jax.training.step import initial_state, jit_step
from tests import tiny


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("demo", [*tiny.VAT, "--config.train.micro_batch=2", "--config.precision=highest"]),
        ("taft_demo", [*tiny.TAFT, "--config.shots=2", "--config.dtype=bfloat16"]),
        ("lite", tiny.LITE),  # With cached features.
    ],
    ids=["vat", "taft", "lite"],
)
def test_shapes_alone_give_the_program_that_real_episodes_do(name, flags):
    config = resolve(tiny.config(name, flags))
    method, key = methods.build(config), jax.random.key(0)
    layout = devices.training_layout(method, config.train, devices.make_mesh())
    optimizer = method.optimizer(config.train.steps)
    backbone = backbones.load(config.backbone.name, "random", 0)
    state = jax.eval_shape(lambda: initial_state(method, optimizer, key, backbone))
    episodes = examples.for_training(config, benchmarks.open_split(config, "train"))
    if config.train.cache_features:
        episodes = WithFeatures(episodes, method, tiny.random_like(state.variables))
    group = [episodes[i] for i in range(config.train.batch_size)]
    batch = loader.collate(group, episodes.shots, pictures=layout.picture_multiple)
    with jax.default_matmul_precision(config.precision):
        real = jit_step(method, optimizer, layout).lower(state, batch, key, 0)

    same = program.lower(config, jax.devices()).lowered.as_text() == real.as_text()
    assert same  # Apart, or pytest would take minutes to show the difference.


def test_the_method_is_built_for_the_chips_platform(monkeypatch):
    platforms, build = [], methods.build
    monkeypatch.setattr(jax, "default_backend", lambda: "another")
    monkeypatch.setattr(
        methods, "build", lambda c: platforms.append(devices.platform()) or build(c)
    )
    chips = jax.devices()[:1]
    program.lower(resolve(tiny.config("demo", tiny.VAT)), chips)
    assert platforms == [chips[0].platform]
    assert devices.platform() == "another"
