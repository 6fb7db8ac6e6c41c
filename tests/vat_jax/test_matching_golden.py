"""The full-size matching model, as `fewshot convert` writes it, against the authors' code."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

from fewshot_jax.commands import cli
from fewshot_jax.models import methods, model_folder
from tests import tiny
from tests.reference import recipe

pytestmark = pytest.mark.golden

CASE = "matching_resnet101"


def stages(method, variables, pictures):
    features = [method.encode(variables, pictures[:, i : i + 1]) for i in range(2)]
    source, target = jax.tree.map(lambda f: f[:, 0], features)
    head, sown = method.model.apply(
        {"params": variables.params["vat"]}, target, source, mutable="intermediates"
    )
    sown = sown["intermediates"]
    sampled = {f"decoder{i}": x for i, x in enumerate(sown["decoder"]["stages"])}
    for ours, theirs in [("correlation", "correlation"), ("embedded", "vcm")]:
        sampled |= {f"{theirs}{5 - i}": volume for i, volume in enumerate(sown[ours])}
    return sampled, {"head": head, "flow": method.predict(variables, source, features[1])[:, 0, 0]}


def test_every_stage_and_the_flow(tmp_path):
    safetensors.numpy.save_file(recipe.state_dict(CASE), tmp_path / "model_best.safetensors")
    folder = tmp_path / "model"
    cli.main(["convert", str(tmp_path / "model_best.safetensors"), "--out", str(folder)])
    config = model_folder.read_card(folder).settings
    method = methods.build(config)
    variables = model_folder.read_variables(folder, method, config)

    pictures = np.stack([recipe.picture(config.image_size, seed)[0] for seed in (2, 1)])[None]
    with jax.default_matmul_precision("highest"):
        sampled, whole = jax.jit(functools.partial(stages, method))(variables, pictures)
    outputs = whole | {name: recipe.sample(np.asarray(x)) for name, x in sampled.items()}
    golden = np.load(Path(recipe.__file__).with_name(f"{CASE}.npz"))
    errors = {name: tiny.distance(x, golden[name]) for name, x in outputs.items()}
    print(f"{CASE}: largest error {max(errors.values()):.1e}")
    assert {*errors} == {*golden}
    assert {name: e for name, e in errors.items() if not e < 2e-5} == {}
