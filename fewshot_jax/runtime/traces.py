"""Keeps what tracing gives from one process to the next. JAX's own cache is keyed by the trace.

Like a `.pyc`, an entry stands until a source file changes: here, any that its process had imported.
That says nothing of code which is changed in memory, so only a command's own process keeps traces.
Entries are pickles, and are trusted like the machine code that JAX keeps beside them.
"""

import contextlib
import contextvars
import os
import pickle
import platform
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import TypeVar

import jax

from fewshot_jax.runtime import files, terminal

T = TypeVar("T")

_VARIABLES = ("XLA_", "FLAX_")  # JAX's own are in its config.
# A file that changed after this may have been imported as it was before.
_SETTLED = terminal.STARTED - 2
_context: contextvars.ContextVar[str | None] = contextvars.ContextVar("context", default=None)


@contextlib.contextmanager
def kept(*more: object) -> Iterator[None]:
    """Turns `remembered` on. `more` is whatever else a trace may depend on."""
    points = metadata.entry_points()
    groups = [group for group in sorted(points.groups) if group.startswith("fewshot_jax.")]
    context = (
        (_processor(), os.cpu_count(), sys.version, sys.path, jax.devices()),
        [sorted(points.select(group=group)) for group in groups],
        sorted(item for item in os.environ.items() if item[0].startswith(_VARIABLES)),
        sorted(jax.config.values.items()),
    )
    token = _context.set(repr((context, more)))
    try:
        yield
    finally:
        _context.reset(token)


def are_kept() -> bool:
    return _context.get() is not None


def remembered(key: object, trace: Callable[[], T]) -> T:
    """Returns `trace()`, which only the code and the `repr` of `key` may decide."""
    if not are_kept():
        return trace()
    path = files.cache_directory() / "traces" / files.digest([_context.get(), repr(key)])
    with contextlib.suppress(Exception):  # Absent or damaged. Unpickling may raise anything.
        stamps, value = pickle.loads(zlib.decompress(path.read_bytes()))  # It has a checksum.
        # Another copy of a package may have come in front of one that is still there.
        now = _sources()
        if stamps == _stamps({name: now.get(name, path) for name, (path, *_) in stamps.items()}):
            return pickle.loads(value)
    result = trace()
    with contextlib.suppress(Exception):  # A full disk, or a result that does not pickle.
        stamps = _stamps(_sources())
        if all(changed < _SETTLED for *_, changed in stamps.values()):
            files.write(path, zlib.compress(pickle.dumps((stamps, pickle.dumps(result))), 1))
    return result


def _processor() -> str:
    """Machines may share a cache, and a program may use any instruction that its own one has."""
    with contextlib.suppress(OSError):
        if found := re.search(r"^(flags|Features)\b.*", Path("/proc/cpuinfo").read_text(), re.M):
            return found[0]
    return platform.node()


def _sources() -> dict[str, str]:
    """Returns each imported module's file, by the module's name."""
    modules = {name: getattr(module, "__dict__", {}) for name, module in sys.modules.copy().items()}
    return {name: module["__file__"] for name, module in modules.items() if module.get("__file__")}


def _stamps(paths: Mapping[str, str]) -> dict[str, tuple[str, int, float, float]]:
    stats = {name: Path(path).stat() for name, path in paths.items() if Path(path).exists()}
    return {name: (paths[name], s.st_size, s.st_mtime, s.st_ctime) for name, s in stats.items()}
