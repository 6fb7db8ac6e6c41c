"""A stand-in for SAM whose object is every pixel of the colour that is pointed at."""

import dataclasses

import jax
import jax.numpy as jnp

from fewshot_jax.inference import prompting
from fewshot_jax.sam.decoder import CANDIDATES, Candidates, Features
from fewshot_jax.sam.model import Kind
from fewshot_jax.sam.outliner import Outliner


@dataclasses.dataclass(eq=False)
class Wand:
    """A box points at its middle. Black is no object, and neither is a negative's colour."""

    size: int = 32
    encoded: list = dataclasses.field(default_factory=list)
    traced: list = dataclasses.field(default_factory=list)

    def apply(self, variables, *inputs, method):
        self.traced.append(method)
        return getattr(self, method)(*inputs)

    def encode(self, picture):
        jax.debug.callback(self.encoded.append, picture)
        return Features(*[picture.astype(jnp.float32)] * 3)

    def decode(self, features, points, kinds):
        corners = (kinds == Kind.TOP_LEFT) | (kinds == Kind.BOTTOM_RIGHT)
        points = jnp.where(corners[:, None], corners @ points / 2, points)
        x, y = (points * self.size).astype(int).T
        alike = abs(features.fine[:, :, None] - features.fine[y, x]).max(-1) < 50
        wanted, unwanted = corners | (kinds == Kind.POSITIVE), kinds == Kind.NEGATIVE
        mask = (alike & wanted).any(-1) & ~(alike & unwanted).any(-1) & features.fine.any(-1)
        return Candidates(jnp.stack([jnp.where(mask, 4.0, -4)] * CANDIDATES), jnp.ones(CANDIDATES))


def install(monkeypatch):
    outliner = Outliner(wand := Wand(), {})
    monkeypatch.setattr(prompting, "outliner", lambda: outliner)
    return wand
