"""The steps must be those that a run takes, and must lower for a TPU. None needs libtpu."""

import functools

import jax
import jax.numpy as jnp
import pytest
from jax.sharding import AbstractMesh

from fewshot_jax.commands.fit import program
from fewshot_jax.config import resolve
from fewshot_jax.data import benchmarks, loader
from fewshot_jax.models import methods, predictor
from fewshot_jax.runtime import devices
from fewshot_jax.segmentation import examples
from fewshot_jax.training.feature_cache import WithFeatures
from fewshot_jax.training.layout import training_layout
from tests import tiny
from tests.fewshot_jax.matching import folders


def exported(config, chips):
    def stage(step):
        return jax.export.export(step, platforms=["tpu"])

    return program.steps(resolve(config), AbstractMesh((chips,), ("data",)), "tpu", stage)


def check(config, chips, training, evaluation):
    """`training` and `evaluation` are the episodes and pictures that each chip must get."""
    for step, share in zip(exported(config, chips).values(), (training, evaluation), strict=True):
        shares = []
        for module, _ in step.programs:
            assert (module.platforms, module.nr_devices) == (("tpu",), chips)
            assert "callback" not in module.mlir_module()  # A step must not wait for its host.
            given = zip(module.in_avals, module.in_shardings_jax(step.sharding.mesh), strict=True)
            shares += [
                s.shard_shape(x.shape)[:2] for x, s in given if x.shape[2:] == step.shape[2:]
            ]
        assert {episodes for episodes, _ in shares} == {share[0]}
        assert sum(pictures for _, pictures in shares) == share[1]


@pytest.mark.parametrize(
    ("name", "flags", "chips", "shares"),
    [
        ("demo", [*tiny.VAT, "--config.train.batch_size=64"], 32, [(2, 2), (4, 2)]),
        ("taft_demo", [*tiny.TAFT, "--config.eval.scales=(1.3,)"], 16, [(1, 1), (1, 6)]),
    ],
    ids=["vat", "taft"],
)
def test_small_models_lower_for_a_pod(name, flags, chips, shares):
    check(tiny.config(name, flags, eval__queries=shares[1][1] - 1), chips, *shares)


@pytest.mark.slow
def test_the_papers_vat_lowers_for_a_v5e_16():
    check(tiny.config("pascal", []), 16, (1, 2), (1, 2))


@pytest.mark.verify
def test_the_papers_taft_and_a_small_matcher_lower_for_a_v5e_16():
    check(tiny.config("taft_pascal", []), 16, (1, 1), (1, 6))
    matcher = tiny.config("pf_willow_small", folders.TINY, train__batch_size=16)
    check(matcher, 16, (1, 2), (4, 2))


def test_an_operation_that_only_a_cpu_has_is_found(monkeypatch):
    def rescale(pictures, scale):
        return pictures + jnp.linalg.eigvals(pictures[..., 0].astype(float)).real[..., None, None]

    monkeypatch.setattr(predictor, "_rescale", rescale)
    monkeypatch.setattr(program, "jit_step", lambda *_: jax.jit(lambda *shapes: 0))  # For speed.
    with pytest.raises(NotImplementedError, match=r"eig.*tpu"):
        exported(tiny.config("taft_demo", tiny.TAFT), 4)


def test_training_on_ones_own_data_takes_void(monkeypatch):
    monkeypatch.setattr(predictor.Predictor, "answer", lambda *_: None)  # For speed.
    config = resolve(tiny.config("taft_demo", tiny.TAFT, data__name="custom"))
    steps = program.steps(config, devices.make_mesh(), "tpu", lambda step: lambda *shapes: shapes)
    batch = steps["training"].programs[0][0][1]
    assert batch.void == batch.masks


def shapes(tree):
    return jax.tree.map(lambda x: (x.shape, x.dtype), tree)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("taft_demo", [*tiny.TAFT, "--config.shots=2", "--config.eval.shots=3"]),
        ("lite", tiny.LITE),  # With cached features.
    ],
    ids=["taft", "lite"],
)
def test_shapes_alone_give_the_batches_that_real_episodes_do(name, flags):
    config = resolve(tiny.config(name, flags, eval__batch_size=2, precision="highest"))
    mesh, seen = AbstractMesh((2,), ("data",)), []

    def note(step, *arguments):
        seen.append((devices.platform(), jax.config.jax_default_matmul_precision))
        return arguments

    steps = program.steps(config, mesh, "tpu", lambda step: functools.partial(note, step))
    assert seen == [("tpu", "highest")] * 5
    assert devices.platform() == jax.default_backend()

    arguments, idle = zip(*steps["evaluation"].programs, strict=True)
    (variables, supports), (*_, masks, valid), (_, queries), (_, kept, _) = arguments
    waiting = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept)) // 2
    assert [x - idle[0] for x in idle] == [0, 0, waiting, 0]
    assert {x.sharding.spec for x in jax.tree.leaves(kept)} == {jax.P("data")}
    assert idle[0] > 0  # The optimiser's state.

    method = methods.build(config)
    train, test = benchmarks.open_splits(config, "train", "test")
    episodes = examples.for_training(config, train)
    if config.train.cache_features:
        episodes = WithFeatures(episodes, method, tiny.random_like(variables))
    group = [episodes[i] for i in range(config.train.batch_size)]
    multiple = training_layout(method, config.train, mesh).picture_multiple
    real = loader.collate(group, episodes.shots, pictures=multiple)
    assert shapes(steps["training"].programs[0][0][1]) == shapes(real)

    episodes = examples.for_testing(config, test)
    real, k = loader.collate([episodes[0]], episodes.shots, 4), episodes.shots
    expected = real.pictures[:, :k], real.masks[:, :k], real.valid[:, :k], real.pictures[:, k:]
    assert shapes((supports, masks, valid, queries)) == shapes(expected)
