"""A run knows its data by its content."""

import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.commands.compare import entries, runs, tables
from tests.fewshot_jax import painter

TRAINED, TESTED = ("b", "c", "d"), "a"


def draw(root, seed, classes=(*TRAINED, TESTED)):
    """The masks depend on the file names alone, and the pictures on the seed too."""
    for name in classes:
        (root / name).mkdir(parents=True, exist_ok=True)
        for i in range(3):
            pixels = np.random.default_rng([seed, ord(name), i]).integers(256, size=(8, 8, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{i}.bmp")
            Image.fromarray(np.tri(8, k=i, dtype=bool)).save(root / name / f"{i}_mask.bmp")
    return root


def run(workdir, root, *flags):
    return painter.run(workdir, "--config.data.name=custom", f"--config.data.root={root}", *flags)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run(folder / "run", draw(folder / "data", 0))
    return folder


@pytest.fixture
def copy(finished, tmp_path):
    shutil.copytree(finished, tmp_path, dirs_exist_ok=True)
    return tmp_path / "run", tmp_path / "data"


def latest(workdir):
    return json.loads((workdir / "report.json").read_text())


def test_a_mask_that_is_corrected_in_place_stops_the_run(copy):
    workdir, root = copy
    assert run(workdir, root, "--config.train.steps=5")["step"] == 5  # A moved copy is the same.
    path = root / "b/0_mask.bmp"
    stat, before = path.stat(), painter.contents(workdir)
    Image.fromarray(np.tri(8, k=-2, dtype=bool)).save(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    with pytest.raises(SystemExit, match="it trained on other pictures or masks"):
        run(workdir, root)
    assert painter.contents(workdir) == before


def test_other_pictures_under_the_same_names_stop_the_run(copy, tmp_path):
    with pytest.raises(SystemExit, match="it trained on other pictures or masks"):
        run(copy[0], draw(tmp_path / "other/data", 1))


def test_a_score_on_other_data_is_kept_beside_the_runs_own_and_not_paired(copy, tmp_path, capsys):
    workdir, root = copy
    own = latest(workdir)
    other = run(workdir, draw(tmp_path / "other/data", 1), "--mode=eval")
    assert latest(workdir) == own != other
    assert f"Wrote {workdir}/reports/0002.json" in capsys.readouterr().out
    again = run(workdir, root, "--mode=eval")
    assert latest(workdir) == again != own

    reports = runs.read_all(sorted(workdir.glob("reports/*.json")))
    table, of_other_data = tables.build(entries.gather(reports))
    assert len(of_other_data.lines) == 1
    assert [line.label for line in table.lines if line.kind == tables.DIFFERENCE] == ["C − A"]


def test_the_training_command_may_bring_corrected_test_data(copy):
    workdir, root = copy
    own = latest(workdir)
    report = run(workdir, draw(root, 1, [TESTED]))
    assert latest(workdir) == report
    assert (report["weights"], report["data"] == own["data"]) == (own["weights"], False)


def test_pictures_that_the_model_trained_on_are_noticed_under_any_name(copy, tmp_path, capsys):
    workdir, root = copy
    assert latest(workdir)["protocol"]["pictures"] == "unseen pictures"
    other = draw(tmp_path / "other", 1)
    (other / "a/0.bmp").unlink()
    Image.open(root / "c/2.bmp").save(other / "a/0.png")
    # The model that is fine-tuned there has still seen it.
    protocol = run(tmp_path / "tuned", other, f"--model={workdir}")["protocol"]
    assert (protocol["classes"], protocol["pictures"]) == ("unseen classes", "seen pictures")
    assert "the model was trained on 1 of the 3 test pictures" in protocol["deviations"]
    assert "Test pictures that the model trained on: 1." in capsys.readouterr().out


def test_what_people_publish_holds_no_path(finished):
    for name in ("report.json", "reports/0001.jsonl", "model/config.json"):
        assert finished.name not in (finished / "run" / name).read_text()
