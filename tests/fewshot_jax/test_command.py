"""Whole runs through the command line, of a method that compiles at once."""

import json
import shutil
from pathlib import Path

import jax
import pytest
from PIL import Image

from fewshot_jax import backbones, command
from fewshot_jax.experiment import workdir as workdirs
from fewshot_jax.runtime import tensors
from tests import tiny
from tests.fewshot_jax import painter
from tests.fewshot_jax.painter import contents, run


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    run(workdir, "--config.train.eval_every=2")
    return workdir


@pytest.fixture
def workdir(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.fixture
def refusal(caplog):
    """Returns the one message that a command ends with, having compiled nothing."""

    def refuse(workdir, *flags, **options):
        before = contents(workdir)
        with jax.log_compiles(), pytest.raises(SystemExit) as end:
            run(workdir, *flags, **options)
        assert not [r.message for r in caplog.records if r.message.startswith("Compiling")]
        assert contents(workdir) == before
        return end.value.code

    return refuse


def test_a_run_leaves_its_workdir(finished):
    report = json.loads((finished / "report.json").read_text())
    assert report == json.loads((finished / "reports/0001.json").read_text())
    assert (report["format_version"], report["step"], len(report["per_class"])) == (2, 4, 6)
    assert report["protocol"]["deviations"] == ["the scenes are synthetic"]
    stored = tensors.read(finished / "model/weights.safetensors").values()
    assert report["parameters"] == {"trained": 4, "frozen": sum(x.size for x in stored) - 4}
    assert report["timing"]["seconds_per_episode"] > 0
    assert report["timing"]["device"] == jax.devices()[0].device_kind
    assert report["miou_interval"] is None  # Six queries are too few.
    rows = [json.loads(line) for line in (finished / report["rows"]).read_text().splitlines()]
    assert [row["episode"] for row in rows] == list(range(6))
    assert Image.open(finished / report["picture"]).height == 6 * 248

    lines = [json.loads(line) for line in (finished / "metrics.jsonl").read_text().splitlines()]
    assert [(line["step"], "val/miou" in line) for line in lines] == [
        (i, i % 2 == 0) for i in range(1, 5)
    ]
    assert lines[-1]["val/fb_iou"] == report["fb_iou"]
    card = json.loads((finished / "model/config.json").read_text())
    assert len(card["training_classes"]) == 18
    assert not {*card["training_classes"]} & {*report["per_class"]}


def test_a_resumed_run_ends_with_the_same_weights(finished, tmp_path):
    run(tmp_path, "--config.train.steps=1", "--config.data.threads=1", "--config.eval.episodes=1")
    run(tmp_path)
    weights = "model/weights.safetensors"
    assert (tmp_path / weights).read_bytes() == (finished / weights).read_bytes()
    assert len(list(tmp_path.glob("reports/*.json"))) == 2


def test_a_model_folder_brings_its_architecture_and_scores_the_same(
    finished, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demo.py").write_text(
        "from tests.fewshot_jax import painter\n"
        "def get_config():\n"
        "    config = painter.get_config()\n"
        "    config.image_size, config.model.heads, config.model.edges.steps = 64, 2, 0\n"
        "    return config\n"
    )
    with painter.registered():
        command.main("painter", ["--config=demo.py", "--mode=eval", f"--model={finished}"])
    both = tmp_path / "runs/demo-fold0-1shot", finished
    assert len({(x / "reports/0001.jsonl").read_text() for x in both}) == 1
    again, first = (json.loads((x / "report.json").read_text()) for x in both)
    assert again | {"timing": None} == first | {"timing": None}


def test_more_shots_need_no_training_and_earlier_reports_stay(workdir, finished):
    report = run(workdir, "--config.shots=5", "--config.eval.vote=paper")
    assert (report["protocol"]["shots"], report["protocol"]["vote"]) == (5, "paper")
    for name in ("metrics.jsonl", "reports/0001.json", "model/weights.safetensors"):
        assert (workdir / name).read_bytes() == (finished / name).read_bytes()


def test_the_best_checkpoint_is_labelled(workdir):
    report = run(workdir, "--config.eval.checkpoint=best", "--config.train.eval_every=2")
    assert report["protocol"]["checkpoint"] == "best on the test classes"


def test_scoring_on_training_classes_warns(finished, tmp_path, capsys):
    report = run(tmp_path, "--mode=eval", f"--model={finished}", "--config.fold=1")
    assert report["protocol"]["seen_classes"] == list(report["per_class"])
    assert "trained on these test classes: striped hue 15" in capsys.readouterr().err


def test_fine_tuning_starts_from_the_model_and_remembers_its_classes(finished, tmp_path, refusal):
    standing_still = ("--config.optimizer.learning_rate=0", "--config.model.decoder.dropout=0")
    flags = ("--config.fold=1", "--config.train.steps=1", *standing_still)
    report = run(tmp_path, f"--model={finished}", *flags)
    assert report["weights"] == json.loads((finished / "report.json").read_text())["weights"]
    assert report["protocol"]["classes"] == "seen classes"
    assert len(json.loads((tmp_path / "model/config.json").read_text())["training_classes"]) == 24
    assert "it began from other weights" in refusal(tmp_path, *flags)


def test_fine_tuning_asks_the_hub_only_for_the_revision_that_the_model_names(tmp_path, monkeypatch):
    def download(name, file, revision):
        asked.append(revision)
        return Path("snapshots/first", file)

    asked, frozen = [], backbones.load("dinov2_tiny", "random", 0)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.setattr(backbones, "_read", lambda *_: frozen)
    flags = ("--config.backbone.by_reference", "--config.train.steps=1")
    run(tmp_path / "base", "--config.backbone.weights=someone/vit", *flags)
    asked.clear()
    run(tmp_path / "tuned", f"--model={tmp_path / 'base'}", *flags)
    assert asked == ["first"]
    card = json.loads((tmp_path / "tuned/model/config.json").read_text())
    assert card["backbone"]["revision"] == "first"


def test_a_model_under_tafts_protocol(workdir):
    report = run(workdir, "--mode=eval", "--config.eval.protocol=taft")
    assert (report["protocol"]["scales"], report["protocol"]["queries"]) == ([0.7, 1, 1.3], 5)
    rows = [json.loads(line) for line in (workdir / report["rows"]).read_text().splitlines()]
    assert [row["tp"] + row["fp"] + row["fn"] + row["tn"] for row in rows] == [512**2] * 30


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config=nothing", "no config nothing. Give the path of a Python file"),
        ("--config=taft_demo", "is a config of taft"),
        ("--config.train.step=3", "Did you mean --config.train.steps?"),
        ("--config.train.steps=many", "must be a whole number"),
        ("--config.train.steps=0", "train.steps is 0, and vat needs at least 1"),
        ("--config.model.grids=(4.5,)", "must be a tuple such as"),
        ("--config.data.photometric=maybe", "must be true or false"),
        ("--config.optimizer.learning_rate=nan", "learning_rate is nan"),
        ("--config.dtype=float16", "Choose from float32, bfloat16"),
        ("--config.image_size=8", "must be from 32 to 4096"),
        ("--config.model.grids=(5,)", "strides must divide the grid"),
        ("--config.model.grids=(12,)", "Windows of 4 do not tile the [12, 12, 6, 6] grid"),
        ("--config.model.grids=(4,8)", "need the same number of entries"),
        ("--config.model.heads=3", "3 heads do not divide the 4 channels"),
        ("--config.model.levels=('conv9',)", "must name features from conv2"),
        ("--config.fold=4", "folds go from 0 to 3"),
        ("--config.eval.queries=2", "Released and listed episodes have one query"),
        ("--config.data.name=pascal --config.data.root=nowhere", "folder nowhere does not exist"),
        ("--config.backbone.name=vgg", "backbone.name is 'vgg'. Choose from"),
        ("--config.backbone.weights=absent.safetensors", "absent.safetensors do not exist"),
        ("--config.backbone.weights=someone/model", "Could not get 'someone/model'"),
        ("--workdir=s3://bucket/run", "must be a local path, or begin with gs://"),
        ("--config.data.prepared=s3://bucket/data", "must be a local path, or begin with gs://"),
        ("--mode=eval", "holds no model"),
        ("--model=somewhere", "somewhere holds no model"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(
    refusal, tmp_path, monkeypatch, flags, message
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert message in refusal(
        tmp_path / "run", "--config=demo", *tiny.VAT, *flags.split(), of="vat"
    )
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--config.seed=1 --config.fold=2", "fold: 0 there, 2 here\n  seed: 0 there, 1 here"),
        ("--config.model.decoder.dropout=0", "model.decoder.dropout: 0.5 there, 0.0 here"),
        ("--mode=eval --config.fold=1", "fold: 0 there, 1 here"),
        ("--mode=eval --config.model.heads=2", "model.heads: 1 there, 2 here"),
        (
            "--mode=eval --config.eval.checkpoint=best --config.train.eval_every=1",
            "last checkpoint",
        ),
    ],
)
def test_another_run_is_refused(refusal, workdir, flags, message):
    assert message in refusal(workdir, *flags.split())


def test_a_key_that_changes_no_weight_may_differ_and_the_report_says_so(workdir, finished):
    report = run(workdir, "--mode=eval", "--config.model.edges.steps=0")
    assert report["protocol"]["adjusted"] == {"model.edges.steps": 0}
    assert "model.edges.steps is 0, not the model's own 1" in report["protocol"]["deviations"]
    assert report["miou"] != json.loads((finished / "report.json").read_text())["miou"]


def test_a_last_step_whose_output_is_not_finite_replaces_no_model(workdir, finished, monkeypatch):
    predict = painter.Painter.predict
    monkeypatch.setattr(painter.Painter, "predict", lambda *given: predict(*given) / 0)
    with pytest.raises(SystemExit, match="not finite"):
        run(workdir, "--config.train.steps=5")
    assert [*contents(workdir / "model").values()] == [*contents(finished / "model").values()]


def test_other_starting_weights_are_refused(refusal, workdir, monkeypatch):
    load = backbones.load
    monkeypatch.setattr(backbones, "load", lambda n, w, seed: load(n, w, seed + 1))
    assert "it began from other weights" in refusal(workdir)


def test_another_model_does_not_replace_a_runs_report(refusal, workdir, finished):
    assert "run of another model" in refusal(workdir, "--mode=eval", f"--model={finished}")


def test_folders_that_are_not_ours_are_left_alone(refusal, workdir):
    assert "does not describe a run" in refusal(workdir / "model")
    (workdir / "config.json").unlink()
    assert "of an unknown run" in refusal(workdir)


def test_a_model_whose_checkpoints_were_deleted_is_not_trained_over(refusal, workdir):
    shutil.rmtree(workdir / "checkpoints")
    assert "no checkpoint to continue from" in refusal(workdir)


def test_a_run_that_left_nothing_gives_its_workdir_up(finished, tmp_path):
    saved = (finished / "config.json").read_text()
    (tmp_path / "config.json").write_text(saved.replace('"fold": 0', '"fold": 3'))
    assert run(tmp_path)["protocol"]["fold"] == 0


def test_workdirs_that_cannot_be_used_are_refused_at_once(refusal, workdir):
    assert "without [" in refusal(workdir / "rate[1]")
    flags = ("--mode=eval", f"--model={workdir}")
    assert "Cannot write in" in refusal(workdir / "report.json/inside", *flags)
    with workdirs.locked(workdir):
        assert "Another command is using" in refusal(workdir)


def test_damaged_records_name_the_folder_to_delete(finished, tmp_path):
    flags = ("--mode=eval", f"--model={finished}", f"--config.data.prepared={tmp_path / 'data'}")
    run(tmp_path / "run", *flags)
    for shard in (tmp_path / "data").rglob("*.array_record*"):
        shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(SystemExit, match=r"data/scenes-\w+ are damaged. Delete that folder"):
        run(tmp_path / "run", *flags)


def test_damaged_and_newer_models_are_refused(refusal, workdir):
    weights, card = workdir / "model/weights.safetensors", workdir / "model/config.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "not a readable safetensors file" in refusal(workdir, "--mode=eval")
    card.write_text(card.read_text().replace('"format_version": 1', '"format_version": 99'))
    assert "Upgrade fewshot-jax" in refusal(workdir, "--mode=eval")


def test_a_misspelt_key_in_a_config_file_is_refused(refusal, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from vat_jax.config import default_config\n"
        "def get_config():\n"
        "    config = default_config()\n"
        "    config.model.decoder.dropuot = 0.1\n"
        "    return config\n"
    )
    assert "dropuot" in refusal(tmp_path / "run", f"--config={tmp_path / 'mine.py'}", of="vat")
