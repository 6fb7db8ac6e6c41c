"""Fine-tuning, also on a handful of pictures and under another method's config."""

import json

import jax.numpy as jnp
import optax
import pytest

from fewshot_jax.command import adopting
from fewshot_jax.config import flags, resolve
from fewshot_jax.models import methods, model_folder
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.runtime import devices
from fewshot_jax.segmentation.task import Segmentation
from fewshot_jax.training.layout import training_layout
from tests import tiny
from tests.fewshot_jax import painter
from tests.fewshot_jax.data.exports import classes
from tests.fewshot_jax.painter import run


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("start")
    run(workdir)
    return workdir


@pytest.fixture
def ruinous(monkeypatch):
    """From its first step on, the model calls every pixel background."""
    update = {"scale": jnp.zeros(3), "reach": jnp.full(1, -9.0)}
    monkeypatch.setattr(painter.Painter, "optimizer", lambda *_: optax.stateless(lambda *_: update))


def read(path):
    return json.loads(path.read_text())


def own(root):
    return "--config.data.name=custom", f"--config.data.root={root}"


def test_a_fine_tuning_that_harms_keeps_its_start_also_when_resumed(
    start, tmp_path, ruinous, capsys
):
    first, weights = read(start / "report.json"), "model/weights.safetensors"
    for steps in (1, 2):
        report = run(tmp_path, f"--model={start}", f"--config.train.steps={steps}")
        assert report["fine_tuning"] == {
            **{"kept": "start", "split": "test", "step": steps},
            **{"metric": "miou", "start": first["miou"], "tuned": 0},
        }
        assert (report["weights"], report["miou"]) == (first["weights"], first["miou"])
        assert (tmp_path / weights).read_bytes() == (start / weights).read_bytes()
    assert "over its fine-tuning on the test data" in report["protocol"]["checkpoint"]
    said = capsys.readouterr().out
    assert (
        f"Kept the starting model: fine-tuning lowered miou from {first['miou']:.1f} to 0.0" in said
    )
    assert "flatters" in said
    cards = [read(x / "model/config.json") | {"checkpoint": None} for x in (start, tmp_path)]
    assert cards[0] == cards[1]

    forced = ("--config.train.steps=2", "--config.eval.keep_start=false")
    report = run(tmp_path, f"--model={start}", *forced)
    assert (report["miou"], report["step"], "fine_tuning" in report) == (0, 2, False)


@pytest.mark.slow
def test_validation_decides_where_it_differs_from_the_test(start, tmp_path, ruinous, monkeypatch):
    class Contrary(Segmentation):
        def summary(self, rows):
            return {"miou": 100 - super().summary(rows)["miou"]}

    def open_(settings, *names):
        train, test = real(settings, "train", "test")
        return train, Contrary(settings, train.split), test

    real = Segmentation.open
    monkeypatch.setattr(Segmentation, "open", open_)
    report = run(tmp_path, f"--model={start}", "--config.train.steps=1")
    choice = report["fine_tuning"]
    assert (choice["kept"], choice["split"], choice["tuned"]) == ("tuned", "validation", 100)
    assert (report["miou"], report["step"]) == (0, 1)
    assert report["protocol"]["checkpoint"].startswith("last, chosen over the starting model")


@pytest.mark.parametrize("count", [2, 3])
def test_a_handful_is_told_how_to_train_on_all(start, tmp_path, count):
    data = own(classes(tmp_path / "data", wound=count))
    with pytest.raises(SystemExit, match=r"set data\.split=none") as end:
        run(tmp_path / "run", f"--model={start}", *data)
    assert "fewer shots" not in end.value.code


def test_without_a_split_all_pictures_train_and_nothing_is_scored(start, tmp_path, capsys):
    data = (*own(classes(tmp_path / "data", wound=2)), "--config.data.split=none")
    workdir = tmp_path / "run"
    for steps in (1, 2):
        plan = (f"--config.train.steps={steps}", "--config.train.eval_every=1")
        assert run(workdir, f"--model={start}", *data, *plan) is None
    assert "Nothing was scored" in capsys.readouterr().out
    assert not (workdir / "report.json").exists()
    assert "val/" not in (workdir / "metrics.jsonl").read_text()
    before, after = (read(x / "model/config.json") for x in (start, workdir))
    added = {*after["training_pictures"].split()} - {*before["training_pictures"].split()}
    assert (len(added), after["step"]) == (2, 2)

    for flags_, message in [
        (["--mode=eval"], "leaves none to score"),
        (
            ["--config.eval.checkpoint=best", "--config.train.eval_every=1"],
            "no picture to validate",
        ),
        (["--config.data.name=scenes"], "a folder of your own"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run(workdir, *data, *flags_)


def test_a_model_brings_its_method_to_a_config_of_another(start, tmp_path):
    """Nor is the config's method the command's."""
    given = ("--config=taft_demo", "--config.train.steps=2", "--config.eval.episodes=1")
    given += (
        "--config.eval.size=input",
        "--config.eval.scales=(1,)",
        "--config.model.edges.steps=2",
    )
    report = run(tmp_path, f"--model={start}", *given, of="vat")
    config, taft = read(tmp_path / "config.json")["config"], flags.load_config("taft_demo")
    assert (report["method"], config["model"]["edges"]["steps"]) == ("painter", 2)
    assert config["optimizer"] == {"learning_rate": taft.optimizer.learning_rate}
    assert config["train"]["batch_size"] == taft.train.batch_size
    assert report["protocol"]["name"] == "taft"
    assert run(tmp_path, "--mode=eval", *given, of="vat")["miou"] == report["miou"]

    other, model = tmp_path / "other", f"--model={start}"
    with pytest.raises(SystemExit, match=r"model\.rtol is neither.* is a model of painter"):
        run(other, model, *given, "--config.model.rtol=0.1", of="taft")
    with pytest.raises(SystemExit, match="trained for matching"):
        run(other, model, "--config=spair", of="vat")


@pytest.mark.parametrize("config", ["lite", "pascal", "taft_pascal", "hsnet_pascal"])
@pytest.mark.parametrize("trained", ["demo", "taft_demo", "hsnet_pascal_small"])
def test_each_method_accepts_what_another_ones_config_becomes(trained, config, monkeypatch):
    card = ModelCard(resolve(flags.load_config(trained)), [], "last", 1)
    monkeypatch.setattr(model_folder, "read_card", lambda _: card)
    merged = adopting.with_method_of("folder", tiny.config(config, [], shots=5), training=True)
    adopting.adopt_architecture(merged, "folder", {})
    settings = resolve(merged)
    training_layout(methods.build(settings), settings.train, devices.make_mesh())
    assert settings.method == card.settings.method
    assert settings.train.queries == 1 or settings.train.sampler == "classes"
