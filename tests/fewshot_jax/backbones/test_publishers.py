"""Every block's output, against what the publishers' PyTorch code gave."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from fewshot_jax import backbones
from fewshot_jax.backbones import hub, pvt
from fewshot_jax.errors import InputError
from tests import tiny
from tests.reference import recipe

PVT_STAGES = pvt.Stage(8, 1, 4, 8), pvt.Stage(16, 2, 2, 4), pvt.Stage(24, 3, 1, 4)
NARROWED = {
    "swin": ("swin_tiny", {"dim": 8, "heads": 1, "depths": (2, 2, 2), "window": 3}),
    "pvt": ("pvt_v2_b2", {"depths": (2, 1, 1), "stages": PVT_STAGES}),
    "dinov2_registers": ("dinov2_registers_small", {"dim": 16, "depth": 3, "heads": 2}),
}


def seeded(case, name, **fields):
    network = backbones.build(name, **fields)
    shapes = jax.eval_shape(network.init, jax.random.key(0), np.zeros((1, 32, 32, 3)))
    weights = recipe.state_dict(f"backbones/{case}")
    return network, backbones.find(name).fill(shapes, weights, remedy="")


def check(case, network, variables):
    @jax.jit
    def blocks(variables, pictures):
        groups = network.apply(variables, pictures)
        selections = "top", "mixed"  # They repeat blocks of the other groups.
        return [x for name, group in groups.items() if name not in selections for x in group]

    for size, theirs in np.load(Path(recipe.__file__).parent / f"backbones/{case}.npz").items():
        h, w = map(int, size.split("x"))
        with jax.default_matmul_precision("highest"):
            outputs = blocks(variables, recipe.picture(max(h, w), 1)[0][None, :h, :w])
        ours = [recipe.sample(np.asarray(block))[:256] for block in outputs]
        error = max(tiny.distance(*pair) for pair in zip(ours, theirs, strict=True))
        print(f"{case} at {size}: {error:.1e}")
        assert error < 2e-5


@pytest.mark.slow
@pytest.mark.parametrize("case", NARROWED)
def test_a_narrow_network_on_seeded_weights(case):
    name, fields = NARROWED[case]
    check(case, *seeded(case, name, **fields))


@pytest.mark.verify
def test_pvt_at_full_size_on_seeded_weights():
    check("pvt_v2_b2", *seeded("pvt_v2_b2", "pvt_v2_b2"))


@pytest.mark.verify
@pytest.mark.parametrize("name", ["swin_tiny", "dinov2_small", "dinov2_registers_small"])
def test_the_published_weights(name):
    try:
        path = hub.locate(backbones.find(name).weights)
    except InputError as error:
        pytest.skip(str(error))
    check(name, backbones.build(name), backbones.load(name, str(path), seed=0))


@pytest.mark.verify
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("swin_base", 87_768_224 - 1_025_000 - 2_048),  # Less the classifier and its norm.
        ("pvt_v2_b3", 45_238_696 - 513_000),
    ],
)
def test_a_larger_size_has_timms_parameters(name, parameters):
    assert sum(x.size for x in jax.tree.leaves(backbones.shapes(name))) == parameters


@pytest.mark.parametrize("case", NARROWED)
def test_bfloat16_holds_throughout_on_the_smallest_picture(case):
    name, fields = NARROWED[case]
    network = backbones.build(name, **fields, dtype="bfloat16")
    pictures = np.zeros((2, 32, 32, 3), np.uint8)
    features, _ = jax.eval_shape(network.init_with_output, jax.random.key(0), pictures)
    assert all(f.dtype == jnp.bfloat16 and f.size for f in jax.tree.leaves(features))
