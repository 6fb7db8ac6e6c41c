"""The tests' own check of our annotations: each kind of lie must fail."""

import dataclasses

import jax
import numpy as np
import pytest
from jaxtyping import Array, Bool, Float
from typeguard import TypeCheckError

from fewshot_jax import backbones, layers
from tests import shapes


@dataclasses.dataclass
class Marked:
    picture: Float[np.ndarray, "h w 3"]
    mask: Bool[np.ndarray, "h w"]


@shapes.checked
def total(rows: list[Float[Array, " n"]], marked: Marked | None = None) -> Float[Array, " n"]:
    return sum(rows) if rows else np.zeros(())


def test_our_own_functions_and_modules_are_checked():
    with pytest.raises(TypeCheckError, match=r"logits of fewshot_jax\.layers:cross_entropy"):
        layers.cross_entropy(np.ones((4, 4, 3), "f4"), np.ones((4, 4), bool))
    grey = jax.ShapeDtypeStruct((1, 32, 32, 1), "u1")  # It would broadcast against the mean.
    with pytest.raises(TypeCheckError, match=r"ResNet\.__call__"):
        jax.eval_shape(backbones.build("tiny").apply, backbones.shapes("tiny"), grey)


def test_what_fits_its_annotation_passes():
    marked = Marked(np.ones((4, 5, 3)), np.ones((4, 5), bool))
    assert total([np.ones(2), np.ones(2)], marked).tolist() == [2, 2]


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param([[np.ones((2, 2))]], id="axes"),
        pytest.param([[np.ones(2, int)]], id="dtype"),
        pytest.param([[np.ones(2), np.ones(2), np.ones(1)]], id="last item"),
        pytest.param([[]], id="result"),
        pytest.param([[np.ones(2)], Marked(np.ones((4, 5, 3)), np.ones((5, 4), bool))], id="field"),
    ],
)
def test_what_does_not_fit_fails(arguments):
    with pytest.raises(TypeCheckError):
        total(*arguments)
