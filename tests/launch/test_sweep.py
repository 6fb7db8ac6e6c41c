"""The sweep over folds, alone and around each of the other launchers."""

import json
import os
import shlex
import signal
import sys

import pytest

from tests.launch.sites import AWKWARD, TWO_TASKS, end

pytestmark = pytest.mark.slow
CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def test_each_fold_runs_in_turn_and_a_dry_run_prints_the_same(site):
    command = ["train", "0,0,0,0", "--workdir", "runs/{fold} {other}", *AWKWARD]
    expected = [
        ["--workdir", f"runs/{fold} {{other}}", *AWKWARD, f"--config.fold={fold}"]
        for fold in range(4)
    ]
    printed = end(site.launcher("sweep", "--dry-run", "--", *command))[1]
    assert shlex.split(printed) == [word for rest in expected for word in [*command[:2], *rest]]
    assert end(site.launcher("sweep", "--", *command))[0] == 0
    assert site.starts()[0] == expected


def test_a_failed_fold_ends_the_sweep(site):
    status, output = end(site.launcher("sweep", "--", "train", "0,7,0,0"))
    assert (status, len(site.starts()[0])) == (7, 2)
    assert "Fold 1 ended with status 7" in output


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_lets_the_fold_save_and_starts_no_other(site, send, number):
    site.environment["FEWSHOT_HOST"] = "1"  # The slower to save.
    sweep = site.launcher("sweep", "--", "train", "wait,0,0,0")
    site.until(lambda: site.starts()[1])
    send(sweep.pid, number)
    assert (end(sweep)[0], len(site.starts()[1])) == (128 + number, 1)
    assert (site.folder / "saved-1").exists()


def test_each_fold_gets_a_slurm_job(site):
    command = ["sbatch", *TWO_TASKS, "launch/slurm.sh", "train", "0,0"]
    assert end(site.launcher("sweep", "--folds", "1", "3", "--", *command))[0] == 0
    assert site.starts() == [[[f"--config.fold={fold}", "--distributed"] for fold in (1, 3)]] * 2


def test_parallel_folds_each_get_a_slice(site):
    tpu = "-m launch.tpu run fold{fold} --zone=z --type=v4-16 --poll=0.01"
    command = [sys.executable, *tpu.split(), "--", "train", "wait,wait", "--workdir=gs://b/{fold}"]
    sweep = site.launcher("sweep", "--parallel", "--folds", "0", "2", "--", *command)
    site.await_starts(2)
    site.mark("finish")
    assert end(sweep)[0] == 0
    assert {path.name for path in (site.folder / "slices").iterdir()} == {"fold0", "fold2"}
    key = site.folder / ".ssh/google_compute_engine"  # Both set out to make it.
    assert site.run("ssh-keygen", "-y", "-f", key) == key.with_suffix(".pub").read_text()
    assert sorted(site.starts()[1]) == [
        [f"--workdir=gs://b/{fold}", f"--config.fold={fold}", "--distributed"] for fold in (0, 2)
    ]


def test_seeds_multiply_the_folds(site):
    options = ["--folds", "1", "2", "--seeds", "5", "6", "--", "train", "0,0,0,0"]
    assert "{seed}" in end(site.launcher("sweep", *options, "--workdir={fold}"))[1]
    assert "{seed}" in end(site.launcher("sweep", *options))[1]
    assert end(site.launcher("sweep", *options, "--workdir={fold}-{seed}"))[0] == 0
    assert site.starts()[0] == [
        [f"--workdir={f}-{s}", f"--config.fold={f}", f"--config.seed={s}"]
        for f in (1, 2)
        for s in (5, 6)
    ]


@pytest.mark.skipif(len(CORES) < 2, reason="it needs two cores, and Linux to share them out")
def test_two_jobs_run_at_once_each_on_its_own_cores_and_gpus(site):
    site.environment["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    code = """if 1:
        import json, os, pathlib, time
        share = [sorted(os.sched_getaffinity(0)), os.environ["CUDA_VISIBLE_DEVICES"]]
        pathlib.Path("share{fold}").write_text(json.dumps(share))
        while len([*pathlib.Path().glob("share?")]) < 2:
            time.sleep(0.02)
    """
    command = ["--folds", "0", "1", "--", sys.executable, "-Sc", code]
    assert end(site.launcher("sweep", "--jobs=2", *command))[0] == 0
    first, second = sorted(json.loads(path.read_text()) for path in site.clone.glob("share?"))
    assert (first[0] + second[0], first[1], second[1]) == (CORES, "4,5", "6,7")
    assert "--jobs is 999, but" in end(site.launcher("sweep", "--jobs=999", *command))[1]


def test_a_missing_program_is_named_without_a_traceback(site):
    status, output = end(site.launcher("sweep", "--", "no-such-tool"))
    assert (status, "no-such-tool" in output, "Traceback" in output) == (1, True, False)
