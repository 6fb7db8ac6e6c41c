"""What a model folder holds, and how it is written."""

import dataclasses
import json
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest

from fewshot_jax import backbones
from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.models import methods, model_folder
from fewshot_jax.runtime import files, tensors
from tests import tiny


@pytest.fixture(scope="module")
def built():
    config = resolve(tiny.config("lite", tiny.LITE))
    method = methods.build(config)
    return method, tiny.random_like(methods.shapes(method, config))


@pytest.fixture
def hub(built, monkeypatch):
    """The variables of someone/vit by commit. The last is the latest."""
    commits = {"first": built[1].state["backbone"]}

    def download(name, file, revision):
        assert name == "someone/vit"
        return Path("snapshots", revision or [*commits][-1], file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(backbones, "_read", lambda name, path, remedy: commits[path.parent.name])
    return commits


def save(folder, variables, weights="someone/vit", **values):
    config = resolve(tiny.config("lite", tiny.LITE, backbone__weights=weights, **values))
    model_folder.save(folder, model_folder.ModelCard(config, [], "last", 1), variables)
    names = tensors.read(folder / "weights.safetensors")
    reference = json.loads((folder / "config.json").read_text())["backbone"]
    assert any(name.startswith("state/backbone") for name in names) == (reference is None)
    return reference


def load(folder, method):
    return model_folder.read_variables(folder, method, model_folder.read_card(folder).settings)


def test_a_hub_backbone_is_named_and_comes_back_as_it_was(built, hub, tmp_path):
    method, variables = built
    assert save(tmp_path, variables)["hub"] == "someone/vit"
    hub["later"] = jax.tree.map(lambda x: x + 1, hub["first"])
    assert tiny.distance(load(tmp_path, method), variables) == 0


def test_a_backbone_with_other_values_is_refused(built, hub, tmp_path):
    save(tmp_path, built[1])
    hub["first"] = jax.tree.map(lambda x: x + 1, hub["first"])
    with pytest.raises(InputError, match="not the one that the model was trained on"):
        load(tmp_path, built[0])


def test_a_broken_download_names_its_remedy(built, hub, tmp_path, monkeypatch):
    def drop(*_, **__):
        raise RuntimeError("The peer closed the connection.")

    save(tmp_path, built[1])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", drop)
    with pytest.raises(InputError, match="try again, or copy hub/models--someone--vit"):
        load(tmp_path, built[0])


def test_any_other_backbone_is_held(built, hub, tmp_path):
    variables = built[1]
    changed = variables._replace(state=jax.tree.map(lambda x: x + 1, variables.state))
    assert save(tmp_path, changed) is None
    assert save(tmp_path, variables, weights="random") is None
    assert save(tmp_path, variables, backbone__by_reference=False) is None


def test_saving_needs_no_hub(built, hub, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError

    reference = save(tmp_path / "base", built[1])
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    card = model_folder.read_card(tmp_path / "base")
    model_folder.save(tmp_path / "tuned", card, built[1])
    assert model_folder.read_card(tmp_path / "tuned").backbone._asdict() == reference
    assert save(tmp_path / "held", built[1]) is None


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_replace_no_model(built, tmp_path, value):
    save(tmp_path, built[1], "random")
    before = contents(tmp_path)
    broken = built[1]._replace(params=jax.tree.map(lambda x: x * value, built[1].params))
    with pytest.raises(InputError, match="not finite"):
        save(tmp_path, broken, "random")
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_the_old_model_whole(built, tmp_path, monkeypatch):
    def write(path, content, write=files.write):
        if "config.json" in path.name:
            raise OSError("No space left on device")
        write(path, content)

    save(tmp_path, built[1], "random")
    before = contents(tmp_path)
    monkeypatch.setattr(files, "write", write)
    with pytest.raises(OSError, match="No space"):
        save(tmp_path, jax.tree.map(lambda x: x + 1, built[1]), "random")
    assert contents(tmp_path) == before


def test_a_kill_never_finds_one_models_card_beside_anothers_weights(built, tmp_path, monkeypatch):
    def state():
        return [contents(tmp_path).get(name) for name in ("config.json", "weights.safetensors")]

    def replace(path, target, replace=Path.replace):
        states.append(state())
        return replace(path, target)

    save(tmp_path, built[1], "random")
    states = [state()]
    monkeypatch.setattr(Path, "replace", replace)
    save(tmp_path, jax.tree.map(lambda x: x + 1, built[1]), "random", seed=1)
    assert len(states) > 2
    assert all(found in (states[0], state()) or found[0] is None for found in states)


@pytest.mark.parametrize("gone", ["/home/secret/vit", "../secret/vit", "secret/vit.safetensors"])
def test_it_names_none_of_its_authors_folders(built, tmp_path, gone):
    config = resolve(tiny.config("lite", tiny.LITE, backbone__weights=gone, data__root="secret"))
    config = config.replace({"notes.table": "/home/secret/table.csv"})
    model_folder.save(tmp_path, model_folder.ModelCard(config, [], "last", 1), built[1])
    assert "secret" not in (tmp_path / "config.json").read_text()


def test_the_training_pictures_come_back_and_may_be_unknown(built, tmp_path):
    assert model_folder.read_card(tiny.RELEASED).training_pictures == {"(unknown)"}
    card = model_folder.ModelCard(resolve(tiny.config("lite", tiny.LITE)), [], "last", 1)
    model_folder.save(tmp_path, dataclasses.replace(card, training_pictures={"b", "a"}), built[1])
    assert model_folder.read_card(tmp_path).training_pictures == {"a", "b"}


def test_a_changed_default_changes_no_saved_model(monkeypatch):
    def changed():
        config = tiny.config("pascal", [])
        config.model.residual, config.model.aggregator = False, "linear"
        return config

    before = model_folder.read_card(tiny.RELEASED).settings  # It lacks both keys.
    monkeypatch.setattr("vat_jax.method.default_config", changed)
    assert model_folder.read_card(tiny.RELEASED).settings == before


@pytest.mark.parametrize("key", ["window", "image_size"])
def test_a_key_that_decides_the_model_is_never_guessed(tmp_path, key):
    text = (tiny.RELEASED / "config.json").read_text()
    (tmp_path / "config.json").write_text(text.replace(f'"{key}"', '"renamed"'))
    with pytest.raises(InputError, match=rf"(?s)config.json lacks these keys.*{key}"):
        model_folder.read_card(tmp_path)


@pytest.mark.parametrize(
    ("key", "value"),
    [("image_size", 64.0), ("image_size", None), ("heads", 1.0), ("residual", "false")],
)
def test_a_value_of_the_wrong_type_is_refused(tmp_path, key, value):
    saved = json.loads((tiny.RELEASED / "config.json").read_text())
    section = saved["config"] if key in saved["config"] else saved["config"]["model"]
    section[key] = value
    (tmp_path / "config.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match=key):
        model_folder.read_card(tmp_path)
