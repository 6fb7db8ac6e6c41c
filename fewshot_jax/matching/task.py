"""The matching task: from a method's flow to moved keypoints, counts and pictures."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from fewshot_jax.evaluation import pictures
from fewshot_jax.matching import drawing, pck
from fewshot_jax.matching.flow import Flow, transfer
from fewshot_jax.protocols import Batch, Example, Method, Row, Variables


def predict_flow(
    method: Method, variables: Variables, pairs: UInt8[Array, "batch 2 h w 3"]
) -> Float[Array, "batch grid grid 2"]:
    """Returns the flow from the second picture of each pair, the target, to the first."""
    source, target = (method.encode(variables, pairs[:, i : i + 1]) for i in range(2))
    whole = jnp.ones((len(pairs), 1, *pairs.shape[2:4]), bool)
    supports = method.condition(variables, source, whole, whole[..., 0, 0])
    return method.predict(variables, supports, target)[:, 0, 0].astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Matching:
    names: Mapping[int, str]
    alphas: tuple[float, ...]
    length: str
    size: str = "input"  # Or "original", or a side in pixels.

    def scores(
        self, method: Method, variables: Variables, batch: Batch
    ) -> Float[Array, "batch grid grid 2"]:
        return predict_flow(method, variables, batch.pictures)

    def rows(self, scores: Flow, example: Example) -> list[Row]:
        pair, ((source, target), (box, _)), sides = example.truth
        size = example.pictures.shape[1]
        if self.size != "original":
            sides = np.full(2, size if self.size == "input" else int(self.size))
        scale = sides / size
        length = pck.length(self.length, source * scale, box * scale, sides)

        def correct(flow: Flow) -> list[int]:
            moved = transfer(flow, target, size)
            return pck.correct(moved * scale, source * scale, length, self.alphas)

        class_id = next(c for c, name in self.names.items() if name == pair.class_name)
        row = {"class": class_id, "source": pair.source, "target": pair.target}
        counts = {"correct": correct(scores), "identity": correct(np.zeros_like(scores))}
        return [{**row, "points": len(source), **counts}]

    def summary(self, rows: Sequence[Row]) -> dict[str, Any]:
        return pck.summarise(rows, self.names, self.alphas)

    def intervals(self, rows: Sequence[Row]) -> dict[str, tuple[float, float] | None]:
        return {"pck_interval": pck.interval(rows)}

    def picture(self, scores: Flow, example: Example) -> UInt8[np.ndarray, "h w 3"]:
        (source, target), (truth, points) = example.pictures, example.truth.annotation.points
        panels = {
            f"target: {example.truth.pair.class_name}": drawing.dots(target, points),
            "source: truth": drawing.dots(source, truth),
            "source: prediction": drawing.dots(source, transfer(scores, points, len(source))),
            "source, warped": drawing.warp(source, scores, target.shape),
        }
        return pictures.strip(panels)
