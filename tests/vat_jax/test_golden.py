"""Full-size VAT against the outputs of the authors' code. See tests/reference/README.md."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np
import pytest

from fewshot_jax import backbones, tensors
from fewshot_jax.config import resolve
from fewshot_jax.layers import cross_entropy, resize
from fewshot_jax.protocols import Batch
from fewshot_jax.training import step
from tests.reference import recipe
from vat_jax import method as vat
from vat_jax import released
from vat_jax.config import default_config

pytestmark = pytest.mark.golden

CASES = {
    "pascal_resnet50": (473, (0, 32, 16)),
    "coco_resnet50": (417, (0, 0, 16)),
    "fss_resnet101": (473, (64, 32, 16)),
}


@pytest.fixture(autouse=True)
def highest_precision():
    with jax.default_matmul_precision("highest"):
        yield


def setup(case):
    config = default_config()
    config.image_size, config.model.decoder.appearance = CASES[case]
    config.backbone.name = case.split("_")[1]
    config.model.decoder.dropout = 0.0
    method = vat.build(resolve(config))
    template = jax.eval_shape(
        method.init, jax.random.key(0), backbones.shapes(config.backbone.name)
    )
    variables = released.from_state_dict(template, recipe.state_dict(case))
    support, query = (recipe.picture(config.image_size, seed) for seed in (2, 1))
    pictures, masks = (np.stack(pair)[None] for pair in zip(support, query, strict=True))
    golden = np.load(Path(recipe.__file__).with_name(f"{case}.npz"))
    return method, variables, Batch(pictures, masks, np.ones((1, 2), bool), shots=1), golden


def error(ours, golden):
    return np.linalg.norm(np.float64(ours) - golden) / np.linalg.norm(np.float64(golden))


def stages(method, variables, batch):
    features = method.encode(variables, batch.pictures)
    support, query = (jax.tree.map(lambda f, i=i: f[:, i], features) for i in range(2))
    head, sown = method.model.apply(
        {"params": variables.params}, query, support, batch.masks[:, 0], mutable="intermediates"
    )
    sown = sown["intermediates"]
    outputs = {name: blocks[-1] for name, blocks in query.items()}
    for ours, theirs in [("correlation",) * 2, ("embedded", "vcm"), ("aggregated",) * 2]:
        outputs |= {f"{theirs}{5 - i}": volume for i, volume in enumerate(sown[ours])}
    outputs |= {f"decoder{i}": x for i, x in enumerate(sown["decoder"]["stages"])}
    outputs["logits"] = resize(head, batch.masks.shape[2:])
    return outputs, head[0]


@pytest.mark.parametrize("case", CASES)
def test_every_stage_of_the_plain_path(case):
    method, variables, batch, golden = setup(case)
    method = dataclasses.replace(method, model=method.model.plain())
    outputs, head = jax.jit(functools.partial(stages, method))(variables, batch)
    loss = cross_entropy(head, batch.masks[0, 1]).mean()
    check(case, outputs, {"head": head, "loss": loss}, golden)


@pytest.mark.parametrize("case", CASES)
def test_every_stage_and_the_loss_of_the_tuned_path(case):
    """Asking for the stages forms two volumes that it otherwise skips. The logits go without."""
    method, variables, batch, golden = setup(case)
    outputs, _ = jax.jit(functools.partial(stages, method))(variables, batch)
    head = jax.jit(functools.partial(predict, method))(variables, batch)
    outputs["logits"] = resize(head, batch.masks.shape[2:])
    loss = cross_entropy(head, batch.masks[0, 1]).mean()
    check(case, outputs, {"head": head, "loss": loss}, golden)


def check(case, sampled, whole, golden):
    errors = {
        name: error(recipe.sample(np.asarray(x)), golden[name]) for name, x in sampled.items()
    }
    errors |= {name: error(x, golden[name]) for name, x in whole.items()}
    print(f"{case}: largest error {max(errors.values()):.1e}")
    assert {*errors} == {*golden} - {"gradient_names", "gradient_norms", "adamw_losses"}
    assert {name: e for name, e in errors.items() if not e < 2e-5} == {}


def predict(method, variables, batch):
    support, query = (method.encode(variables, batch.pictures[:, i : i + 1]) for i in range(2))
    supports = method.condition(variables, support, batch.masks[:, :1], batch.valid[:, :1])
    return method.predict(variables, supports, query)[0, 0, 0]


def test_gradient_norms():
    method, variables, batch, golden = setup("pascal_resnet50")
    keys = jax.random.split(jax.random.key(0), 1)
    gradient = jax.jit(jax.value_and_grad(method.loss, has_aux=True))
    (loss, _), gradients = gradient(*variables, batch, keys)
    assert error(loss, golden["loss"]) < 2e-5

    # A state dict that holds each tensor's golden norm everywhere carries it to our names.
    norms = dict(zip(golden["gradient_names"], golden["gradient_norms"], strict=True))
    state_dict = recipe.state_dict("pascal_resnet50")
    spread = {name: np.full(t.shape, norms.get(name, np.nan)) for name, t in state_dict.items()}
    expected = tensors.flatten(released.from_state_dict(variables, spread).params)
    errors = {
        name: error(np.linalg.norm(np.float64(gradient)), expected[name].flat[0])
        for name, gradient in tensors.flatten(gradients).items()
    }
    print(f"largest error {max(errors.values()):.1e}")
    assert len(errors) == np.count_nonzero(golden["gradient_norms"])
    assert {name: e for name, e in errors.items() if not e < 2e-3} == {}


def test_three_adamw_steps_of_the_real_training_step():
    method, variables, batch, golden = setup("pascal_resnet50")
    optimizer = method.optimizer(3)
    state = step.TrainState(*variables, optimizer.init(variables.params))
    train_step = jax.jit(functools.partial(step.train_step, method, optimizer, passes=1))
    losses = []
    for i in range(3):
        state, logs = train_step(state, batch, jax.random.key(0), i)
        losses.append(logs["loss"])
    print(f"largest error {np.abs(np.array(losses) / golden['adamw_losses'] - 1).max():.1e}")
    np.testing.assert_allclose(losses, golden["adamw_losses"], rtol=1e-3)
