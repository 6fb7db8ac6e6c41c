"""What `fewshot match` does once its inputs are read."""

from collections.abc import Sequence

import numpy as np

from fewshot_jax.data.records import encode_png
from fewshot_jax.evaluation.pictures import Picture
from fewshot_jax.matching import drawing
from fewshot_jax.matching.flow import Flow, Points, flow_at
from fewshot_jax.matching.frames import Frame
from fewshot_jax.matching.views import squash_picture
from fewshot_jax.models.predictor import Predictor, finite
from fewshot_jax.reading.keypoints import NamedPoints
from fewshot_jax.runtime import devices, files
from fewshot_jax.runtime.files import Location

FORMAT_VERSION = 1


def load(folder: Location) -> Predictor:
    devices.keep_compiled_programs()
    return Predictor.load(folder, "matching")


def match(
    model: Predictor, first: Picture, second: Picture, start: Frame, end: Frame, given: NamedPoints
) -> tuple[bytes, bytes, bytes]:
    """Returns the matches as JSON, and as two PNGs: lines, and the second picture warped."""
    flow = _flow(model, source=second, target=first)
    shares = start.shares(given.xy)
    moved = shares + flow_at(flow, shares, 1)
    before, after = shares * first.shape[1::-1], moved * second.shape[1::-1]
    lines = encode_png(drawing.lines(first, before, second, after))
    warped = encode_png(drawing.warp(second, flow, first.shape))
    return _listed(given.names, given.xy, end.points(moved)), lines, warped


def _listed(names: Sequence[str], points: Points, moved: Points) -> bytes:
    matches = [
        {"name": name, "from": start.tolist(), "to": end.round(2).tolist()}
        for name, start, end in zip(names, points, moved, strict=True)
    ]
    return files.json_bytes("matches", FORMAT_VERSION, {"matches": matches})


def _flow(model: Predictor, source: Picture, target: Picture) -> Flow:
    support, query = (squash_picture(x, model.size)[None, None] for x in (source, target))
    whole = np.ones(support.shape[:-1], bool)
    model.check_memory(shots=1)
    (flow,) = model.answer(support, whole, whole[..., 0, 0], query)
    return finite(np.asarray(flow)[0, 0, 0])
