import jax
import numpy as np
import pytest

from fewshot_jax import backbones
from fewshot_jax.backbones import dinov2


@pytest.mark.parametrize("new", [2, 24, 37, 50])
def test_positions_are_resized_as_pytorch_does(new):
    torch = pytest.importorskip("torch")
    x = np.random.RandomState(0).normal(size=(37, 37)).astype("f4")
    expected = torch.nn.functional.interpolate(torch.tensor(x)[None, None], new, mode="bicubic")
    matrix = dinov2.bicubic_matrix(37, new)
    np.testing.assert_allclose(matrix @ x @ matrix.T, expected[0, 0], atol=2e-5)


@pytest.mark.parametrize(
    ("size", "dim", "depth", "parameters"),
    [
        ("small", 384, 12, 22_056_576),
        ("base", 768, 12, 86_580_480),
        ("large", 1024, 24, 304_368_640),
    ],
)
def test_each_size_has_the_hubs_parameters_less_the_mask_token(size, dim, depth, parameters):
    name = f"dinov2_{size}"
    assert sum(x.size for x in jax.tree.leaves(backbones.shapes(name))) == parameters - dim
    blocks = {group: len(features) for group, features in backbones.features(name).items()}
    assert blocks == {
        "early": depth // 3,
        "middle": depth // 3,
        "late": depth // 3,
        "top": 4,
        "mixed": 5,
    }


def test_whole_patches_cover_a_picture_of_any_size():
    variables = backbones.load("dinov2_tiny", "random", seed=0)
    pictures = np.zeros((2, 32, 52, 3), np.uint8)
    pictures[1, -2:] = 255  # Cutting to whole patches would lose these rows.
    (features,) = jax.jit(backbones.build("dinov2_tiny").apply)(variables, pictures)["late"]
    assert features.shape == (2, 2, 4, 16)
    assert np.abs(features[0] - features[1]).max() > 0.1
