"""A split as two sets of TFDS records: its pictures, once each, and its pairs' keypoints."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import splits
from fewshot_jax.data.fingerprints import fingerprint
from fewshot_jax.data.records import (
    ENCODED,
    Form,
    Source,
    array_digest,
    encode_as,
    picture_digest,
)
from fewshot_jax.errors import require
from fewshot_jax.matching.pairs import Annotation, Pair
from fewshot_jax.matching.views import View
from fewshot_jax.reading.pictures import read_picture

MAX_POINTS = 256  # Every pair is padded to this, so that one program serves all.


def _read(path: Path, as_shown: bool) -> bytes:
    encoded = path.read_bytes()
    return encode_as(read_picture(path), encoded) if as_shown else encoded


def _encode_pair(annotation: Annotation) -> dict[str, Any]:
    count = annotation.points.shape[1]
    require(count <= MAX_POINTS, f"it has {count} keypoints, and the limit is {MAX_POINTS}")
    points, boxes = (x.astype(np.float32) for x in annotation)
    return {"points": points.swapaxes(0, 1), "boxes": boxes}


_PICTURES = Form(
    {"picture": ENCODED},
    lambda encoded: {"picture": encoded},
    lambda saved: {"picture": picture_digest(saved["picture"])},
)
_PAIRS = Form(
    {
        "points": tfds.features.Tensor(shape=(None, 2, 2), dtype=np.float32),
        "boxes": tfds.features.Tensor(shape=(2, 2, 2), dtype=np.float32),
    },
    _encode_pair,
    lambda saved: {key: array_digest(np.ravel(saved[key])) for key in ("points", "boxes")},
    unit="pair",
)


class PairRecords:
    """Random access to pairs, by their place in the list. They are prepared on first use."""

    def __init__(
        self, settings: Settings, root: Path, pairs: Sequence[Pair], as_shown: bool
    ) -> None:
        self.pairs, name = pairs, settings.data.name
        paths = {path: root / path for pair in pairs for path in (pair.source, pair.target)}
        pictures = Source(
            name,
            sorted(paths),
            lambda id_: _read(paths[id_], as_shown),
            fingerprint(paths[id_] for id_ in sorted(paths)),
            lambda id_: [paths[id_]],
            form=_PICTURES,
        )
        # A pair may recur, as when it is also mirrored, and is then stored once.
        unique = {pair.id: pair for pair in pairs}
        stamp = fingerprint(dict.fromkeys(path for pair in pairs for path in pair.files))
        keypoints = Source(name, [*unique], lambda id_: unique[id_].annotate(), stamp, form=_PAIRS)
        self._pictures = splits.prepare(settings, pictures)
        self._keypoints = splits.prepare(settings, keypoints)

    def picture_digests(self, pair: Pair) -> list[str]:
        return [self._pictures.picture_digest(path) for path in (pair.source, pair.target)]

    def content(self, pair: Pair) -> list[str]:
        """Returns digests of the pair's pictures, keypoints and boxes."""
        parts = self._keypoints.digests[pair.id]
        return [*self.picture_digests(pair), parts["points"], parts["boxes"]]

    def read(self, position: int) -> list[View]:
        """Returns the source and the target."""
        pair = self.pairs[position]
        pictures, saved = self._pictures, self._keypoints.example(pair.id)
        points, boxes = np.reshape(saved["points"], (-1, 2, 2)), saved["boxes"]
        return [
            View(pictures.decode(path, pictures.example(path)["picture"]), points[:, i], boxes[i])
            for i, path in enumerate((pair.source, pair.target))
        ]
