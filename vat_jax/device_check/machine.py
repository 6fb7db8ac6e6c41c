"""Describes the devices and the software, with no path and no name of a user or a host."""

import os
import platform
import re
from importlib import metadata

import jax

from fewshot_jax.models import limits
from vat_jax.device_check import child

_PACKAGES = r"fewshot.jax|jax|jaxlib|jax.(cuda|rocm|metal).*|libtpu|nvidia.cudnn.*|flax|numpy"


def describe() -> dict[str, str]:
    device = jax.devices()[0]
    versions = {d.name: d.version for d in metadata.distributions() if d.name}
    packages = [f"{n} {v}" for n, v in sorted(versions.items()) if re.fullmatch(_PACKAGES, n)]
    variables = [name for name in os.environ if name.startswith(("JAX_", "XLA_", "NVIDIA_TF32"))]
    return {
        "Platform": device.platform,
        "Devices": f"{jax.device_count()} × {device.device_kind}, "
        f"with {limits.capacity() / limits.GIB:.0f} GiB",
        "Runtime": " ".join(device.client.platform_version.split()),
        "System": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}",
        "Packages": ", ".join(packages),
        "Variables": ", ".join(sorted(variables)) or "none",  # Their values may hold paths.
    }


if __name__ == "__main__":
    child.answer(describe)
