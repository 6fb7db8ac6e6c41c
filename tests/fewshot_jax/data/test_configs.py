"""`configs/coco.py` and `configs/fss.py`, from real files to a report."""

import json

import pytest

from fewshot_jax import command
from tests import tiny


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "folder", "masks", "a_class"),
    [
        ("coco", "coco", "annotations/instances_val2017.json", "person"),
        ("fss", "FSS-1000", "PNG beside each picture", "yorkshire_terrier"),
    ],
)
def test_trains_and_evaluates_on_the_samples(samples, tmp_path, name, folder, masks, a_class):
    arguments = [f"--config={name}", f"--workdir={tmp_path}", *tiny.VAT]
    arguments.append(f"--config.data.root={samples / folder}")
    command.main("vat", arguments)
    trained = json.loads((tmp_path / "report.json").read_text())
    protocol = trained["protocol"]
    assert (protocol["benchmark"], protocol["masks"], trained["step"]) == (name, masks, 4)
    assert (protocol["published"], protocol["lists"]) == (False, "made from the masks")
    assert a_class in trained["per_class"]
    assert not protocol["seen_classes"]

    (tmp_path / "report.json").unlink()
    command.main("vat", [*arguments, "--mode=eval"])
    assert json.loads((tmp_path / "report.json").read_text())["fb_iou"] == trained["fb_iou"] > 0
