"""What hosts do when they share no disk, differ, or fail."""

import shutil
import subprocess
import sys

import jax
import pytest

from fewshot_jax import command
from fewshot_jax.errors import InputError
from fewshot_jax.experiment import workdir as workdirs
from fewshot_jax.runtime import devices, hosts
from tests.fewshot_jax.data import folders
from tests.processes import Run, checkpoints, lines, report, steps_logged


@pytest.fixture
def copies(tmp_path):
    """Each host's own copy of a data set, with other paths and times."""
    pictures = {str(i): (i % 2, 5 + i % 2) for i in range(16)}
    train, val = "\n".join([*pictures][:8]), "\n".join([*pictures][8:])
    first = folders.voc(tmp_path / "first", pictures, train=train, val=val)
    second = shutil.copytree(first, tmp_path / "second", copy_function=shutil.copy)
    return {
        host: ["--config.data.name=pascal", f"--config.data.root={root}"]
        for host, root in enumerate((first, second))
    }


def scenario(name, workdir):
    return Run("tests.scenarios", workdir, name, hosts=2)


@pytest.mark.slow
def test_steps_wait_for_no_host_and_a_signal_saves_the_same_step_on_all(tmp_path):
    """It also resumes, and checks that the coordinator does not grow: see the scenario."""
    scenario("long_run", tmp_path).finish(143)
    stopped = checkpoints(tmp_path / "endless")[-1]
    assert stopped == lines(tmp_path / "endless/metrics.jsonl")[-1]["step"] >= 5


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("unreadable", marks=pytest.mark.slow),
        pytest.param("unwritable_log", marks=pytest.mark.verify),
    ],
)
def test_a_fault_between_two_steps_ends_both_hosts_and_saves_nothing_after_it(name, tmp_path):
    assert all("the disk is gone" in output for output in scenario(name, tmp_path).finish(1))
    assert max(checkpoints(tmp_path), default=0) < 5


@pytest.mark.verify
def test_sigterm_ends_a_long_preparation_at_once(tmp_path):
    scenario("preparing", tmp_path).finish(143)


@pytest.mark.verify
def test_hosts_with_unequal_numbers_of_devices_are_refused(tmp_path):
    more = {1: {"JAX_NUM_CPU_DEVICES": "2"}}
    outputs = Run("tests.scenarios", tmp_path, "preparing", hosts=2, env=more).finish(1)
    assert all("from 1 to 2 devices" in output for output in outputs)


def test_one_host_never_imports_the_cluster():
    code = (
        "import sys; from fewshot_jax.runtime import hosts; "
        "hosts.on_first(hosts.check_for_stop); hosts.writing_alone(); "
        "sys.exit('fewshot_jax.runtime.cluster' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.verify
def test_one_host_prepares_for_both(copies, tmp_path):
    prepared = f"--config.data.prepared={tmp_path / 'prepared'}"
    first, second = Run("vat", tmp_path / "run", prepared, hosts=2, devices=2, each=copies).finish()
    assert "Preparing" in first
    assert "Preparing" not in second


@pytest.mark.verify
def test_hosts_need_no_common_disk_even_to_resume(copies, tmp_path):
    for host, flags in copies.items():
        flags += [f"--config.data.prepared={tmp_path / f'prepared{host}'}"]
        flags += [f"--workdir={tmp_path / f'run{host}'}"]
    options = {"hosts": 2, "devices": 2, "each": copies}
    outputs = Run("vat", "unused", "--config.train.steps=2", **options).finish()
    assert all("Preparing" in output for output in outputs)
    assert "Resuming from step 2" in Run("vat", "unused", **options).finish()[0]
    assert not (tmp_path / "run1").exists()

    Run("vat", tmp_path / "whole", *copies[0][:2]).finish()
    resumed, whole = (lines(tmp_path / name / "metrics.jsonl") for name in ("run0", "whole"))
    assert [x["loss"] for x in resumed] == pytest.approx([x["loss"] for x in whole], rel=1e-4)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        pytest.param("--config.seed=1", "seed: 0 on host 0, 1 on host 1", marks=pytest.mark.slow),
        pytest.param("--config.data.prepared=s3://b", "a local path", marks=pytest.mark.verify),
    ],
)
def test_a_fault_on_the_second_host_ends_both_with_its_message(flag, message, tmp_path):
    outputs = Run("vat", tmp_path / "run", hosts=2, each={1: [flag]}).finish(1)
    assert all(message in output for output in outputs)


@pytest.mark.verify
def test_damaged_data_is_read_by_the_first_host_alone(copies, tmp_path):
    for copy in ("first", "second"):
        (tmp_path / copy / "JPEGImages/0.jpg").write_text("")
    first, second = Run("vat", tmp_path / "run", hosts=2, each=copies).finish(1)
    assert "0.jpg does not decode" in first
    assert "0.jpg does not decode" in second
    assert "Preparing" not in second


@pytest.mark.verify
def test_a_failed_save_ends_both_hosts(tmp_path):
    flags = ("--config.train.steps=100000", "--config.train.checkpoint_every=50")
    run = Run("vat", tmp_path, *flags, hosts=2, devices=2)
    run.wait_until(lambda: steps_logged(tmp_path))
    (tmp_path / "checkpoints").rename(tmp_path / "moved")
    (tmp_path / "checkpoints").touch()
    assert all("could not be saved" in output for output in run.finish(1))


@pytest.mark.verify
def test_two_hosts_validate_cache_features_and_choose_the_best_as_one_does(tmp_path):
    flags = (
        *("--config.data.photometric=false", "--config.data.geometric=false"),
        *("--config.train.cache_features", "--config.train.eval_every=2"),
        "--config.eval.checkpoint=best",
    )
    Run("vat", tmp_path / "two", *flags, hosts=2).finish()
    Run("vat", tmp_path / "one", *flags).finish()
    one, two = (lines(tmp_path / name / "metrics.jsonl") for name in ("one", "two"))
    for key in ("loss", "val/fb_iou"):
        assert [x.get(key, 0) for x in two] == pytest.approx([x.get(key, 0) for x in one], rel=1e-4)
    assert report(tmp_path / "two")["step"] == report(tmp_path / "one")["step"]


@pytest.mark.verify
def test_a_workdir_in_use_ends_both_hosts(tmp_path):
    with workdirs.locked(tmp_path):
        outputs = Run("vat", tmp_path, hosts=2).finish(1)
    assert all("Another command is using" in output for output in outputs)


def test_hosts_compile_once_and_before_they_wait_for_each_other(monkeypatch, caplog):
    def compilations():
        return caplog.text.count("Finished XLA compilation of jit(double)")

    def double(x):
        return 2 * x

    seen = []
    monkeypatch.setattr(hosts, "count", lambda: 2)
    monkeypatch.setattr(hosts, "check_for_stop", lambda: None)
    monkeypatch.setattr(hosts, "gather", lambda _: seen.append(compilations()))
    program = devices.in_step(jax.jit(double))
    with jax.log_compiles():
        assert [program(1), program(2)] == [2, 4]
    assert [*seen, compilations()] == [1, 1]


@pytest.fixture
def started(monkeypatch):
    """Stands in for JAX's runtime, which would look for a cluster on the network."""
    calls = []

    def initialize(**options):
        calls.append(options)
        raise ValueError("coordinator_address should be defined.")

    monkeypatch.setattr("jax.distributed.initialize", initialize)
    return calls


def name_hosts(monkeypatch, *values):
    for name, value in zip(("COORDINATOR", "HOSTS", "HOST"), values, strict=True):
        monkeypatch.setenv(f"FEWSHOT_{name}", value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (("", "", ""), "found no cluster"),
        (("127.0.0.1:1", "", ""), "or set none"),
        (("127.0.0.1", "2", "0"), "or set none"),
        (("1234", "2", "0"), "or set none"),
        (("127.0.0.1:1", "2", "2"), "or set none"),
        (("127.0.0.1:1", "two", "0"), "or set none"),
    ],
)
def test_an_unclear_cluster_is_refused(started, monkeypatch, values, message):
    name_hosts(monkeypatch, *values)
    with pytest.raises(SystemExit, match=message):
        command.main("vat", ["--config=demo", "--distributed"])


@pytest.mark.parametrize(("address", "bound"), [("127.0.0.1:9", "127.0.0.1:9"), ("node:9", None)])
def test_named_hosts_are_not_looked_for(started, monkeypatch, address, bound):
    name_hosts(monkeypatch, address, "3", "2")
    with pytest.raises(InputError), hosts.joined():
        pass
    (options,) = started
    assert options["cluster_detection_method"] == "deactivate"
    assert (options["num_processes"], options["process_id"]) == (3, 2)
    assert options["coordinator_bind_address"] == bound


@pytest.mark.parametrize(("visible", "ids"), [("3", [0]), ("0,1", None), ("", None)])
def test_a_task_that_sees_one_gpu_uses_it(started, monkeypatch, visible, ids):
    name_hosts(monkeypatch, "", "", "")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(InputError), hosts.joined():
        pass
    assert started[0].get("local_device_ids") == ids
