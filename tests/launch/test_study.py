"""The sweep over methods."""

import csv
import json
import shlex
from pathlib import Path
from unittest import mock

import pytest

from fewshot_jax import command
from fewshot_jax.errors import InputError
from launch import jobs, sweep
from tests import tiny
from tests.fewshot_jax import painter
from tests.fewshot_jax.data import folders

PROTOTYPE = "prototype --config.backbone.name=dinov2_tiny --config.backbone.weights=random"


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(capsys, *arguments):
    assert sweep.main(["--dry-run", "--out=out", *arguments]) == 0
    printed = capsys.readouterr()
    return [shlex.split(line) for line in printed.out.splitlines()], printed.err


def flags_of(words):
    return dict(word[2:].partition("=")[::2] for word in words[3:])


def test_each_model_is_trained_and_scored_and_one_without_training_only_once(capsys):
    Path("my scans").mkdir()
    Path("my scans/episodes.txt").touch()
    (*steps, comparison), warnings = planned(
        capsys,
        *("--methods", "prototype", "pascal_small --config.model.heads=4"),
        *("--folds", "2", "--seeds", "0", "1", "--score-on", "my scans", "fss --config.shots=5"),
        *("--", "--config.data.root=voc"),
    )
    given = {step["workdir"]: step for step in map(flags_of, steps)}
    names = ["prototype-fold2", *(f"pascal_small-model.heads=4-fold2-seed{s}" for s in (0, 1))]
    places = ["runs", "on-my_scans", "on-fss-shots=5"]
    assert comparison[4:] == [f"out/{place}/{name}" for place in places for name in names]
    assert (len(steps), sorted(given), warnings) == (9, sorted(comparison[4:]), "")

    trained, scans, fss = (given[f"out/{place}/{names[2]}"] for place in places)
    assert [step.get("mode") for step in (trained, scans, fss)] == [None, "eval", "eval"]
    assert [step["config.data.root"] for step in (trained, scans, fss)] == [
        "voc",
        "my scans",
        "None",
    ]
    assert (trained["config.seed"], trained["config.fold"], fss["config.fold"]) == ("1", "2", "0")
    assert (scans["model"], scans["config.data.split"]) == (trained["workdir"], "all")
    assert scans["config.eval.episode_file"] == "my scans/episodes.txt"
    assert "model" not in given["out/on-my_scans/prototype-fold2"]


def test_a_method_without_training_is_scored_once_on_a_benchmark_without_folds(capsys):
    commands, _ = planned(capsys, "--methods", "prototype", "--score-on", "isic")
    folds = [f"out/runs/prototype-fold{fold}" for fold in range(4)]
    assert commands[-1][4:] == [*folds, "out/on-isic/prototype-fold0"]


@pytest.mark.parametrize(("config", "data"), [("hsnet_fss", "isic"), ("pf_pascal", "pf_willow")])
def test_data_without_folds_is_trained_on_once_for_each_seed(capsys, config, data):
    commands, _ = planned(capsys, "--methods", config, "--seeds", "0", "1", "--score-on", data)
    places = ["runs", f"on-{data}"]
    assert commands[-1][4:] == [f"out/{p}/{config}-seed{seed}" for p in places for seed in (0, 1)]


def test_a_workdirs_name_gives_away_no_path(capsys):
    commands, _ = planned(
        capsys,
        *("--methods", "prototype --config.backbone.weights=~/models/w.safetensors"),
        *("--folds", "0", "--score-on", "isic --config.data.root=/home/me/skin/"),
    )
    name = "prototype-backbone.weights=w.safetensors-fold0"
    assert commands[-1][4:] == [f"out/runs/{name}", f"out/on-isic-data.root=skin/{name}"]


def test_methods_that_would_meet_other_episodes_are_warned_of(capsys):
    methods = ["--methods", "pascal", "taft_pascal"]
    assert "eval.protocol" in planned(capsys, *methods)[1]
    assert planned(capsys, *methods, "--", "--config.eval.protocol=vat")[1] == ""
    assert '"taft"' in planned(capsys, "--methods", "taft:custom")[0][0][2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["demo", "taft_demo", "--", "--config.model.heads=2"], "For taft_demo: --config.model"),
        (["demo", "nope"], "no config nope"),
        (["demo", "configs/demo.py"], "would be called demo"),
        (["demo --config.seed=3", "--seeds", "1"], "Use --seeds"),
        (["demo --config.data.root='a"], "quotation"),
        (["taft:demo"], "config of vat"),
        (["demo", "--score-on", "missing"], "no folder"),
        (["demo", "--", "--workdir=x"], "--workdir is neither"),
        (["demo", "--parallel"], "Use --jobs"),
        (["demo", "--out=gs://b/x"], "local path"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(arguments, cause):
    with pytest.raises(InputError, match=cause):
        sweep.main(["--out=out", "--methods", *arguments])
    assert not Path("out").exists()


def means():
    with Path("out/comparison.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["kind"] == "Measured"]
    return [(row["data"], row["label"].split()[1], row["seeds"]) for row in rows]


def own_data():
    return str(folders.voc(Path("mine"), {f"p{i}": [i % 2] for i in range(6)}))


@pytest.mark.slow
def test_a_sweep_goes_on_where_it_stopped_and_ends_in_tables(monkeypatch, capsys):
    """Runs each command in this process, which saves the imports."""
    ran, failing = [], {"runs/painter-fold0-seed0"}

    def spawn(words, share, log):
        ran.append(flags_of(words)["workdir"].removeprefix("out/"))
        if ran[-1] in failing:
            log.write_text("Error: the disk is full.")
        else:
            command.main("painter", words[3:])
        return mock.Mock(wait=lambda: 3 * (ran[-1] in failing))

    def run(*flags):
        ran.clear()
        options = ["--folds", "0", "--seeds", "0", "1", "--score-on", own_data(), "--out=out"]
        with painter.registered():
            return sweep.main(["--methods", painter.__file__, *options, "--", *flags])

    monkeypatch.setattr(jobs, "_spawn", spawn)
    assert run() == 3
    assert ran == [*failing, "runs/painter-fold0-seed1", "on-mine/painter-fold0-seed1"]
    assert "status 3.\n  Error: the disk is full." in capsys.readouterr().err
    assert not Path("out/comparison.md").exists()

    failing.clear()
    assert (run(), ran) == (0, ["runs/painter-fold0-seed0", "on-mine/painter-fold0-seed0"])
    assert means() == [("scenes", "painter", "2"), ("mine", "painter", "2")]
    assert "Overview" in Path("out/comparison.tex").read_text()
    assert (run(), ran) == (0, [])

    Path("out/on-mine/painter-fold0-seed1/report.json").unlink()
    assert (run(), ran) == (0, ["on-mine/painter-fold0-seed1"])
    assert (run("--config.train.steps=5"), len(ran)) == (0, 4)
    assert json.loads(Path("out/on-mine/painter-fold0-seed0/report.json").read_text())["step"] == 5


@pytest.mark.verify
def test_real_processes_make_the_tables():
    methods = [PROTOTYPE, shlex.join(["demo", *tiny.VAT])]
    options = ["--folds", "0", "--seeds", "0", "1", "--score-on", own_data(), "--out=out"]
    shared = ["--config.data.name=scenes", "--config.eval.episodes=6"]
    assert sweep.main(["--methods", *methods, *options, "--", *shared]) == 0
    rows = [("prototype", ""), ("vat", "2")]
    assert means() == [(data, *row) for data in ("scenes", "mine") for row in rows]
