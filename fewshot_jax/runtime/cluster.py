"""Several hosts, on JAX's and Orbax's runtime. A run on one host never imports this.

A host has two ids. Its `number` is the one that `jax.distributed` was given, by a user or by the
scheduler. `jax.process_index()` is its place among the chips, and differs from that on a TPU pod.
"""

import asyncio
import collections
import contextlib
import itertools
import os
import signal
from collections.abc import Iterator
from typing import Any

import jax
import msgpack
import numpy as np
from absl import flags
from jax.experimental import multihost_utils
from orbax.checkpoint import v1 as ocp

from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import stopping
from fewshot_jax.runtime.stopping import Stopped

_ADDRESS, _COUNT, _NUMBER = "FEWSHOT_COORDINATOR", "FEWSHOT_HOSTS", "FEWSHOT_HOST"
_START_SECONDS = 1800  # The hosts of a new slice finish installing at different times.
_FAULT_SECONDS = 600  # For the others to hear of a fault. They may be stuck in a collective.
_FOREVER = 365 * 24 * 3600
_checks = itertools.count()
_held: list[Exception] = []
_ended = False  # Whether every host has heard of a fault, and so will gather no more.


def number() -> int:
    return int(ocp.multihost.process_index())


@contextlib.contextmanager
def joined() -> Iterator[None]:
    options = _options()
    try:
        jax.distributed.initialize(**options, initialization_timeout=_START_SECONDS)
    except ValueError as error:
        raise InputError(
            f"--distributed found no cluster ({error}) Outside Cloud TPU and Slurm, set "
            f"{_ADDRESS}, {_COUNT} and {_NUMBER}."
        ) from None
    if jax.default_backend() == "cpu":  # On jax 0.12.1, a cached program's collectives never end.
        jax.config.update("jax_enable_compilation_cache", False)
    # Every host sees this alike. Nothing can be gathered from hosts of unequal size.
    sizes = sorted(collections.Counter(device.process_index for device in jax.devices()).values())
    require(
        sizes[0] == sizes[-1],
        f"The hosts differ: they have from {sizes[0]} to {sizes[-1]} devices, and this one has "
        f"{jax.local_device_count()}. Give every host the same number.",
    )
    try:
        with stopping.at_once():  # JAX would keep a SIGTERM for the first step, hours away.
            yield
            gather(None)
    except KeyboardInterrupt as stop:
        if not _ended:  # The first host may still be saving.
            _exchange({"signal": getattr(stop, "number", signal.SIGINT)}, _FOREVER)
        raise
    except Exception as error:
        if not _ended:
            with contextlib.suppress(InputError, Stopped, ConnectionError):  # Its own says more.
                _exchange({"error": str(error) or repr(error)}, _FAULT_SECONDS)
        raise


def gather(value: Any) -> list[Any]:
    if _held:
        raise _held[0]
    return [message["value"] for message in _exchange({"value": value}, _FOREVER)]


def hold(error: Exception) -> None:
    """Keeps a fault for the next `gather`, which `check_for_stop` soon brings about."""
    _held.append(error)


def check_for_stop() -> None:
    """Leaves it to JAX's preemption service to agree on a step, whatever the reason to stop."""
    if _held or stopping.pending():
        stopping.pass_on()
    if multihost_utils.reached_preemption_sync_point(next(_checks)):
        raise Stopped(next(filter(None, gather(stopping.pending())), signal.SIGTERM))


@contextlib.contextmanager
def orbax_alone() -> Iterator[None]:
    """Orbax goes by `number` in some places and by `jax.process_index()` in others.

    Its one switch for that is a command-line flag. Without it, a host whose ids differ cannot be
    the only active one under both.
    """
    flag = flags.FLAGS["experimental_orbax_use_distributed_process_id"]
    before = flag.value, flag.present
    flag.value, flag.present = True, 1
    try:
        yield
    finally:
        flag.value, flag.present = before


def _exchange(message: dict[str, Any], seconds: int) -> list[dict[str, Any]]:
    """Returns every host's message, by number, or raises the fault or the signal in one."""
    global _ended
    with stopping.deferred():
        try:
            # A collective gives up on a late host, so they meet first, always at one barrier.
            asyncio.run(
                ocp.multihost.sync_global_processes("meet", operation_id="fewshot", timeout=seconds)
            )
            packed = _all_gather(msgpack.packb([number(), message]))
        except (TimeoutError, jax.errors.JaxRuntimeError) as error:
            _ended = True
            raise ConnectionError(f"Lost contact with another host ({error}).") from None
        sent = dict(msgpack.unpackb(data, strict_map_key=False) for data in packed)
        messages = [sent[host] for host in sorted(sent)]
        _ended = any("value" not in m for m in messages)
        for host, m in enumerate(messages):
            require("error" not in m, f"Host {host} failed. {m.get('error')}")
        if numbers := [m["signal"] for m in messages if "signal" in m]:
            raise Stopped(numbers[0])
    return messages


def _all_gather(data: bytes) -> list[bytes]:
    """Sends bytes through the devices, in few enough sizes that few programs are compiled."""
    sizes = multihost_utils.process_allgather(np.int32(len(data)))
    room = 1024
    while room < sizes.max():
        room *= 8
    rows = multihost_utils.process_allgather(np.frombuffer(data.ljust(room), np.uint8))
    return [row[:size].tobytes() for row, size in zip(rows, sizes, strict=True)]


def _options() -> dict[str, Any]:
    """Without our variables, JAX asks Cloud TPU, Slurm or Kubernetes where the hosts are."""
    address, hosts, host = given = [os.environ.get(v, "") for v in (_ADDRESS, _COUNT, _NUMBER)]
    if not any(given):
        # Slurm's --gpus-per-task shows a task only its own GPU. JAX would look for SLURM_LOCALID.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        bound = visible and "," not in visible and "JAX_LOCAL_DEVICE_IDS" not in os.environ
        return {"local_device_ids": [0]} if bound else {}
    require(
        address.rpartition(":")[2].isdecimal()
        and ":" in address
        and hosts.isdecimal()
        and host.isdecimal()
        and int(host) < int(hosts),
        f"{_ADDRESS} is {address!r}, {_COUNT} {hosts!r} and {_NUMBER} {host!r}. Set them to the "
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
