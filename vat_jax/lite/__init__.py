"""What the bundled model adds to the paper's VAT: background channels, priors and edges."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fewshot_jax.backbones import Features
from fewshot_jax.protocols import Keys, Masks, Pictures, Tree, Valid, Variables
from vat_jax.correlation import Blocks, Correlation, Volume, correlate
from vat_jax.lite import edges
from vat_jax.lite.priors import Classifiers, Priors, coverage, fit
from vat_jax.model import VAT, Logits, Mask
from vat_jax.segmentation import Supports, VATMethod


def by_side(
    volume: Float[Array, "batch hq wq hs ws blocks"], mask: Bool[Array, "batch H W"]
) -> Float[Array, "batch hq wq hs ws 2*blocks"]:
    """Gives the support's foreground and its background channels of their own."""
    inside = coverage(mask, volume.shape[3:5])[:, None, None, ..., None].astype(volume.dtype)
    return jnp.concatenate([volume * inside, volume * (1 - inside)], axis=-1)


class LiteVAT(VAT):
    background: bool = False
    priors: Priors | None = None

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
        return self.decoder(x, query, dropout_keys, self.kernels)

    @nn.nowrap
    def correlate(self, query: Blocks, support: Blocks, mask: Mask) -> Volume | Correlation:
        if self.background and mask is not None:
            return by_side(correlate(query, support), mask)
        return super().correlate(query, support, mask)


@dataclasses.dataclass(frozen=True)
class LiteMethod(VATMethod):
    model: LiteVAT
    edge_grid: int  # 0 leaves the logits on the decoder's.
    edge_steps: int

    @property
    def takes_negatives(self) -> bool:  # type: ignore[override]
        return self.model.priors is not None

    def encode(self, variables: Variables, pictures: Pictures) -> Features:
        features = super().encode(variables, pictures)
        return features | {"picture": (pictures,)} if self.edge_grid else features

    def condition(
        self, variables: Variables, features: Features, masks: Masks, valid: Valid
    ) -> Supports:
        blocks = features[self.model.priors.features] if self.model.priors else ()
        classifiers = [fit(block, masks, valid) for block in blocks]
        return super().condition(variables, features, masks, valid)._replace(extra=(classifiers,))

    def logits(self, params: Tree, *inputs: Tree) -> Logits:
        coarse = super().logits(params, *inputs)
        return edges.enlarge(coarse, self.edge_grid) if self.edge_grid else coarse

    def vote(self, params: Tree, extra: Tree, query: Tree, support: Tree, mask: Array) -> Logits:
        unrefined = functools.partial(super().vote, params, extra, query, support, mask)

        def cast() -> Logits:
            x = unrefined()
            return edges.refine(x, query["picture"][0], self.edge_steps) if self.edge_grid else x

        if not self.takes_negatives:
            return cast()
        # A negative example acts through the classifiers. Its own vote is even, and costs nothing.
        even = jnp.zeros(jax.eval_shape(cast).shape)
        logits = jax.lax.cond(mask.any(), cast, lambda: even)
        return jnp.where(mask.any((1, 2))[:, None, None, None], logits, even)
