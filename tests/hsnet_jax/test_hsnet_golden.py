"""Full-size HSNet, through `fewshot convert`, against the outputs of the authors' code."""

from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from fewshot_jax.commands import cli
from fewshot_jax.layers import cross_entropy, resize
from fewshot_jax.models import methods, model_folder
from fewshot_jax.protocols import Batch
from fewshot_jax.runtime import tensors
from hsnet_jax import convert
from tests import tiny
from tests.reference import recipe


@pytest.fixture(autouse=True)
def highest_precision():
    with jax.default_matmul_precision("highest"):
        yield


def converted(case, folder):
    safetensors.numpy.save_file(recipe.state_dict(case), folder / "hsnet.safetensors")
    (folder / "log.txt").write_text("benchmark: pascal\nfold: 0")
    cli.main(["convert", str(folder / "hsnet.safetensors"), "--out", str(folder / "model")])
    settings = model_folder.read_card(folder / "model").settings
    method = methods.build(settings)
    support, query = (recipe.picture(settings.image_size, seed) for seed in (2, 1))
    pictures, masks = (np.stack(pair)[None] for pair in zip(support, query, strict=True))
    return (
        method,
        model_folder.read_variables(folder / "model", method, settings),
        Batch(pictures, masks, np.ones((1, 2), bool), 1),
        np.load(Path(recipe.__file__).with_name(f"{case}.npz")),
    )


@pytest.mark.parametrize(
    "case",
    [
        pytest.param("hsnet_resnet50", marks=pytest.mark.golden),
        pytest.param("hsnet_resnet101", marks=pytest.mark.verify),
    ],
)
def test_every_block_and_the_logits(case, tmp_path):
    method, variables, batch, golden = converted(case, tmp_path)

    @jax.jit
    def stages(variables, batch):
        features = method.encode(variables, batch.pictures)
        support, query = (jax.tree.map(lambda f, i=i: f[:, i], features) for i in range(2))
        head, sown = method.model.apply(
            {"params": variables.params},
            *(query, support, batch.masks[:, 0]),
            capture_intermediates=lambda module, _: (module.name or "").endswith("_2"),
        )
        blocks = {k.removesuffix("_2"): v["__call__"][0] for k, v in sown["intermediates"].items()}
        loss = cross_entropy(head, batch.masks[:, 1]).mean()
        return blocks | {"logits": resize(head, batch.masks.shape[2:])}, loss

    outputs, loss = stages(variables, batch)
    outputs = {name: recipe.sample(np.asarray(x)) for name, x in outputs.items()} | {"loss": loss}
    errors = {name: tiny.distance(x, golden[name]) for name, x in outputs.items()}
    print(f"{case}: largest error {max(errors.values()):.1e}")
    assert {*errors} == {*golden} - {"gradient_names", "gradient_norms"}
    assert {name: e for name, e in errors.items() if not e < 2e-5} == {}


@pytest.mark.verify
def test_the_training_loss_and_its_gradient_norms(tmp_path):
    method, variables, batch, golden = converted("hsnet_resnet50", tmp_path)
    gradient = jax.jit(jax.value_and_grad(method.loss, has_aux=True))
    (loss, _), gradients = gradient(*variables, batch, tiny.keys())
    assert tiny.distance(loss, golden["loss"]) < 2e-5

    # A state dict that holds each tensor's golden norm everywhere carries it to our names.
    norms = dict(zip(golden["gradient_names"], golden["gradient_norms"], strict=True))
    weights = recipe.state_dict("hsnet_resnet50").items()
    spread = {name: np.broadcast_to(norms.get(name, np.nan), t.shape) for name, t in weights}
    expected = tensors.flatten(convert.from_state_dict(variables, spread).params)
    errors = {
        name: tiny.distance(np.linalg.norm(np.float64(x)), expected[name].flat[0])
        for name, x in tensors.flatten(gradients).items()
    }
    print(f"gradient norms: largest error {max(errors.values()):.1e}")
    assert len(errors) == len(norms)
    assert {name: e for name, e in errors.items() if not e < 2e-3} == {}
