"""What release 0.1.0 wrote must open in every later one. Mend the code, and never these files."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewshot_jax import Segmenter, command
from fewshot_jax.commands import cli
from fewshot_jax.commands.compare import entries, runs
from fewshot_jax.config import resolve
from fewshot_jax.data.records import Records, Source, folder_name
from fewshot_jax.evaluation import report
from fewshot_jax.models import model_folder
from tests import tiny
from vat_jax import method as vat

pytestmark = pytest.mark.usefixtures("released")

SUPPORT, QUERY = ("data/apart/red/0.png", "data/apart/red/0_mask.png"), "data/apart/red/1.png"
STOPPED_AT = 3


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def column(path, name):
    return [line[name] for line in lines(path)]


def run(name, workdir, *flags):
    """Repeats the command that the release was given, and returns the report."""
    command.main("vat", [*read("commands.json")[name], f"--workdir={workdir}", *flags])
    return read(f"{workdir}/report.json")


def assert_holds(new, old, **tolerance):
    """A JSON file may gain keys, but keeps those that programs already read."""
    if isinstance(old, dict):
        for key in old.keys() - {"format_version"}:
            assert_holds(new[key], old[key], **tolerance)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair, **tolerance)
    else:
        assert new == pytest.approx(old, **tolerance)


@pytest.mark.parametrize(
    "name", ["vat", *(pytest.param(n, marks=pytest.mark.slow) for n in ("taft", "lite"))]
)
def test_a_model_folder_predicts_the_same(name):
    prediction = Segmenter.load(f"models/{name}").condition([SUPPORT]).predict(QUERY)
    np.testing.assert_allclose(prediction.probabilities, np.load(f"answers/{name}.npy"), atol=1e-4)


@pytest.mark.slow
def test_segment_and_match_write_what_they_wrote():
    cli.main(["segment", "--model=models/vat", "--support", *SUPPORT, "--out=masks", QUERY])
    assert_holds(read("masks/predictions.json"), read("answers/vat/predictions.json"), abs=1e-4)
    np.testing.assert_array_equal(Image.open("masks/1.png"), Image.open("answers/vat/1.png"))

    options = ["--model=models/matching", "--keypoints=points.csv", "--out=moved"]
    cli.main(["match", *options, SUPPORT[0], QUERY])
    rounding = 0.011  # The file has two decimals.
    assert_holds(read("moved/matches.json"), read("answers/matching/matches.json"), abs=rounding)


def test_a_report_has_no_figures_that_were_not_measured_then():
    old = report.read(Path("finished/scenes/report.json"))
    assert old["miou"] > 0
    assert old["dice"] is old["parameters"] is old["timing"] is None


def test_reports_are_compared():
    def means(folder):
        with Path(folder, "comparison.csv").open(encoding="utf-8-sig") as file:
            rows = [row for row in csv.DictReader(file) if row["kind"] == "Measured"]
        return [(row["benchmark"], row["mean"]) for row in rows]

    cli.main(["compare", "finished/scenes", "finished/by_class/reports/0001.json", "--out=table"])
    assert len(means("table")) == 2
    assert means("table") == means("answers/compare")


@pytest.mark.parametrize("name", ["scenes", "by_class"])
@pytest.mark.parametrize(
    ("added", "model", "rows"),
    [({}, True, 1), ({}, False, 1), ({"model.new": 0}, True, 1), ({"model.new": 1}, True, 2)],
)
def test_a_report_joins_todays_of_another_fold(name, added, model, rows, monkeypatch):
    if added:
        monkeypatch.setitem(vat.ADDED_KEYS, "model.new", 0)
    if name == "scenes":
        shipped, *given = read("commands.json")[name]
        settings = resolve(tiny.config(shipped.removeprefix("--config="), given, fold=1))
    else:  # Its settings came with the model that it was tuned from.
        settings = model_folder.read_card(Path("finished/by_class/model")).settings
    if not model:
        shutil.rmtree(f"finished/{name}/model")
    old = report.read(Path(f"finished/{name}/report.json"))
    stated = {"fold": 1, "arithmetic": "float32", "pictures": "unseen pictures"}
    stated["data_set"] = "0a1b" if name == "by_class" else None
    new = {key: old[key] for key in ("method", "backbone", "step", "weights", "miou", "per_class")}
    new |= {"settings": model_folder.experiment(settings) | added, "data": "2c3d"}
    new |= {"protocol": old["protocol"] | stated}
    report.write(Path("today"), new, lines(f"finished/{name}/{old['rows']}"), b"")
    assert len(entries.gather(runs.read_all([Path(f"finished/{name}"), Path("today")]))) == rows


@pytest.mark.slow
@pytest.mark.parametrize("name", ["scenes", "by_class", "by_picture", "mixed"])
def test_a_stopped_run_resumes(name, monkeypatch):
    log = f"stopped/{name}/metrics.jsonl"
    before = lines(log)
    # The release ran with AVX2. With wider vectors, OpenCV rounds some shifted hues otherwise.
    monkeypatch.setenv("OPENCV_CPU_DISABLE", "AVX512-SKX")
    flags = [*read("commands.json")[name], f"--workdir=stopped/{name}"]
    subprocess.run([sys.executable, "-m", "vat_jax.main", *flags], check=True)
    assert read(f"stopped/{name}/report.json")["step"] == 6
    # With their timings, so they were not made again.
    assert_holds(lines(log)[:STOPPED_AT], before, rel=0, abs=0)
    assert column(log, "step") == [1, 2, 3, 4, 5, 6]
    # The release trained on the test pictures of `mixed`, so its later losses are no standard.
    if name != "mixed":
        for key in ("loss", "weight_norm"):
            assert column(log, key) == pytest.approx(column(f"answers/{name}.jsonl", key), rel=1e-4)


@pytest.mark.slow
def test_a_finished_run_is_scored_the_same_and_pairs_with_its_old_report(capsys):
    old = read("finished/scenes/report.json")
    new = run("scenes", "again", "--mode=eval", "--model=finished/scenes")
    assert (new["step"], new["weights"]) == (old["step"], old["weights"])
    # A pixel on the threshold may fall the other way on another machine.
    assert_holds(lines(f"again/{new['rows']}"), lines(f"finished/scenes/{old['rows']}"), abs=1)
    capsys.readouterr()
    cli.main(["compare", "finished/scenes", "again"])
    assert runs.alike(*runs.read_all([Path("finished/scenes"), Path("again")]))
    assert "paired" in capsys.readouterr().out.lower()


@pytest.mark.slow
def test_a_finished_run_still_knows_its_best_checkpoint():
    best = read("answers/best.json")
    new = run("scenes", "finished/scenes", "--config.eval.checkpoint=best")
    assert (new["step"], new["weights"]) == (best["step"], best["weights"])
    assert new["step"] < 6


@pytest.mark.slow
def test_a_finished_run_on_own_data_trains_on():
    log = "finished/by_class/metrics.jsonl"
    before = lines(log)
    assert run("by_class", "finished/by_class", "--config.train.steps=7")["step"] == 7
    assert lines(log)[:-1] == before
    assert run("by_class", "finished/by_class", "--config.train.steps=7")["step"] == 7


def test_records_are_read_as_they_were_stored():
    source = Source("pinned", ["red", "blue"], lambda _: pytest.fail("Prepared again."), "1")
    records = Records(source, Path("prepared/pinned").absolute())
    assert records.classes == {"red": [3, 5], "blue": [3, 5]}
    picture, mask, void = records.read("blue", 5)
    y, x = np.indices((32, 40))
    np.testing.assert_array_equal(picture, Image.open("data/apart/blue/0.png"))
    np.testing.assert_array_equal([mask, void], [y < 7, x > y + 9])


def test_records_of_own_data_open_whole():
    """A run prepares them again: their name stood for paths and times, so they may be stale."""
    ids = sorted(f"{path.parent.name}/{path.stem}" for path in Path().glob("data/apart/*/?.png"))
    source = Source("custom", ids, lambda _: pytest.fail("Prepared again."), "")
    (folder,) = Path("prepared/apart").absolute().iterdir()
    folder.rename(folder.with_name(folder_name(source)))
    records = Records(source, folder.parent)
    assert len(records.classes) == 32
    for id_, (class_id,) in records.classes.items():
        assert id_.startswith(f"{records.notes['names'][class_id]}/")
        picture, mask, _ = records.read(id_, class_id)
        np.testing.assert_array_equal(picture, Image.open(f"data/apart/{id_}.png"))
        np.testing.assert_array_equal(mask, Image.open(f"data/apart/{id_}_mask.png"))
