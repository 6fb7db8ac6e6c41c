"""Real training on two hosts, interrupted and resumed by each launcher."""

import json
import re
import sys

import pytest

from tests import tiny
from tests.launch.sites import TWO_TASKS, end

STEPS = 50  # Enough that the run is still going when its signal comes.
pytestmark = pytest.mark.verify


def training(site, method, config, flags):
    site.copy("fewshot_jax", f"{method}_jax")
    site.run("git", "add", ".")
    return [
        *("-m", f"{method}_jax.main", f"--config={config}", *flags),
        f"--workdir={workdir(site)}",
        f"--config.train.steps={STEPS}",
        f"--config.train.checkpoint_every={STEPS}",  # Only the signal can cause an earlier save.
    ]


def workdir(site):
    return site.mounting()[0] / "it's a $run"


def steps(site):
    return [line["step"] for line in site.lines(f"mnt/{workdir(site).name}/metrics")]


def check_resumed(site, process):
    status, output = end(process)
    assert status == 0, output
    assert steps(site) == list(range(1, STEPS + 1))
    assert json.loads((workdir(site) / "report.json").read_text())["miou"] >= 0
    resumed = re.search(r"Resuming.*? step (\d+)", output)
    assert resumed, output
    assert 2 <= int(resumed[1]) < STEPS


def test_vat_resumes_on_a_new_slice_after_a_preemption(site):
    options = ["pod", "--zone=z", "--type=v5litepod-8", "--spot", "--poll=0.1"]
    options.append(site.mounting()[1])
    command = ["python", *training(site, "vat", "demo", tiny.VAT)]
    launcher = site.launcher("tpu", "run", *options, "--", *command)
    site.until(lambda: len(steps(site)) >= 2)
    site.preempt({"state": "SUSPENDED", "stateInitiator": "SERVICE"})
    check_resumed(site, launcher)
    assert [call[3] for call in site.lines("gcloud")].count("create") == 2


def test_taft_resumes_in_a_requeued_job(site):
    command = [sys.executable, *training(site, "taft", "taft_demo", tiny.TAFT)]
    job = site.start("sbatch", *TWO_TASKS, "launch/slurm.sh", *command)
    site.until(lambda: len(steps(site)) >= 2)
    site.warn()
    check_resumed(site, job)
