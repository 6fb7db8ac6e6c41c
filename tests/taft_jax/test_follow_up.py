"""Holds TAFT to the stored outputs of its authors' follow-up, TAFT-SE, on the same arrays."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest

from fewshot_jax.config import resolve
from fewshot_jax.models import methods
from fewshot_jax.protocols import Batch, Variables
from fewshot_jax.runtime.tensors import fill_from_torch
from taft_jax.model import Features
from taft_jax.transform import prototypes, soft_labels
from tests import tiny
from tests.reference import recipe
from tests.taft_jax import episodes

pytestmark = pytest.mark.golden

NAMES = (
    (r"^(params|state)/decoder/", ""),
    *((f"aspp/branch{i}/", f"ASPP/aspp{i + 1}/") for i in range(4)),
    (r"(aspp\d)/kernel", r"\1/atrous_conv/kernel"),
    *(
        pair
        for ours, conv, norm in [
            ("aspp/pooled", "ASPP/global_avg_pool/1", "ASPP/global_avg_pool/2"),
            ("aspp/project", "ASPP/conv1", "ASPP/bn1"),
            ("low_level", "decoder/conv1", "decoder/bn1"),
            ("refine0", "decoder/last_conv/0", "decoder/last_conv/1"),
            ("refine1", "decoder/last_conv/3", "decoder/last_conv/4"),
        ]
        for pair in [(f"{ours}/kernel", f"{conv}/kernel"), (f"{ours}/bn", norm)]
    ),
    ("head", "phi2"),
    ("params/taft/references", "phi/weight"),
)


@pytest.fixture(scope="module")
def built():
    """The paper's model with the follow-up's loss, and without the encoder's variables."""
    config = tiny.config("taft_pascal", [], model__updates="summed", model__foreground_weight=4.0)
    method, weights = methods.build(resolve(config)), recipe.state_dict("taft_se")
    weights["phi2.weight"] = weights["phi2.weight"][..., 0, 0]
    shapes = {
        name: {k: v for k, v in part.items() if k != "encoder"}
        for name, part in methods.shapes(method, config)._asdict().items()
    }
    return method, Variables(**fill_from_torch(shapes, weights, NAMES, unused="^$", remedy=""))


def stages(method, shots, variables, features, masks):
    valid = np.ones(masks.shape[:2], bool)
    batch = Batch(np.zeros((*masks.shape, 3), np.uint8), masks, valid, shots)

    def loss(params, features):
        return method.loss(params, variables.state, batch.replace(features=features), None)

    (weights, inputs), (_, logs) = jax.grad(loss, (0, 1), has_aux=True)(variables.params, features)
    auxiliary = jax.grad(lambda *x: loss(*x)[1][1]["auxiliary_loss"], (0, 1))
    auxiliary_weights, auxiliary_inputs = auxiliary(variables.params, features)
    supports = jax.tree.map(lambda x: x[:, :shots], features)
    queries = jax.tree.map(lambda x: x[:, shots:], features)
    soft = soft_labels(masks[:, :shots], 2, 16)
    inverse = method.condition(variables, supports, masks[:, :shots], valid[:, :shots])
    agnostic = method.model.taft.apply({"params": variables.params["taft"]}, inverse, queries.high)
    return logs | {
        "soft_labels": soft[0, 0],
        "prototypes": prototypes(supports.high, soft),
        "transform": agnostic.basis @ inverse[0],
        "agnostic": agnostic.dense(),
        "inference_logits": method.predict(variables, inverse, queries),
        "auxiliary_by_references": auxiliary_weights["taft"]["references"],
        "auxiliary_by_support": auxiliary_inputs.high[:, :shots],
        "auxiliary_by_query": auxiliary_inputs.high[:, shots:],
        "references_gradient": weights["taft"]["references"],
        "aspp_gradient": weights["decoder"]["aspp"]["branch3"]["kernel"],
        "support_gradient": inputs.high[:, :shots],
        "query_gradient": inputs.high[:, shots:],
    }


@pytest.mark.parametrize("shots", episodes.SHOTS)
def test_the_transform_both_losses_and_their_gradients_are_the_authors(built, shots):
    method, variables = built
    high, low, masks = (x[None] for x in episodes.episode(shots))
    run = jax.jit(functools.partial(stages, method, shots))
    with jax.default_matmul_precision("highest"):
        ours = run(variables, Features(high, low), masks)

    stored = np.load(Path(recipe.__file__).with_name("taft_se.npz"))
    for name, value in ours.items():
        theirs = stored[f"{shots}/{name}"]
        value = value if value.shape == theirs.shape else recipe.sample(value)[: theirs.size]
        # In the decoder, rounding can carry a ReLU's input across zero, which moves a gradient.
        assert tiny.distance(value, theirs) < (1e-3 if "gradient" in name else 2e-5), name
