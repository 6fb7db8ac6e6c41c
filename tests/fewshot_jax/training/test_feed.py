import threading

import jax
import numpy as np
import pytest

from fewshot_jax.config import base_config, resolve
from fewshot_jax.runtime import devices
from fewshot_jax.training import feed, monitor
from fewshot_jax.training.layout import Layout, training_layout
from tests.counter import Counter, Values, logged


def batches(examples, done=0):
    settings = resolve(base_config("counter")).replace({"train.batch_size": jax.device_count()})
    layout = training_layout(Counter(), settings.train, devices.make_mesh())
    return feed.batches(examples, layout, settings, done)


def feeding():
    return any(thread.name.startswith("feed") for thread in threading.enumerate())


def test_batches_are_on_the_devices_before_they_are_taken_and_only_a_few(monkeypatch):
    placed, assemble = threading.Semaphore(0), Layout.assemble
    monkeypatch.setattr(Layout, "assemble", lambda *x: (assemble(*x), placed.release())[0])
    with batches(Values(range(9)), done=3) as take:
        assert all(placed.acquire(timeout=60) for _ in range(feed.AHEAD))
        assert not placed.acquire(timeout=0.05)
        taken = [take(()) for _ in range(7)]
    assert taken[0][1] == 0
    assert isinstance(taken[0][0].pictures, jax.Array)
    assert [b and int(b.pictures.max()) for b, _ in taken] == [3, 4, 5, 6, 7, 8, None]
    assert not feeding()


def test_a_fault_comes_with_its_own_batch_and_ends_the_thread():
    taken = []
    with pytest.raises(ValueError, match="broken"), batches(Values([1, 2, "broken", 4])) as take:
        taken.extend(int(take(())[0].pictures.max()) for _ in range(4))
    assert taken == [1, 2]
    assert not feeding()


def test_a_wait_counts_only_once_the_devices_are_idle(monkeypatch):
    idle, now = threading.Event(), [0]

    class Late(Values):
        def __getitem__(self, index):
            assert idle.wait(60)
            now[0] = 7
            return super().__getitem__(index)

    class Step:
        def block_until_ready(self):
            now[0] = 5

    clock = type("Clock", (), {"monotonic": lambda: (now[0], idle.set())[0]})
    monkeypatch.setattr(feed, "time", clock)
    with batches(Late([1])) as take:
        assert take(Step())[1] == 2


def test_the_log_gives_each_intervals_share_of_waiting(tmp_path, monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr(monitor, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    train = resolve(base_config("counter")).replace({"train.steps": 2}).train
    with monitor.Monitor(tmp_path, 0, train) as watching:
        for step, waits in enumerate([(1, 2), (1,)], 1):
            for seconds in waits:
                watching.add_wait(seconds)
            now[0] += 4
            watching.add(step, {"loss": np.float32(1)})
            watching.write()
    assert logged(tmp_path, "input_wait") == {1: 0.75, 2: 0.25}
    assert "input_wait=25%" in capsys.readouterr().err
