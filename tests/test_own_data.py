"""`configs/custom.py`, from an export to a report, for both methods."""

import json

import pytest

from fewshot_jax import command
from tests import tiny

FOLDERS = ["VOC2007", "coco", "coco128-yolo", "caltech", "FSS-1000"]
FLAGS = {"vat": tiny.VAT, "taft": tiny.TAFT}


def tier(method, folders):
    """VAT's slow run is the fine-tuning below."""
    return pytest.mark.slow if (method, folders) == ("taft", ["FSS-1000"]) else pytest.mark.verify


def run(method, workdir, roots, *flags):
    paths = [f"--workdir={workdir}", f"--config.data.root={','.join(map(str, roots))}"]
    command.main(method, ["--config=configs/custom.py", *FLAGS[method], *paths, *flags])
    return json.loads((workdir / "report.json").read_text())


@pytest.mark.parametrize(
    ("method", "folders"),
    [
        pytest.param(
            method, folders, id=f"{method}-{'+'.join(folders)}", marks=tier(method, folders)
        )
        for method in FLAGS
        for folders in [*([folder] for folder in FOLDERS), FOLDERS]
    ],
)
def test_real_exports_train_and_are_scored_on_unseen_classes(method, folders, samples, tmp_path):
    report = run(method, tmp_path, [samples / folder for folder in folders])
    assert (report["method"], report["step"]) == (method, 4)
    assert (report["protocol"]["classes"], report["protocol"]["episodes"]) == ("unseen classes", 6)
    assert report["protocol"]["pictures"] == "unseen pictures"
    assert report["protocol"]["deviations"] == ["the data is not a benchmark"]
    assert all(folder in report["protocol"]["masks"] for folder in folders)


@pytest.mark.parametrize(
    "method",
    [pytest.param("vat", marks=pytest.mark.slow), pytest.param("taft", marks=pytest.mark.verify)],
)
def test_a_model_is_fine_tuned_on_a_split_by_picture(method, samples, tmp_path):
    roots = [samples / "FSS-1000"]
    first = run(method, tmp_path / "first", roots)
    tuned = run(
        method,
        tmp_path / "tuned",
        roots,
        f"--model={tmp_path / 'first'}",
        "--config.data.split=pictures",
        "--config.eval.keep_start=false",
    )
    assert [r["protocol"]["classes"] for r in (first, tuned)] == ["unseen classes", "seen classes"]
    assert len(tuned["per_class"]) == 10
    started_from = json.loads((tmp_path / "tuned/config.json").read_text())["digests"]["weights"]
    assert started_from[:12] == first["weights"] != tuned["weights"]
