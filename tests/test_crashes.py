"""Real runs that are killed, damaged or short of disk, and end as if they had not been."""

import random
import shutil
import signal
import time

import pytest

from tests.processes import Run, checkpoints, lines, steps_logged, with_own

STEPS = 60
FLAGS = (
    f"--config.train.steps={STEPS}",
    "--config.train.checkpoint_every=3",
    "--config.train.eval_every=20",
)


@pytest.fixture(scope="module", params=["vat", "taft"])
def method(request):
    return request.param


@pytest.fixture(scope="module")
def unbroken(method, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    Run(method, workdir, *FLAGS).finish()
    return workdir


def assert_same(workdir, unbroken):
    def log(folder):
        untimed = {"episodes_per_second": 0, "input_wait": 0}
        return [x | untimed for x in lines(folder / "metrics.jsonl")]

    weights = "model/weights.safetensors"
    assert (workdir / weights).read_bytes() == (unbroken / weights).read_bytes()
    assert log(workdir) == log(unbroken)


def half_saved(workdir):
    return [path for path in workdir.glob("checkpoints/*") if not path.name.isdecimal()]


@pytest.mark.verify
def test_kills_at_random_moments_change_no_bit(method, unbroken, tmp_path):
    rng, torn = random.Random(0), 0
    for attempt, step in enumerate(sorted(rng.sample(range(1, STEPS - 12), 6))):
        run = Run(method, tmp_path, *FLAGS)
        target = max(step, steps_logged(tmp_path) + 1)
        run.wait_until(lambda target=target: steps_logged(tmp_path) >= target)
        if attempt % 2:
            time.sleep(rng.uniform(0, 0.2))
        else:
            run.wait_until(lambda: half_saved(tmp_path))
        run.processes[0].kill()
        run.finish(-signal.SIGKILL)
        torn += bool(half_saved(tmp_path))
    assert torn, "No kill came during a save."
    Run(method, tmp_path, *FLAGS).finish()
    assert_same(tmp_path, unbroken)
    assert not half_saved(tmp_path)


@pytest.mark.verify
def test_sigterm_to_a_single_process_loses_no_step(method, unbroken, tmp_path):
    run = Run(method, tmp_path, *FLAGS)
    run.wait_until(lambda: steps_logged(tmp_path) >= 4)
    run.processes[0].terminate()
    run.finish(143)
    assert checkpoints(tmp_path)[-1] == steps_logged(tmp_path) < STEPS
    Run(method, tmp_path, *FLAGS).finish()
    assert_same(tmp_path, unbroken)


@pytest.mark.verify
def test_a_damaged_newest_checkpoint_falls_back_with_a_warning(method, unbroken, tmp_path):
    workdir = shutil.copytree(unbroken, tmp_path / "run")
    values = (path for path in (workdir / f"checkpoints/{STEPS}").rglob("d/*"))
    largest = max(values, key=lambda path: path.stat().st_size)
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    (output,) = Run(method, workdir, *FLAGS).finish()
    assert f"The checkpoint of step {STEPS} is damaged" in output
    assert f"Resuming from step {STEPS - 3}." in output
    assert_same(workdir, unbroken)


# Runs the command on a disk of its own, with room for one and a half more checkpoints.
SMALL_DISK = """
kept=$0 disk=$0.disk; mkdir "$disk"
room=$(( $(du -sk "$kept" | cut -f1) + $(du -sk "$kept/checkpoints/3" | cut -f1) * 3 / 2 ))
mount -t tmpfs -o size=${room}k tmpfs "$disk" && cp -r "$kept/." "$disk" || exit 9
"$@"; status=$?
rm -r "$kept"; cp -r "$disk" "$kept"; exit $status
"""


@pytest.mark.verify
def test_a_full_disk_is_named_and_keeps_the_last_good_checkpoint(method, unbroken, tmp_path):
    private = with_own("mount")
    workdir = tmp_path / "run"
    Run(method, workdir, *FLAGS, "--config.train.steps=3", "--config.train.eval_every=0").finish()
    prefix = [*private, "sh", "-c", SMALL_DISK, workdir]
    (output,) = Run(method, f"{workdir}.disk", *FLAGS, prefix=prefix).finish(1)
    assert "No space left" in output
    assert checkpoints(workdir) == [3, 6]
    assert "Resuming from step 6." in Run(method, workdir, *FLAGS).finish()[0]
    assert_same(workdir, unbroken)
