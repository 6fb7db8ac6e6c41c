"""The loop on a one-parameter method, whose every step can be worked out."""

import shutil
import signal
import threading

import jax
import jax.numpy as jnp
import pytest
from orbax.checkpoint import v1 as ocp

from fewshot_jax.errors import InputError
from fewshot_jax.protocols import Variables
from fewshot_jax.runtime import hosts
from fewshot_jax.runtime.stopping import Stopped
from fewshot_jax.runtime.terminal import plain_errors
from fewshot_jax.training.monitor import Monitor
from tests import untouched
from tests.counter import Counter, logged, saved, train


def test_logs_are_means_and_are_fetched_only_at_log_steps(tmp_path, monkeypatch):
    fetches, device_get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda x: fetches.append(list(x)) or device_get(x))
    assert train(tmp_path, [1, 2, 3, 4, 5, 6, 7], log_every=3) == (28, 7)
    assert logged(tmp_path, "value") == {3: 2, 6: 5, 7: 7}
    assert fetches == [[1, 2, 3], [4, 5, 6], [7]]
    assert b"episodes_per_second" in next(tmp_path.glob("events.out.tfevents.*")).read_bytes()


def test_a_loss_that_is_not_finite_stops_the_run_and_leaves_the_last_good_checkpoint(tmp_path):
    with pytest.raises(InputError, match="step 5, where loss is nan"):
        train(tmp_path, [1, 1, 1, 1, 255, 1, 1, 1], checkpoint_every=2, log_every=100)
    assert saved(tmp_path) == [2, 4]
    assert train(tmp_path, [0, 0, 0, 0, 10]) == (14, 5)


def test_a_resume_drops_lines_that_it_logs_again_and_a_torn_one(tmp_path):
    with pytest.raises(InputError):
        train(tmp_path, [1, 2, 3, 255], checkpoint_every=2, log_every=1)
    with (tmp_path / "metrics.jsonl").open("a") as lines:
        lines.write('{"step": 4, "lo')
    train(tmp_path, [1, 2, 30, 40], log_every=1)
    assert logged(tmp_path, "value") == {1: 1, 2: 2, 3: 30, 4: 40}
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 4


def test_the_best_checkpoint_is_kept_and_can_be_chosen_later(tmp_path):
    def validate(variables):
        return {"score": -abs(float(variables.params["w"]) - 4)}

    assert train(tmp_path, [1] * 9, validate, eval_every=2) == (9, 9)
    assert logged(tmp_path, "val/score") == {2: -2, 4: 0, 6: -2, 8: -4, 9: -5}
    assert saved(tmp_path) == [4, 8, 9]
    assert train(tmp_path, [1] * 9, validate, "best", eval_every=2) == (4, 4)
    assert train(tmp_path, [1] * 11, validate, "best", eval_every=2) == (4, 4)


@pytest.mark.parametrize("changed", [{"eval": {"shots": 5}}, {"data": "other pictures"}], ids=str)
def test_another_validation_ranks_afresh_and_deletes_no_best_checkpoint(tmp_path, changed):
    def near(weight, offset):
        return lambda variables: {"score": offset - abs(float(variables.params["w"]) - weight)}

    train(tmp_path, [1] * 2, near(1, 0), eval_every=1)
    # Its scores are all higher, and yet it too finds step 1 the best.
    assert train(tmp_path, [1] * 3, near(1, 50), "best", eval_every=1, **changed) == (1, 1)
    assert train(tmp_path, [1] * 4, near(4, 9), "best", eval_every=1, eval={"seed": 1}) == (4, 4)
    assert saved(tmp_path) == [1, 3, 4]
    assert train(tmp_path, [1] * 4, near(1, 0), "best", eval_every=1) == (1, 1)


def test_statistics_that_are_not_finite_are_not_saved(tmp_path, monkeypatch):
    def init(self, key, backbone):
        return Variables({"w": jnp.zeros(())}, {"variance": jnp.float32(jnp.inf)})

    monkeypatch.setattr(Counter, "init", init)
    with pytest.raises(InputError, match="step 1, where the model's statistics"):
        train(tmp_path, [1])
    assert not saved(tmp_path)


DAMAGES = {
    "emptied": lambda path: path.write_bytes(b""),
    "halved": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(damage, id=name, marks=pytest.mark.verify if i else pytest.mark.slow)
        for i, (name, damage) in enumerate(DAMAGES.items())
    ],
)
def test_damage_to_any_file_of_the_newest_checkpoint_loses_no_more_than_it(
    tmp_path, damage, caplog
):
    def validate(variables):
        return {"score": 1.0}

    whole, fallbacks = tmp_path / "whole", 0
    train(whole, [1, 2], validate, eval_every=1)
    for i, path in enumerate(p for p in (whole / "checkpoints/2").rglob("*") if p.is_file()):
        workdir = shutil.copytree(whole, tmp_path / str(i))
        damage(workdir / path.relative_to(whole))
        caplog.clear()
        weight, _ = train(workdir, [0, 20, 30], validate, eval_every=1)
        fell_back = "The checkpoint of step 2 is damaged" in caplog.text
        assert weight == (51 if fell_back else 33), path
        assert len(list(workdir.glob("damaged/2-*"))) == fell_back
        assert list(logged(workdir, "value")) == [1, 2, 3]
        fallbacks += fell_back
    assert fallbacks


def test_changed_values_are_damage_too(tmp_path, monkeypatch, caplog):
    train(tmp_path, [1, 2], checkpoint_every=1)
    load = ocp.training.Checkpointer.load

    def flipped(self, step, target):
        return jax.tree.map(lambda x: x + (step == 2), load(self, step, target))

    monkeypatch.setattr(ocp.training.Checkpointer, "load", flipped)
    assert train(tmp_path, [0, 20, 30]) == (51, 3)
    assert "its values have changed" in caplog.text


def test_without_any_whole_checkpoint_nothing_is_moved_or_trained_over(tmp_path):
    train(tmp_path, [1, 2], checkpoint_every=1)
    for path in (tmp_path / "checkpoints").rglob("d/*"):
        path.write_bytes(b"")
    before = untouched.settings()
    with pytest.raises(SystemExit, match="No checkpoint can be read"), plain_errors():
        train(tmp_path, [1, 2, 3])
    assert saved(tmp_path) == [1, 2]
    assert untouched.settings() == before


@pytest.fixture(params=[signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def number(request):
    return request.param


def test_a_signal_saves_the_step_that_it_came_in(tmp_path, monkeypatch, number):
    add = Monitor.add

    def signalled(self, step, logs):
        if step == 3:
            signal.raise_signal(number)
        add(self, step, logs)

    monkeypatch.setattr(Monitor, "add", signalled)
    with pytest.raises(Stopped) as stop:
        train(tmp_path, [1, 2, 3, 4, 5], checkpoint_every=2)
    assert (stop.value.number, saved(tmp_path)) == (number, [2, 3])
    assert train(tmp_path, [0, 0, 0, 4, 5]) == (15, 5)
    assert logged(tmp_path, "value") == {2: 1.5, 3: 3, 5: 4.5}


def test_a_validation_that_a_signal_stops_is_made_on_resuming(tmp_path, number):
    def stopped(variables):
        signal.raise_signal(number)
        hosts.check_for_stop()

    def validate(variables):
        return {"score": -float(variables.params["w"])}

    with pytest.raises(Stopped):
        train(tmp_path, [1] * 8, stopped, eval_every=2)
    assert saved(tmp_path) == [2]
    (tmp_path / "checkpoints/2/mark").touch()
    assert train(tmp_path, [0, 0, *[1] * 6], validate, "best", eval_every=2) == (2, 2)
    assert (tmp_path / "checkpoints/2/mark").exists()  # It was never deleted to be saved again.
    assert logged(tmp_path, "val/score") == {2: -2, 4: -4, 6: -6, 8: -8}
    assert len((tmp_path / "metrics.jsonl").read_text().splitlines()) == 4


def test_training_goes_on_during_a_save(tmp_path, monkeypatch):
    went_on, add, save = threading.Event(), Monitor.add, ocp.training.Checkpointer.save

    def held(*arguments, **options):
        assert went_on.wait(60)
        save(*arguments, **options)

    monkeypatch.setattr(ocp.training.Checkpointer, "save", held)
    monkeypatch.setattr(Monitor, "add", lambda s, n, x: (add(s, n, x), n == 4 and went_on.set()))
    train(tmp_path, [1, 2, 3, 4], checkpoint_every=2)
    shutil.rmtree(tmp_path / "checkpoints/4")
    assert train(tmp_path, [0, 0, 10]) == (13, 3)  # The save held step 2's weight, not a later one.


def test_the_step_compiles_while_the_first_weights_do_and_only_once(tmp_path, monkeypatch, caplog):
    compile_, both = jax.stages.Lowered.compile, threading.Barrier(2, timeout=60)
    monkeypatch.setattr(jax.stages.Lowered, "compile", lambda *x: (both.wait(), compile_(*x))[1])
    with jax.log_compiles():
        assert train(tmp_path, [1, 2]) == (3, 2)
    assert caplog.text.count("Finished jaxpr to MLIR module conversion jit(train_step)") == 1
    assert caplog.text.count("Finished XLA compilation of jit(train_step)") == 1


def test_a_trace_is_written_on_request(tmp_path):
    train(tmp_path, [1] * 4, profile_steps=2)
    assert len(list(tmp_path.glob("plugins/profile/*/*.xplane.pb"))) == 1
