"""Full-size VAT against the outputs of the authors' code. See tests/reference/README.md."""

import functools
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from fewshot_jax import backbones
from fewshot_jax.config import resolve
from fewshot_jax.layers import cross_entropy, resize
from fewshot_jax.models import methods
from fewshot_jax.protocols import Batch
from fewshot_jax.runtime import tensors
from fewshot_jax.training import step
from tests.reference import recipe
from vat_jax import released
from vat_jax.config import default_config

CASES = {
    "pascal_resnet50": (473, (0, 32, 16)),
    "coco_resnet50": (417, (0, 0, 16)),
    "fss_resnet101": (473, (64, 32, 16)),
}
# What sets a path apart is the same code in every case, so `make golden` checks it in one.
ONE_IS_GOLDEN = [
    pytest.param(case, marks=pytest.mark.golden if "pascal" in case else pytest.mark.verify)
    for case in CASES
]


@pytest.fixture(autouse=True)
def highest_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="module")
def setup():
    """Each case's weights are drawn once, and its backbone runs once."""
    return functools.cache(_setup)


def _setup(case):
    config = default_config()
    config.image_size, config.model.decoder.appearance = CASES[case]
    config.backbone.name = case.split("_")[1]
    config.model.decoder.dropout = 0.0
    method = methods.build(resolve(config))
    template = jax.eval_shape(
        method.init, jax.random.key(0), backbones.shapes(config.backbone.name)
    )
    variables = released.from_state_dict(template, recipe.state_dict(case))
    support, query = (recipe.picture(config.image_size, seed) for seed in (2, 1))
    pictures, masks = (np.stack(pair)[None] for pair in zip(support, query, strict=True))
    golden = np.load(Path(recipe.__file__).with_name(f"{case}.npz"))
    features = jax.jit(method.encode)(variables, pictures)
    return method, variables, Batch(pictures, masks, np.ones((1, 2), bool), 1, features), golden


def error(ours, golden):
    return np.linalg.norm(np.float64(ours) - golden) / np.linalg.norm(np.float64(golden))


def stages(model, params, batch):
    support, query = (jax.tree.map(lambda f, i=i: f[:, i], batch.features) for i in range(2))
    head, sown = model.apply(
        {"params": params}, query, support, batch.masks[:, 0], mutable="intermediates"
    )
    sown = sown["intermediates"]
    outputs = {name: blocks[-1] for name, blocks in query.items()}
    for ours, theirs in [("correlation",) * 2, ("embedded", "vcm"), ("aggregated",) * 2]:
        outputs |= {f"{theirs}{5 - i}": volume for i, volume in enumerate(sown[ours])}
    outputs |= {f"decoder{i}": x for i, x in enumerate(sown["decoder"]["stages"])}
    return outputs, head[0]


def predict(method, variables, batch):
    support, query = (jax.tree.map(lambda f, i=i: f[:, i, None], batch.features) for i in range(2))
    supports = method.condition(variables, support, batch.masks[:, :1], batch.valid[:, :1])
    return method.predict(variables, supports, query)[0, 0, 0]


def check(case, sampled, head, batch, golden):
    """Returns the names of the outputs that it compared."""
    sampled = sampled | {"logits": resize(head, batch.masks.shape[2:])}
    outputs = {name: recipe.sample(np.asarray(x)) for name, x in sampled.items()}
    outputs |= {"head": head, "loss": cross_entropy(head, batch.masks[0, 1]).mean()}
    errors = {name: error(x, golden[name]) for name, x in outputs.items()}
    print(f"{case}: largest error {max(errors.values()):.1e}")
    assert {name: e for name, e in errors.items() if not e < 2e-5} == {}
    return {*errors}


def check_every_stage(case, model, variables, batch, golden):
    outputs = jax.jit(functools.partial(stages, model))(variables.params, batch)
    compared = check(case, *outputs, batch, golden)
    assert compared == {*golden} - {"gradient_names", "gradient_norms", "adamw_losses"}


@pytest.mark.golden
@pytest.mark.parametrize("case", CASES)
def test_every_stage_of_the_kernels_that_auto_picks(setup, case):
    method, *rest = setup(case)
    check_every_stage(case, method.model, *rest)


@pytest.mark.parametrize("case", ONE_IS_GOLDEN)
def test_every_stage_of_the_plain_path(setup, case):
    method, *rest = setup(case)
    check_every_stage(case, method.model.plain(), *rest)


@pytest.mark.parametrize("case", ONE_IS_GOLDEN)
def test_prediction_which_skips_two_of_those_volumes(setup, case):
    method, variables, batch, golden = setup(case)
    check(case, {}, jax.jit(functools.partial(predict, method))(variables, batch), batch, golden)


@pytest.mark.golden
def test_the_gradient_norms_and_three_losses_of_the_real_training_step(setup):
    method, variables, batch, golden = setup("pascal_resnet50")
    batch, optimizer = batch.replace(features=None), method.optimizer(3)
    state = step.TrainState(*variables, jax.jit(optimizer.init)(variables.params))
    train_step = jax.jit(functools.partial(step.train_step, method, optimizer, passes=1))
    losses = []
    for i in range(3):
        state, logs = train_step(state, batch, jax.random.key(0), i)
        losses.append(logs["loss"])
        if i == 0:  # Adam's first moment is now a tenth of the gradient.
            tenths = tensors.flatten(optax.tree.get(state.optimizer, "mu"))
    print(
        f"losses: largest error {np.abs(np.array(losses) / golden['adamw_losses'] - 1).max():.1e}"
    )
    assert error(losses[0], golden["loss"]) < 2e-5
    np.testing.assert_allclose(losses, golden["adamw_losses"], rtol=1e-3)

    # A state dict that holds each tensor's golden norm everywhere carries it to our names.
    norms = dict(zip(golden["gradient_names"], golden["gradient_norms"], strict=True))
    state_dict = recipe.state_dict("pascal_resnet50")
    spread = {name: np.full(t.shape, norms.get(name, np.nan)) for name, t in state_dict.items()}
    expected = tensors.flatten(released.from_state_dict(variables, spread).params)
    errors = {
        name: error(10 * np.linalg.norm(np.float64(tenth)), expected[name].flat[0])
        for name, tenth in tenths.items()
    }
    print(f"gradient norms: largest error {max(errors.values()):.1e}")
    assert len(errors) == np.count_nonzero(golden["gradient_norms"])
    assert {name: e for name, e in errors.items() if not e < 2e-3} == {}
