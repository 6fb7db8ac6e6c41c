"""The Slurm script, against stand-ins whose tasks are local processes."""

import signal

import pytest

from tests.launch.sites import AWKWARD, TWO_TASKS, end

pytestmark = pytest.mark.slow


def submit(site, plan, *arguments, options=()):
    return site.start("sbatch", *TWO_TASKS, *options, "launch/slurm.sh", "train", plan, *arguments)


def test_the_warning_saves_and_requeues_with_the_arguments_unchanged(site):
    job = submit(site, "wait,0", *AWKWARD)
    site.await_starts(1)
    site.warn()
    status, output = end(job)
    assert status == 0, output
    assert site.saved()
    assert site.starts() == [[[*AWKWARD, "--distributed"]] * 2] * 2


def test_an_interrupt_saves_and_does_not_requeue(site):
    job = submit(site, "wait,0")
    site.await_starts(1)
    site.signal_tasks(signal.SIGINT)
    assert (end(job)[0], site.saved(), [*map(len, site.starts())]) == (130, True, [1, 1])


@pytest.mark.parametrize(("plan", "status"), [("0", 0), ("0/1", 1), ("1/-9", 1), ("0/-9", 137)])
def test_a_run_that_ends_by_itself_is_not_requeued(site, plan, status):
    assert (end(submit(site, f"{plan},0"))[0], [*map(len, site.starts())]) == (status, [1, 1])


def test_a_save_requeues_up_to_a_limit_however_the_other_tasks_end(site):
    site.environment["FEWSHOT_RESTARTS"] = "2"
    status, output = end(submit(site, "143,143/-9,1/143,0"))
    assert (status, [*map(len, site.starts())]) == (1, [3, 3])
    assert "gave up after 2 restarts" in output
    assert "task 1: Killed" in output


@pytest.mark.parametrize("options", [[], ["--gpus-per-task=1"]])
def test_each_task_sees_the_gpu_that_jax_takes_and_its_neighbours(site, options):
    task = ["bash", "-c", "echo $SLURM_LOCALID of $CUDA_VISIBLE_DEVICES"]
    status, output = end(site.start("sbatch", *options, "launch/slurm.sh", *task))
    assert status == 0
    assert sorted(output.splitlines()) == sorted([f"{i} of 0,1,2,3" for i in range(4)] * 2)


def test_gpus_without_a_task_are_refused(site):
    status, output = end(submit(site, "0", options=["--gpus-per-node=8"]))
    assert (status, site.starts()) == (1, [[], []])
    assert "--ntasks-per-node=8" in output


def test_a_dry_run_prints_a_line_that_the_shell_reads_back(site):
    status, printed = end(site.start("launch/slurm.sh", "--dry-run", "train", *AWKWARD))
    assert (status, site.starts()) == (0, [[], []])
    words = end(site.start("bash", "-c", f"printf '%s\\0' {printed}"))[1].split("\0")[:-1]
    assert words[0] == "srun"
    assert words[words.index("train") + 1 :] == [*AWKWARD, "--distributed"]


@pytest.mark.parametrize(
    ("command", "restarts", "message"),
    [
        ("launch/slurm.sh train 0", "", "batch script"),
        ("sbatch launch/slurm.sh", "", "give a command"),
        ("sbatch launch/slurm.sh --config=pascal", "", "give a command"),
        ("sbatch launch/slurm.sh train 0", "many", "whole number"),
    ],
)
def test_bad_input_is_refused(site, command, restarts, message):
    site.environment["FEWSHOT_RESTARTS"] = restarts
    status, output = end(site.start(*command.split()))
    assert (status, site.starts()) == (1, [[], []])
    assert message in output
