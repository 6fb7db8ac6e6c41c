"""The papers' full-size configs, for a few steps on real photos. They download a ResNet-50."""

import signal

import pytest

from fewshot_jax import Segmenter, command
from tests.processes import Run, checkpoints, lines, report

pytestmark = pytest.mark.verify


@pytest.fixture
def flags(samples):
    return [
        "--config.backbone.name=resnet50",
        "--config.backbone.weights=timm/resnet50.a1_in1k",
        f"--config.data.root={samples / 'VOC2007'}",
        "--config.eval.episodes=2",
    ]


def assert_scored(workdir):
    written = report(workdir)
    assert list(written["per_class"]) == ["aeroplane", "bicycle", "bird", "boat", "bottle"]
    assert written["protocol"]["lists"] == "made from the masks"
    assert not written["protocol"]["published"]
    assert (workdir / written["picture"]).exists()


def test_vat_on_two_hosts_is_killed_and_resumes(flags, tmp_path):
    flags += ["--config=configs/pascal.py", "--config.train.batch_size=2"]
    flags += ["--config.train.steps=4", "--config.train.checkpoint_every=1"]
    run = Run("vat_jax.main", tmp_path, *flags, hosts=2)
    run.wait_until(lambda: checkpoints(tmp_path))
    run.kill()
    run.finish(-signal.SIGKILL)
    saved = checkpoints(tmp_path)[-1]
    assert saved < 4

    first, _ = Run("vat_jax.main", tmp_path, *flags, hosts=2).finish()
    assert f"Resuming from step {saved}." in first
    assert [line["step"] for line in lines(tmp_path / "metrics.jsonl")] == [1, 2, 3, 4]
    assert_scored(tmp_path)
    Segmenter.load(tmp_path)


def test_taft(flags, tmp_path):
    flags += ["--config=taft_pascal", "--config.train.queries=2", "--config.train.steps=2"]
    command.main("taft", [*flags, f"--workdir={tmp_path}"])
    assert_scored(tmp_path)
