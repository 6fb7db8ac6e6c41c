"""Names a set of files by their bytes, so that the name is the same wherever they lie."""

import contextlib
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import content_digest

_THREADS, _CHUNK = 16, 64  # A network disk answers many requests at once.
# A file this fresh could change again within one tick of its disk's clock.
_SETTLING_NS = 3 * 10**9


class _State(NamedTuple):
    """A program can set a file's `modified` time back, but that moves its `changed` time."""

    size: int = 0
    modified: int = 0
    changed: int = 0
    inode: int = 0


def fingerprint(paths: Iterable[Path]) -> str:
    """Reads the files once, and again only when one of them has been touched."""
    paths, now = [*paths], time.time_ns()
    states = [*map(_state, paths)]
    key = files.digest([[str(path.absolute()) for path in paths], states])
    note = files.cache_directory() / "fingerprints" / key
    with contextlib.suppress(OSError):
        if found := note.read_text():  # A power cut can leave it empty.
            return found
    with ThreadPoolExecutor(_THREADS) as pool:
        chunks = (paths[i : i + _CHUNK] for i in range(0, len(paths), _CHUNK))
        # Preparation names a file that cannot be read, so here it only counts as absent.
        read = pool.map(lambda chunk: [*map(content_digest, chunk)], chunks)
        digests = [digest for chunk in read for digest in chunk]
    found = files.digest(digests)
    # A file that is there and could not be read may be readable next time.
    whole = all(digest or state == _State() for digest, state in zip(digests, states, strict=True))
    if whole and all(state.changed < now - _SETTLING_NS for state in states):
        with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
            files.write(note, found)
    return found


def _state(path: Path) -> _State:
    try:
        stat = path.stat()
    except OSError:
        return _State()
    return _State(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
