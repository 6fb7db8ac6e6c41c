"""The segmentation task: from a method's logits to masks, counts and pictures."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from fewshot_jax.evaluation import intervals, pictures
from fewshot_jax.layers import interpolation_matrix
from fewshot_jax.protocols import Batch, Example, Method, Row, Variables
from fewshot_jax.reading.squashing import squash_mask
from fewshot_jax.segmentation import metrics

# For each scale, the foreground's logit less the background's.
Margins = Sequence[Float[np.ndarray, "queries votes rows columns"]]


def vote(margins: Float[np.ndarray, "votes h w"], rule: str) -> Bool[np.ndarray, "h w"]:
    """Combines K shots. With a single vote, every rule is the argmax."""
    if rule == "mean":  # The mean probability is over a half.
        return np.tanh(margins / 2).sum(0) > 0
    votes = (margins > 0).sum(0)
    if rule == "paper":
        return votes / len(margins) > 0.5
    return votes / max(votes.max(), 1) >= 0.5


@dataclasses.dataclass(frozen=True)
class Segmentation:
    names: Mapping[int, str]
    scales: tuple[float, ...] = (1.0,)
    size: str = "input"  # Or "original", or a side in pixels.
    ignore_void: bool = True
    rule: str = "released"
    originals: Mapping[str, str] = dataclasses.field(default_factory=dict)  # As in `Lists`.

    def scores(
        self, method: Method, variables: Variables, batch: Batch
    ) -> list[Float[Array, "batch queries votes rows columns"]]:
        return [_margins(method, variables, _rescale(batch, scale)) for scale in self.scales]

    def rows(self, scores: Margins, example: Example) -> list[Row]:
        episode, masks, voids = example.truth
        rows = []
        for i, (query, truth, void) in enumerate(zip(episode.queries, masks, voids, strict=True)):
            if self.size != "original":
                side = example.masks.shape[-1] if self.size == "input" else int(self.size)
                truth, void = squash_mask(truth, side), squash_mask(void, side)
            counts = metrics.count(
                self._mask(scores, example, i, truth.shape), truth, ~(void & self.ignore_void)
            )
            row = {"class": episode.class_id, "query": query, "supports": episode.supports}
            copied = {
                i: self.originals[i] for i in (query, *episode.supports) if i in self.originals
            }
            rows.append(row | counts | ({"originals": copied} if copied else {}))
        return rows

    def summary(self, rows: Sequence[Row]) -> dict[str, Any]:
        return metrics.summarise(rows, self.names)

    def intervals(self, rows: Sequence[Row]) -> dict[str, intervals.Interval | None]:
        return {"miou_interval": intervals.interval(intervals.miou(rows))}

    def picture(self, scores: Margins, example: Example) -> UInt8[np.ndarray, "h w 3"]:
        """Shows the first support and the first query."""
        episode = example.truth.episode
        query, truth = (x[len(episode.supports)] for x in (example.pictures, example.masks))
        prediction = self._mask(scores, example, 0, truth.shape)
        support = pictures.overlay(example.pictures[0], example.masks[0], pictures.BLUE)
        panels = {
            f"support: {self.names[episode.class_id]}": support,
            "query": query,
            "truth": pictures.overlay(query, truth, pictures.GREEN),
            "prediction": pictures.overlay(query, prediction, pictures.RED),
        }
        return pictures.strip(panels)

    def _mask(
        self, scores: Margins, example: Example, query: int, shape: tuple[int, ...]
    ) -> Bool[np.ndarray, "h w"]:
        """Resizes on the host, because a query's own size would need a compilation of its own."""
        cast = len(example.truth.episode.supports)  # Any further votes are those of padding.
        return vote(np.mean([_resize(x[query, :cast], *shape) for x in scores], axis=0), self.rule)


def _margins(
    method: Method, variables: Variables, batch: Batch
) -> Float[Array, "batch queries votes rows columns"]:
    k = batch.shots
    features = method.encode(variables, batch.pictures[:, :k])
    supports = method.condition(variables, features, batch.masks[:, :k], batch.valid[:, :k])
    logits = method.predict(variables, supports, method.encode(variables, batch.pictures[:, k:]))
    return (logits[..., 1] - logits[..., 0]).astype(jnp.float32)


def _rescale(batch: Batch, scale: float) -> Batch:
    if scale == 1:
        return batch
    shape = (*batch.valid.shape, *(int(side * scale) for side in batch.masks.shape[2:]))
    return dataclasses.replace(
        batch,
        pictures=jax.image.resize(batch.pictures.astype(jnp.float32), (*shape, 3), "linear", False),
        masks=jax.image.resize(batch.masks, shape, "nearest"),
    )


def _resize(
    x: Float[np.ndarray, "votes rows columns"], h: int, w: int
) -> Float[np.ndarray, "votes h w"]:
    return interpolation_matrix(x.shape[1], h) @ x @ interpolation_matrix(x.shape[2], w).T
