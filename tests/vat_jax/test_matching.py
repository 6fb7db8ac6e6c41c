import json
import runpy
import sys
import types

import jax
import numpy as np
import pytest

from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.models import methods, model_folder
from fewshot_jax.protocols import Keypoints
from fewshot_jax.training.layout import training_layout
from tests import filled, processes, tiny
from tests.fewshot_jax.matching import folders


def run(monkeypatch, workdir, *arguments):
    monkeypatch.setattr(sys, "argv", ["main", f"--workdir={workdir}", *arguments])
    runpy.run_module("vat_jax.main", run_name="__main__")
    return json.loads((workdir / "report.json").read_text())


@pytest.fixture
def built():
    return filled.build(tiny.config("pf_willow_small", folders.TINY))


def test_the_loss_trains_the_backbone_with_a_pass_for_targets_and_one_for_sources(built):
    method, (params, state) = built
    # Every cell points at the centre of cell (3, 1), which is pixel (28, 12).
    head = params["vat"]["decoder"]["head1"]
    head |= {"kernel": 1e-6 * head["kernel"], "bias": np.float32([1, -1 / 3])}
    # A target at (16, 16) labels cells 1 and 2 on each axis, here with a flow of (1, 0).
    xy = np.float32([[[[24, 16], [0, 0]], [[16, 16], [0, 0]]]])
    batch = tiny.batch().replace(keypoints=Keypoints(xy, xy[..., 0] > 0))

    @jax.jit
    def first_layer(params, state):  # What is not returned is not compiled.
        gradient = jax.value_and_grad(method.loss, has_aux=True)
        (loss, (new, _)), gradients = gradient(params, state, batch, tiny.keys())
        return loss, new["backbone"]["bn1"], gradients["backbone"]["conv1"]["kernel"]

    loss, bn1, gradient = first_layer(params, state)
    assert loss == pytest.approx((1 + 0 + 2**0.5 + 1) / 4, abs=1e-4)
    assert np.abs(gradient).max() > 0

    @jax.jit
    def statistics(old, pictures):
        variables = {"params": params["backbone"], "batch_stats": state["backbone"] | {"bn1": old}}
        _, new = method.backbone.apply(variables, pictures, np.ones(1, bool), mutable="batch_stats")
        return new["batch_stats"]["bn1"]

    expected = statistics(state["backbone"]["bn1"], batch.pictures[:, 1])
    assert tiny.distance(bn1, statistics(expected, batch.pictures[:, 0])) < 1e-6


def test_the_loss_decodes_the_targets_appearance(built):
    method, variables = built
    vat = variables.params["vat"]
    vat["vcm0"] = jax.tree.map(np.zeros_like, vat["vcm0"])  # Nothing of the source gets past it.
    xy = np.float32([[[[24, 16]], [[16, 16]]]])
    batch = tiny.batch().replace(keypoints=Keypoints(xy, xy[..., 0] > 0))
    source, target, other = tiny.batch(queries=2).pictures[0]
    loss = jax.jit(lambda pair: method.loss(*variables, batch.replace(pictures=pair), None)[0])
    pairs = np.array([[source, target], [other, target], [source, other]])
    first, other_source, other_target = (loss(pair[None]) for pair in pairs)
    assert first == other_source != other_target


def test_the_backbone_has_its_own_rate_and_both_halve_after_so_many_pairs():
    config = tiny.config("spair", folders.TINY, optimizer__halve_after=(4, 6))
    optimizer = methods.build(resolve(config)).optimizer(4)
    ones = {"backbone": np.ones((), "f4"), "vat": np.ones((), "f4")}
    state = optimizer.init(ones)
    for scale in (1, 1, 0.5, 0.25):  # Two pairs to a step.
        updates, state = optimizer.update(ones, state, ones)
        assert updates == pytest.approx({"backbone": -3e-6 * scale, "vat": -3e-4 * scale}, rel=1e-4)


def test_pairs_must_divide_over_the_devices():
    config = resolve(tiny.config("spair", folders.TINY))
    with pytest.raises(InputError, match="multiple of 3"):
        training_layout(methods.build(config), config.train, types.SimpleNamespace(size=3))


@pytest.mark.slow
def test_trains_on_pf_pascal_resumes_and_is_scored_on_pf_willow(tmp_path, monkeypatch, capsys):
    root = folders.pf_pascal(tmp_path / "pascal")
    arguments = ["--config=pf_pascal", f"--config.data.root={root}", *folders.TINY]
    whole = run(monkeypatch, tmp_path / "whole", *arguments)
    assert whole["protocol"]["checkpoint"] == "best on the validation pairs"
    assert "PCK if nothing moved" in capsys.readouterr().out
    assert "val/pck" in (tmp_path / "whole/metrics.jsonl").read_text()
    assert model_folder.read_card(tmp_path / "whole/model").training_classes == ["cat"]

    last = [*arguments, "--config.eval.checkpoint=last"]
    first = run(monkeypatch, tmp_path / "parts", *last, "--config.train.steps=1")
    assert first["weights"] != run(monkeypatch, tmp_path / "parts", *last)["weights"]
    assert json.loads((tmp_path / "parts/report.json").read_text())["weights"] == whole["weights"]

    root = folders.pf_willow(tmp_path / "willow")
    arguments = ["--config=pf_willow", "--mode=eval", f"--model={tmp_path / 'whole'}"]
    scored = run(monkeypatch, tmp_path / "scored", *arguments, f"--config.data.root={root}")
    assert (scored["weights"], [*scored["per_class"]]) == (whole["weights"], ["car(G)", "duck(S)"])
    assert scored["protocol"]["deviations"] == ["12 pairs, not 900", "scored at size 32, not 512"]


@pytest.mark.verify
def test_two_hosts_train_and_score_as_one_does(tmp_path):
    root = folders.pf_willow(tmp_path / "willow")
    flags = [f"--config.data.root={root}", "--config.data.test_classes=duck(S)"]
    flags += ["--config.train.steps=1", "--config.eval.episodes=5"]  # Five never divide.
    losses, reports = [], []
    for hosts in (1, 2):
        workdir = tmp_path / str(hosts)
        processes.Run("vat_matching", workdir, *flags, hosts=hosts).finish()
        losses.append(processes.lines(workdir / "metrics.jsonl")[0]["loss"])
        reports.append(processes.report(workdir)["by_alpha"])
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert reports[1] == reports[0]


@pytest.mark.verify
def test_the_reduced_model_beats_the_identity_on_unseen_classes(samples, tmp_path, monkeypatch):
    arguments = ["--config=pf_willow_small", f"--config.data.root={samples / 'PF-WILLOW'}"]
    arguments.append("--config.data.test_classes=motorbike(M),winebottle(wC)")
    report = run(monkeypatch, tmp_path, *arguments)
    assert report["pck_interval"][0] > report["baselines"]["identity_pck"]
