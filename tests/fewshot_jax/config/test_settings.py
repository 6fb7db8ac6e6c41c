import dataclasses

import pytest

from fewshot_jax import backbones, command
from fewshot_jax.config import as_config, base_config, flags, resolve
from fewshot_jax.config.keys import Key, Range, Role
from fewshot_jax.errors import InputError
from fewshot_jax.experiment import workdir
from fewshot_jax.models import methods
from fewshot_jax.runtime import files
from tests.fewshot_jax import painter


def painted(**changes):
    with painter.registered():
        return resolve(painter.get_config()).replace(changes)


@pytest.mark.parametrize("name", ["pascal", "taft_pascal", "spair"])
def test_a_method_is_called_with_all_that_its_config_set(name):
    config = flags.load_config(name)
    settings = resolve(config)
    given, handed = (flags.flatten(c) for c in (config, as_config(settings)))
    assert handed.keys() == given.keys()
    assert all(handed[key] == value for key, value in given.items() if value is not None)
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.train.steps = 1


def test_a_key_that_is_declared_nowhere_counts_as_altering_the_weights():
    settings = resolve(base_config("mine", {"depth": 1}, {"rate": 0.1}))
    assert "model.depth" in settings.select(Role.ARCHITECTURE)
    assert "optimizer.rate" in settings.select(Role.TRAINING)


def test_a_methods_keys_are_checked_before_it_is_built(monkeypatch):
    monkeypatch.setitem(painter.KEYS["model"], "heads", Key(0, Role.ARCHITECTURE, Range(1)))
    with painter.registered(), pytest.raises(InputError, match=r"heads is 0.* at least 1"):
        methods.build(painted())


def test_kernels_stop_no_resume_and_do_not_come_with_a_model(tmp_path):
    saved = painted(kernels="plain").to_dict()
    files.write_json(tmp_path / "config.json", "run", 2, {"config": saved})
    (tmp_path / "metrics.jsonl").touch()
    with painter.registered():
        assert methods.saved_config(saved).kernels == "auto"
        workdir.check_training(tmp_path, painted(kernels="gpu"))
        with pytest.raises(InputError, match="seed: 0 there, 1 here"):
            workdir.check_training(tmp_path, painted(seed=1))


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        (["--config.backbone.name=resnet18"], backbones.find("resnet18").weights),
        (["--config.backbone.name=resnet18", "--config.backbone.weights=mine"], "mine"),
    ],
)
def test_another_backbone_brings_its_own_weights(given, weights, monkeypatch):
    def stop(config, *_):
        raise InputError(f"<{config.backbone.weights}>")

    monkeypatch.setattr("fewshot_jax.experiment.train_and_evaluate", stop)
    with pytest.raises(SystemExit, match=f"<{weights}>"):
        command.main("vat", ["--config=pascal", *given])
