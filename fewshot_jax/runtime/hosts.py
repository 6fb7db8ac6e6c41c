"""What the hosts of one run do together. On a single host, all of this is a plain call.

Every host makes the same calls of `gather` in the same order. One that fails sends its fault in
place of its next value, so the others stop with it. `cluster` holds the means.
"""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, TypeVar

import jax

from fewshot_jax.errors import listing, require
from fewshot_jax.runtime import stopping

T = TypeVar("T")


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_first() -> bool:
    """The first host logs and writes."""
    return count() == 1 or _cluster().number() == 0


def share(total: int) -> slice:
    """Returns this host's part of an axis that is divided over all the devices.

    It follows the devices' order, in which the first host may come anywhere.
    """
    size = total // count()
    return slice(jax.process_index() * size, (jax.process_index() + 1) * size)


def joined() -> contextlib.AbstractContextManager[None]:
    """Starts JAX's distributed runtime. Within it, the hosts all succeed or all fail."""
    return _cluster().joined()


def gather(value: T) -> list[T]:
    """Waits for all hosts, however long they take, for their values. Tuples come as lists."""
    return [value] if count() == 1 else _cluster().gather(value)


def on_first(function: Callable[[], T]) -> T:
    """Runs `function` on the first host while the others wait, and gives them all its result."""
    gather(None)  # Another host's fault should not have to wait for this work.
    return gather(function() if is_first() else None)[0]  # type: ignore[return-value]


def check_for_stop() -> None:
    """Raises `Stopped` in the same call on every host, once any has had SIGTERM or Ctrl-C.

    It waits for no other host until then, so it can come before every step.
    """
    if count() > 1:
        _cluster().check_for_stop()
    elif number := stopping.pending():
        raise stopping.Stopped(number)


@contextlib.contextmanager
def between_steps() -> Iterator[None]:
    """Holds a fault back until all hosts can stop: the others may be in the next step already."""
    try:
        yield
    except Exception as error:
        if count() == 1:
            raise
        _cluster().hold(error)


def writing_alone() -> contextlib.AbstractContextManager[None]:
    """Lets the first host use Orbax without the others."""
    return _cluster().orbax_alone() if count() > 1 else contextlib.nullcontext()


def require_same(values: Callable[[], dict[str, Any]]) -> None:
    """Hosts that differ would hang, or train on a mixture without a word."""
    if count() > 1:
        first, *others = gather(values())
        faults = [
            f"{key}: {first.get(key)!r} on host 0, {other.get(key)!r} on host {host}"
            for host, other in enumerate(others, 1)
            for key in first | other
            if first.get(key) != other.get(key)
        ]
        remedy = "Give every host the same command, data and weights."
        require(not faults, f"The hosts differ:{listing(faults)}\n{remedy}")


def _cluster() -> ModuleType:
    from fewshot_jax.runtime import cluster

    return cluster
