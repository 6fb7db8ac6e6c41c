"""Keeps the hosts of one run in step. On a single host, all of this is a plain call.

Every host makes the same calls of `gather` in the same order, and one comes before any work that
needs all the devices. A host that fails sends its fault in place of its next value, so the others
stop with it and are not left waiting in a collective.
"""

import contextlib
import itertools
import json
import logging
import os
import signal
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
from jax._src.distributed import global_state  # Its client waits on the host, without a limit.

from fewshot_jax import stopping
from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.stopping import Stopped

T = TypeVar("T")

_ADDRESS, _COUNT, _INDEX = "FEWSHOT_COORDINATOR", "FEWSHOT_HOSTS", "FEWSHOT_HOST"
_START_SECONDS = 1800  # The hosts of a new slice finish installing at different times.
_FAULT_SECONDS = 600  # For the others to hear of a fault. They may be stuck in a collective.
_FOREVER = 365 * 24 * 3600
_rounds = itertools.count()
_ended = False  # Whether every host has heard of a fault, and so will gather no more.


def count() -> int:
    return global_state.num_processes


def is_first() -> bool:
    """The first host logs and writes."""
    return jax.process_index() == 0


def share(total: int) -> slice:
    """Returns this host's part of an axis that is divided over all the devices."""
    size = total // count()
    return slice(jax.process_index() * size, (jax.process_index() + 1) * size)


@contextlib.contextmanager
def joined() -> Iterator[None]:
    """Starts JAX's distributed runtime. Within it, the hosts all succeed or all fail."""
    cluster = _cluster()
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    try:
        jax.distributed.initialize(**cluster, initialization_timeout=_START_SECONDS)
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster ({error}) Outside Cloud TPU and Slurm, set "
            f"{_ADDRESS}, {_COUNT} and {_INDEX}."
        ) from None
    try:
        with stopping.at_once():
            if not is_first():
                logging.getLogger("fewshot_jax").setLevel(logging.ERROR)
            yield
    except KeyboardInterrupt as stop:
        if not _ended:  # The first host may still be saving.
            _exchange({"signal": getattr(stop, "number", signal.SIGINT)}, _FOREVER)
        raise
    except Exception as error:
        if not _ended:
            with contextlib.suppress(InputError, Stopped, ConnectionError):  # Its own says more.
                _exchange({"error": str(error) or repr(error)}, _FAULT_SECONDS)
        raise
    gather(None)


def gather(value: T) -> list[T]:
    """Waits for all hosts, however long they take, and returns each one's value, as from JSON."""
    if count() == 1:
        return [value]
    messages: list[Any] = _exchange({} if value is None else {"value": value}, _FOREVER)
    return [message.get("value") for message in messages]


def on_first(function: Callable[[], T]) -> T:
    """Runs `function` on the first host while the others wait, and gives them all its result."""
    gather(None)  # Another host's fault should not have to wait for this work.
    return gather(function() if is_first() else None)[0]  # type: ignore[return-value]


def check_for_stop() -> None:
    """Raises `Stopped` on every host if any has been sent SIGTERM or Ctrl-C."""
    if numbers := [number for number in gather(stopping.pending()) if number]:
        raise Stopped(numbers[0])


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


def _exchange(message: dict[str, Any], seconds: int) -> list[dict[str, Any]]:
    global _ended
    client: Any = global_state.client
    with stopping.deferred():
        folder = f"fewshot/{next(_rounds)}/"
        try:
            if message:  # Most rounds have nothing to say, and leave nothing on the coordinator.
                client.key_value_set(f"{folder}{jax.process_index()}", json.dumps(message))
            client.wait_at_barrier("fewshot", 1000 * seconds)
            sent = dict(client.key_value_dir_get(folder))
        except jax.errors.JaxRuntimeError as error:
            _ended = True
            raise ConnectionError(f"Lost contact with another host ({error}).") from None
        messages = [json.loads(sent.get(f"{folder}{host}", "{}")) for host in range(count())]
        _ended = any(m.keys() - {"value"} for m in messages)
        for host, m in enumerate(messages):
            require("error" not in m, f"Host {host} failed. {m.get('error')}")
        if numbers := [m["signal"] for m in messages if "signal" in m]:
            raise Stopped(numbers[0])
    return messages


def _cluster() -> dict[str, Any]:
    """Without our variables, JAX asks Cloud TPU, Slurm or Kubernetes where the hosts are."""
    address, hosts, host = given = [os.environ.get(v, "") for v in (_ADDRESS, _COUNT, _INDEX)]
    if not any(given):
        return {}
    require(
        address.rpartition(":")[2].isdecimal()
        and ":" in address
        and hosts.isdecimal()
        and host.isdecimal()
        and int(host) < int(hosts),
        f"{_ADDRESS} is {address!r}, {_COUNT} {hosts!r} and {_INDEX} {host!r}. Set them to the "
        "first host's NAME:PORT, the number of hosts, and this host's number from 0; or set none.",
    )
    # A cluster's names may resolve to loopback on their own machine, so only that is kept private.
    private = address.startswith(("127.", "localhost:"))
    return {
        "coordinator_address": address,
        "num_processes": int(hosts),
        "process_id": int(host),
        "cluster_detection_method": "deactivate",
        "coordinator_bind_address": address if private else None,
    }
