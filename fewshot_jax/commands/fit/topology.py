"""TPU devices to compile for, on a machine that has none."""

import os
import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
from jax.experimental import topologies

from fewshot_jax.errors import InputError, require

# libtpu reads these as it loads. They describe this machine, not the topology compiled for.
_ENVIRONMENT = {
    "TPU_SKIP_MDS_QUERY": "1",  # Or it asks the cloud's metadata server for the next two.
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_LOG_DIR": "disabled",
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",  # No chip is held, so checks may run side by side.
}
_HINT = "Give a generation and a grid of chips, such as v5e:2x2, v6e:4x4 or v4:2x2x2."


def describe(name: str) -> Sequence[Any]:
    """Returns the devices of a topology such as v5e:4x4. This process can then run on CPUs only."""
    require(re.fullmatch(r"\w+:\d+(x\d+){1,2}", name), f"There is no topology {name!r}. {_HINT}")
    require(
        find_spec("libtpu") or Path(os.environ.get("TPU_LIBRARY_PATH", "")).is_file(),
        'The TPU compiler, libtpu, is not installed. On Linux: pip install "jax[tpu]".',
    )
    os.environ.update(_ENVIRONMENT)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # Only a real TPU can read it back.
    try:
        return topologies.get_topology_desc(name, "tpu", **_options(*name.split(":"))).devices
    except jax.errors.JaxRuntimeError as error:
        raise InputError(f"libtpu cannot describe {name}. {_HINT}\n  {error}") from None


def capacity(chip: Any) -> int:
    """In bytes."""
    return chip.device_memory_bytes_limit


def _options(generation: str, grid: str) -> dict[str, Any]:
    """Returns where Cloud TPU differs from libtpu's defaults."""
    if generation == "v4":  # A chip's two cores are one device.
        return {"chip_config_name": "megacore"}
    return {"chips_per_host_bounds": (1, 1, 1)} if grid == "1x1" else {}
