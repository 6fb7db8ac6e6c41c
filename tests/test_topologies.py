"""The same run on one device, on four, and on two hosts of two."""

import shutil
import signal

import pytest
import safetensors.numpy

from tests import tiny
from tests.processes import Run, checkpoints, lines, report, steps_logged

SPREAD = [  # The second has four devices too.
    pytest.param({"devices": 4}, id="four devices", marks=pytest.mark.verify),
    pytest.param({"hosts": 2, "devices": 2}, id="two hosts", marks=pytest.mark.slow),
]


@pytest.fixture(scope="module", params=["vat", "taft"])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def alone(method, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("alone")
    Run(method, workdir).finish()
    return workdir


def losses(workdir):
    return [line["loss"] for line in lines(workdir / "metrics.jsonl")]


def statistics(workdir):
    weights = safetensors.numpy.load_file(workdir / "model/weights.safetensors")
    return {name: x for name, x in weights.items() if name.startswith("state/")}


def rows(workdir):
    return lines(workdir / report(workdir)["rows"])


def episodes(workdir):
    return [
        [row[key] for key in ("episode", "class", "query", "supports")] for row in rows(workdir)
    ]


@pytest.mark.parametrize("topology", SPREAD)
def test_losses_and_statistics_are_those_of_one_device(method, alone, topology, tmp_path):
    first, *others = Run(method, tmp_path, **topology).finish()
    assert len(losses(alone)) == 5
    assert losses(tmp_path) == pytest.approx(losses(alone), rel=1e-4)
    assert tiny.distance(statistics(tmp_path), statistics(alone)) < 1e-4
    assert [path.name for path in (tmp_path / "reports").glob("*.json")] == ["0001.json"]
    for word in ("Training", "Evaluating", "mIoU"):
        assert word in first
        assert not any(word in output for output in others)


@pytest.mark.parametrize("topology", SPREAD)
def test_one_checkpoint_scores_the_same_on_every_episode_once(method, alone, topology, tmp_path):
    workdir = shutil.copytree(alone, tmp_path / "run")
    Run(method, workdir, "--mode=eval", **topology).finish()
    assert report(workdir)["rows"] == "reports/0002.jsonl"
    assert report(workdir)["weights"] == report(alone)["weights"]
    assert episodes(workdir) == episodes(alone)
    assert {row[0] for row in episodes(workdir)} == {*range(7)}
    assert all(sum(row[count] for row in rows(alone)) for count in ("tp", "tn"))  # Not a constant.
    for row, expected in zip(rows(workdir), rows(alone), strict=True):
        assert (row["tp"], row["fp"]) == pytest.approx((expected["tp"], expected["fp"]), abs=1)
    for metric in ("miou", "fb_iou"):
        assert report(workdir)[metric] == pytest.approx(report(alone)[metric], abs=0.05)


@pytest.mark.verify
@pytest.mark.parametrize(
    ("number", "host"), [(signal.SIGTERM, 1), (signal.SIGINT, 0)], ids=["sigterm", "ctrl-c"]
)
def test_a_signal_to_one_host_stops_both_and_one_process_resumes(
    method, alone, number, host, tmp_path
):
    endless = ["--config.train.steps=100000", "--config.train.checkpoint_every=100000"]
    heeding = ["env", "--default-signal=INT"]  # A background job ignores Ctrl-C.
    run = Run(method, tmp_path, *endless, hosts=2, devices=2, prefix=heeding)
    run.wait_until(lambda: steps_logged(tmp_path) >= 2)
    run.processes[host].send_signal(number)
    run.finish(128 + number)
    (stopped,) = checkpoints(tmp_path)
    assert stopped == steps_logged(tmp_path)

    flags = [f"--config.train.steps={stopped + 3}", "--config.data.threads=1"]
    assert f"Resuming from step {stopped}." in Run(method, tmp_path, *flags).finish()[0]
    assert [line["step"] for line in lines(tmp_path / "metrics.jsonl")] == [*range(1, stopped + 4)]
    assert losses(tmp_path)[:5] == pytest.approx(losses(alone), rel=1e-4)
