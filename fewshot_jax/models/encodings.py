"""Keeps what a model's `encode` gave on disk, for pictures that are predicted round after round."""

import collections
import contextlib
import hashlib
import math
import shutil
import zlib
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fewshot_jax.models.predictor import Predictor, Run
from fewshot_jax.protocols import Tree, Variables
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Location

LIMIT = 8 * 10**9  # In bytes, for all models together.
_SPARE = 2 * 10**9  # Of the disk, which the user's own work needs more.


class Shelf:
    """Holds at most `limit` bytes. Only what this shelf has not used makes room, the oldest first.

    A round goes through all the pictures, so dropping the least recent would drop each one just
    before it is needed.
    """

    def __init__(self, folder: Path, limit: int = LIMIT) -> None:
        self._folder, self._limit, self._used = folder, limit, set[str]()

    def get(self, key: str) -> memoryview | None:
        with contextlib.suppress(OSError):
            stored = memoryview((self._folder / key).read_bytes())
            if stored[-4:] == _checksum(stored[:-4]):
                self._used.add(key)
                (self._folder / key).touch()
                return stored[:-4]
        return None

    def put(self, key: str, data: bytes) -> None:
        with contextlib.suppress(OSError):  # The picture is then encoded again.
            self._folder.mkdir(parents=True, exist_ok=True)
            stats = {path: path.stat() for path in self._folder.iterdir()}
            old = (path for path in stats if path.name not in self._used)
            spare = collections.deque(sorted(old, key=lambda path: stats[path].st_mtime))
            room = min(
                self._limit - sum(stat.st_size for stat in stats.values()),
                shutil.disk_usage(self._folder).free - _SPARE,
            )
            data += _checksum(data)
            while room < len(data) and spare:
                room += stats[spare[0]].st_size
                spare.popleft().unlink()
            if room >= len(data):
                files.write(self._folder / key, data)
                self._used.add(key)


def identity(folder: Location) -> str:
    """Tells apart the models, and the releases, whose features may differ."""
    parts = [(folder / name).read_bytes() for name in ("config.json", "weights.safetensors")]
    digests = [hashlib.sha256(part).hexdigest() for part in parts]
    return files.digest([digests, metadata.version("fewshot-jax")])


def remembering(model: Predictor, name: str, shelf: Shelf) -> Predictor:
    """Returns a copy of `model` that encodes the same pixels only once. `name` is its identity."""
    shapes: dict[tuple[int, ...], Tree] = {}

    def around(run: Run) -> Run:
        def remembered(step: Any, variables: Variables, *inputs: Tree) -> Tree:
            if step.__name__ != "encode":
                return run(step, variables, *inputs)
            (pictures,) = inputs
            key = files.digest(
                [name, pictures.shape, hashlib.sha256(pictures.tobytes()).hexdigest()]
            )
            if (stored := shelf.get(key)) is None:
                features = run(step, variables, pictures)
                shelf.put(key, b"".join(np.asarray(x).tobytes() for x in jax.tree.leaves(features)))
                return features
            if pictures.shape not in shapes:
                shapes[pictures.shape] = model.encoded_shapes(pictures)
            return jax.device_put(_unpacked(stored, shapes[pictures.shape]))

        return remembered

    return model.wrapped(around)


def _unpacked(data: memoryview, shapes: Tree) -> Tree:
    leaves, tree = jax.tree.flatten(shapes)
    arrays, start = [], 0
    for leaf in leaves:
        flat = np.frombuffer(data, leaf.dtype, math.prod(leaf.shape), start)
        arrays.append(flat.reshape(leaf.shape))
        start += arrays[-1].nbytes
    return jax.tree.unflatten(tree, arrays)


def _checksum(data: bytes | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4)
