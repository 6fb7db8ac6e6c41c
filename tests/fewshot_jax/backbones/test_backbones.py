from importlib import metadata
from unittest import mock

import flax.linen as nn
import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy

from fewshot_jax import backbones
from fewshot_jax.errors import InputError
from fewshot_jax.runtime import plugins, tensors
from tests import tiny
from tests.reference import recipe


@pytest.fixture(scope="module")
def torchvision():
    released = recipe.state_dict("pascal_resnet50")
    return {
        k.removeprefix("backbone."): v for k, v in released.items() if k.startswith("backbone.")
    }


def test_a_file_and_the_hub_give_torchvisions_tensors_in_our_layout(
    torchvision, tmp_path, monkeypatch
):
    path = tmp_path / "resnet.safetensors"
    safetensors.numpy.save_file(torchvision | {"bn1.num_batches_tracked": np.array(7)}, path)
    hub = {("someone/resnet50", "model.safetensors"): str(path)}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *name, revision: hub[name])
    for weights in (str(path), "someone/resnet50"):
        variables = backbones.load("resnet50", weights, seed=0)
        ours = variables["params"]["layer2_0"]["conv2"]["kernel"]
        assert ours[0, 2, 5, 9] == torchvision["layer2.0.conv2.weight"][9, 5, 0, 2]
        variance = variables["batch_stats"]["layer3_0"]["shortcut_bn"]["var"]
        np.testing.assert_array_equal(variance, torchvision["layer3.0.downsample.1.running_var"])


def test_every_tensor_that_does_not_fit_is_named(torchvision, tmp_path):
    damaged = torchvision | {"extra.weight": np.ones(1), "bn1.bias": np.ones(3)}
    del damaged["layer4.2.conv1.weight"]
    safetensors.numpy.save_file(damaged, tmp_path / "model.safetensors")
    with pytest.raises(InputError) as refusal:
        backbones.load("resnet50", str(tmp_path), seed=0)
    assert str(refusal.value).splitlines()[1:-1] == [
        "  missing: layer4.2.conv1.weight",
        "  unexpected: extra.weight",
        "  misshapen: bn1.bias is (3,), not (64,)",
    ]


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "resnet.pth").write_bytes(b"PK\x03\x04 not safetensors")
    with pytest.raises(InputError, match="not a readable safetensors file"):
        backbones.load("resnet50", str(tmp_path / "resnet.pth"), seed=0)


def test_resnet18_has_torchvisions_parameters():
    sizes = [x.size for x in jax.tree.leaves(backbones.shapes("resnet18")["params"])]
    assert sum(sizes) == 11_689_512 - 513_000  # Less its classifier.


class Pointwise(nn.Module):
    preprocess: backbones.Preprocessing

    @nn.compact
    def __call__(self, pictures):
        colours = self.preprocess(pictures)
        return {"colours": (colours,), "mixed": (nn.Dense(5, name="mix")(colours),)}


POINTWISE = backbones.Backbone(
    Pointwise, "someone/pointwise", backbones.Preprocessing((0, 0.5, 1), (1, 0.5, 0.25))
)


@pytest.fixture
def pointwise(monkeypatch):
    monkeypatch.setattr(backbones, "find", {"pointwise": POINTWISE}.get)
    return "pointwise"


def test_a_backbone_has_its_own_groups_and_preprocessing(pointwise):
    assert backbones.groups(pointwise) == {"colours": 3, "mixed": 5}
    variables = backbones.load(pointwise, "random", seed=0)
    features = jax.jit(backbones.build(pointwise).apply)(variables, np.full((1, 1, 1, 3), 51))
    np.testing.assert_allclose(features["colours"][0].ravel(), [0.2, -0.6, -3.2], rtol=1e-6)


def test_weights_have_flaxs_names_unless_the_backbone_says_otherwise(pointwise, tmp_path):
    saved, path = backbones.load(pointwise, "random", seed=1), tmp_path / "model.safetensors"
    safetensors.numpy.save_file(tensors.flatten(saved), path)
    np.testing.assert_equal(backbones.load(pointwise, str(path), seed=0), saved)

    safetensors.numpy.save_file({"mix.weight": np.ones((5, 3))}, path)
    with pytest.raises(InputError, match="not a pointwise, whose default is someone/pointwise"):
        backbones.load(pointwise, str(path), seed=0)


def test_an_entry_point_to_the_network_itself_is_refused(monkeypatch):
    entry = metadata.EntryPoint("bare", "fewshot_jax.backbones.resnet:ResNet", "")
    monkeypatch.setattr(plugins, "find", lambda *_: entry)
    with pytest.raises(InputError, match=r"bare must be a Backbone, not .*ResNet"):
        backbones.build("bare")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("bfloat16", 0.1)])
def test_a_frozen_resnet_is_as_its_plain_layers_though_folded_and_looped(dtype, tolerance):
    """While it initialises, it runs each convolution, norm and block by itself."""
    plain = backbones.build("tiny").clone(depths=(7,), strides=(1,), width=2)
    x = np.random.RandomState(0).randint(256, size=(2, 96, 96, 3), dtype=np.uint8)
    shapes = jax.eval_shape(plain.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda v: v + 1 if v.ndim == 1 else v, tiny.random_like(shapes, 0.2))

    def derived(model):
        def total(variables):
            y = model.apply(variables, x)["conv2"]
            return sum(block.sum(dtype="float32") for block in y), y[-1]

        gradient, y = jax.jit(jax.grad(total, has_aux=True))(variables)
        return y.astype("float32"), gradient["params"]["layer1_6"]["bn3"]["bias"]

    with mock.patch.object(nn.Module, "is_initializing", return_value=True):
        expected = derived(plain)
    for ours, wanted in zip(derived(plain.clone(dtype=dtype)), expected, strict=True):
        assert tiny.distance(ours, wanted) < tolerance
