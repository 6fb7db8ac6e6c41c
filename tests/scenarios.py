"""What each host does in the tests of `test_hosts.py` that need no real model."""

import signal
import sys
import time
from pathlib import Path

from jax._src.distributed import global_state

from fewshot_jax.runtime import hosts
from fewshot_jax.runtime.terminal import plain_errors
from fewshot_jax.training.logbook import Logbook
from fewshot_jax.training.monitor import Monitor
from tests.counter import Values, saved, train

ENDLESS = [1] * 100_000


class Watched:
    """The coordinator's client, with a count of the waits there and of what is left there."""

    def __init__(self, client):
        self.client, self.waits, self.names = client, 0, set()

    def __getattr__(self, name):
        return getattr(self.client, name)

    def wait_at_barrier(self, name, *arguments, **options):
        self.waits += 1
        self.names.add(name)
        return self.client.wait_at_barrier(name, *arguments, **options)

    def key_value_set(self, key, *arguments, **options):
        self.names.add(key.partition("/")[0])
        return self.client.key_value_set(key, *arguments, **options)

    def size(self):
        return sum(len(self.client.key_value_dir_get(n)) + ("fewshot" in n) for n in self.names)


def long_run(workdir):
    watched = global_state.client = Watched(global_state.client)
    own = bytes([global_state.process_id]) * 10_000 * global_state.process_id
    assert hosts.gather(own) == [b"", b"\1" * 10_000]

    waits = []
    for steps in (2, 40):
        before = watched.waits
        assert train(workdir / str(steps), [1] * steps, log_every=1) == (steps, steps)
        waits.append(watched.waits - before)
    assert waits[0] == waits[1] > 0

    size = watched.size()
    assert train(workdir / "2", [0, 0, 3, 4, 5], checkpoint_every=1) == (14, 5)
    assert watched.size() == size
    hosts.gather(None)
    assert saved(workdir / "2") == [4, 5]

    if not hosts.is_first():
        _at_step_5(Monitor, "add", lambda: signal.raise_signal(signal.SIGTERM))
    train(workdir / "endless", ENDLESS, checkpoint_every=len(ENDLESS))


def unreadable(workdir):
    if not hosts.is_first():
        _at_step_5(Values, "__getitem__", _fail, index=2 * 4)
    train(workdir, ENDLESS, checkpoint_every=3)


def unwritable_log(workdir):
    _at_step_5(Logbook, "append", _fail)
    train(workdir, ENDLESS, log_every=1, checkpoint_every=len(ENDLESS))


def preparing(workdir):
    hosts.on_first(lambda: (signal.raise_signal(signal.SIGTERM), time.sleep(3600)))


def _fail():
    raise OSError("the disk is gone")


def _at_step_5(owner, name, event, index=5):
    method = getattr(owner, name)

    def patched(self, step, *rest):
        if step >= index:
            event()
        return method(self, step, *rest)

    setattr(owner, name, patched)


if __name__ == "__main__":
    with plain_errors(), hosts.joined():
        globals()[sys.argv[1]](Path(sys.argv[2].removeprefix("--workdir=")))
