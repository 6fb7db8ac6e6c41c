"""The baseline without training, and scoring a model under another method's config."""

import json

import jax
import numpy as np
import pytest

from fewshot_jax import experiment
from fewshot_jax.commands import cli
from fewshot_jax.commands.fit import program
from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.models import methods
from fewshot_jax.runtime import devices
from tests import tiny
from tests.fewshot_jax import painter

TINY = [
    "--config=prototype",
    "--config.backbone.name=dinov2_tiny",
    "--config.image_size=42",
    "--config.data.name=scenes",
    "--config.eval.episodes=6",
]


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("centre", [False, True])
def test_the_logits_are_cosines_with_the_valid_shots_masked_means(centre):
    config = tiny.config("prototype", TINY[1:2], image_size=32, model__centre=centre)
    method, rng = methods.build(resolve(config)), np.random.RandomState(0)
    x, cells = rng.normal(1, 1, (1, 5, 16, 16, 4)).astype("f4"), rng.rand(1, 4, 16, 16) < 0.3
    cells[:, 2] = False  # A negative, which counts. The last shot is padding, which does not.
    masks, valid = cells.repeat(2, 2).repeat(2, 3), np.arange(4)[None] < 3

    @jax.jit
    def logits(x):
        none = method.init(jax.random.key(0), {})
        supports = method.condition(none, {"late": (x[:, :4],)}, masks, valid)
        return method.predict(none, supports, {"late": (x[:, 4:],)})

    y = unit(x[0] - centre * x[0].mean((1, 2), keepdims=True))
    prototypes = np.stack([y[:3][side].mean(0) for side in (~cells[0, :3], cells[0, :3])])
    np.testing.assert_allclose(logits(x)[0, 0, 0], 10 * y[4] @ unit(prototypes).T, atol=1e-3)


@pytest.mark.slow
def test_any_main_scores_it_without_steps_or_a_model(tmp_path, capsys):
    report = painter.run(tmp_path / "eval", *TINY, "--mode=eval", of="vat")
    assert (report["method"], report["step"]) == ("prototype", 0)
    protocol = report["protocol"]
    assert (protocol["classes"], protocol["pictures"]) == ("unseen classes", "unseen pictures")
    assert protocol["deviations"] == ["the scenes are synthetic"]
    written = {path.name for path in (tmp_path / "eval").iterdir()}
    assert written == {".lock", "report.json", "reports", "pictures", "sources"}
    assert painter.run(tmp_path / "train", *TINY, of="taft")["per_class"] == report["per_class"]

    capsys.readouterr()
    cli.main(["compare", str(tmp_path / "eval"), f"--out={tmp_path / 'table'}"])
    assert "prototype" in capsys.readouterr().out


def test_a_method_that_trains_is_not_scored_fresh(tmp_path):
    with pytest.raises(InputError, match="vat must be trained"):
        experiment.evaluate(tiny.config("demo", tiny.VAT), tmp_path)


def test_fit_has_only_its_evaluation_to_compile():
    settings = resolve(tiny.config("prototype", TINY[1:]))
    steps = program.steps(settings, devices.make_mesh(), "cpu", lambda step: step.trace)
    assert [*steps] == ["evaluation"]


@pytest.mark.slow
def test_a_model_is_scored_on_the_benchmark_of_another_methods_config(tmp_path):
    painter.run(trained := tmp_path / "trained")
    flags = (f"--model={trained}", "--config=taft_demo", "--config.eval.episodes=2")
    report = painter.run(tmp_path / "scored", *flags, "--mode=eval", of="taft")
    assert report["weights"] == json.loads((trained / "report.json").read_text())["weights"]
    taft = resolve(tiny.config("taft_demo", []))
    assert (report["method"], report["protocol"]["image_size"]) == ("painter", 32)
    assert report["protocol"]["name"] == taft.eval.protocol == "taft"

    with pytest.raises(SystemExit, match="run of another model than prototype"):
        painter.run(trained, *TINY)
