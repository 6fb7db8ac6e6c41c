import os
import signal
from importlib import metadata
from pathlib import Path

import pytest

# Set before JAX is imported, and inherited by subprocesses. JAX_PLATFORMS=cuda tests on a GPU.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Tiny models spend their time compiling, so all processes and all later runs share the programs.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".compiled"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
_UNOPTIMISED = "JAX_DISABLE_MOST_OPTIMIZATIONS"
os.environ[_UNOPTIMISED] = "1"
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job ignores it.

from tests import shapes  # noqa: E402  (It imports JAX.)

shapes.install()


def pytest_configure(config):
    """XLA's older code generator is three times as quick. It is chosen once for a process."""
    tier = config.option.markexpr
    if (tier == "slow" or "not golden" in tier) and metadata.version("jaxlib").startswith("0.10."):
        older = "--xla_cpu_use_fusion_emitters=false"  # An unknown flag would abort.
        os.environ["XLA_FLAGS"] = " ".join({*os.environ.get("XLA_FLAGS", "").split(), older})


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Gives the whole test run one fresh cache, apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWSHOT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Real sizes compile as they do for users. Unoptimised, they would run for too long."""
    import jax

    tiny = not any(item.get_closest_marker(name) for name in ("golden", "verify", "optimised"))
    os.environ[_UNOPTIMISED] = str(int(tiny))
    jax.config.update(_UNOPTIMISED.lower(), tiny)


@pytest.fixture(scope="session")
def samples():
    """The folder of real photos, which the project does not ship."""
    if not os.environ.get("FEWSHOT_SAMPLES"):
        pytest.skip("FEWSHOT_SAMPLES does not name a folder of real photos")
    return Path(os.environ["FEWSHOT_SAMPLES"]).absolute()


@pytest.fixture(scope="session")
def sam_download():
    from fewshot_jax.errors import InputError
    from fewshot_jax.sam import weights

    try:
        weights.hub.locate_reference(weights.PUBLISHED)
    except InputError as error:
        pytest.skip(str(error))
