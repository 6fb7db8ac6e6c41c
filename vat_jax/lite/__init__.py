"""What the lite config adds to the paper's VAT: background channels, priors and edges."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from fewshot_jax.backbones import Features
from fewshot_jax.layers import coverage
from fewshot_jax.layers.correlation import Blocks, Correlation, Embedded, Volume, correlate
from fewshot_jax.protocols import Keys, Masks, Pictures, Tree, Valid, Variables
from vat_jax.lite import edges
from vat_jax.lite.priors import Classifiers, Priors, fit
from vat_jax.model import VAT, Logits, Mask
from vat_jax.segmentation import Supports, VATMethod


def by_side(volume: Volume, mask: Bool[Array, "batch H W"]) -> Embedded:
    """Gives the support's foreground and its background channels of their own."""
    inside = coverage(mask, volume.shape[3:5])[:, None, None, ..., None].astype(volume.dtype)
    return jnp.concatenate([volume * inside, volume * (1 - inside)], axis=-1)


class LiteVAT(VAT):
    background: bool = False
    priors: Priors | None = None
    edge_grid: int = 0  # 0 leaves the logits on the decoder's.

    def __call__(
        self,
        query: Features,
        support: Features,
        mask: Mask = None,
        dropout_keys: Keys = None,
        classifiers: Classifiers = (),
    ) -> Logits:
        x = self.pyramid(query, support, mask)
        if self.priors:
            x = self.priors(x, query, classifiers)
        logits = self.decoder(x, query, dropout_keys, self.kernels)
        return edges.enlarge(logits, self.edge_grid) if self.edge_grid else logits

    @nn.nowrap
    def correlate(self, query: Blocks, support: Blocks, mask: Mask) -> Volume | Correlation:
        if self.background and mask is not None:
            return by_side(correlate(query, support), mask)
        return super().correlate(query, support, mask)


@dataclasses.dataclass(frozen=True)
class LiteMethod(VATMethod):
    model: LiteVAT
    edge_steps: int

    @property
    def takes_negatives(self) -> bool:  # type: ignore[override]
        return self.model.priors is not None

    def encode(self, variables: Variables, pictures: Pictures) -> Features:
        features = super().encode(variables, pictures)
        if self.model.edge_grid:
            features["picture"] = (pictures.astype(jnp.float32),)
        return features

    def condition(
        self, variables: Variables, features: Features, masks: Masks, valid: Valid
    ) -> Supports:
        blocks = features[self.model.priors.features] if self.model.priors else ()
        classifiers = [fit(block, masks, valid) for block in blocks]
        return super().condition(variables, features, masks, valid)._replace(extra=(classifiers,))

    def vote(self, params: Tree, extra: Tree, query: Tree, support: Tree, mask: Array) -> Logits:
        def cast() -> Logits:
            logits = VATMethod.vote(self, params, extra, query, support, mask)
            if self.model.edge_grid:
                logits = edges.refine(logits, query["picture"][0], self.edge_steps)
            return logits

        if not self.takes_negatives:
            return cast()
        # A negative example acts through the classifiers. Its own vote is even, and costs nothing.
        even = jnp.zeros(jax.eval_shape(cast).shape)
        logits = jax.lax.cond(mask.any(), cast, lambda: even)
        return jnp.where(mask.any((1, 2))[:, None, None, None], logits, even)
