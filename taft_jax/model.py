"""TAFT inside DeepLabV3+ (section 2.2, figure 2)."""

from typing import NamedTuple

import flax.linen as nn
import jax
from jaxtyping import Array, Float, Shaped

from fewshot_jax.protocols import Pictures, Valid
from taft_jax.deeplab import Decoder
from taft_jax.transform import TAFT, Encoded, Inverse, Labels, TaskAgnostic

Logits = Float[Array, "batch queries _h _w classes"]


class Features(NamedTuple):
    high: Encoded  # What things are: TAFT transforms this.
    low: Float[Array, "batch n H W low"]  # Their shapes, which suit any task as they are.


class TAFTDeepLab(nn.Module):
    """Passing `valid`, which marks the pictures that are not padding, trains BatchNorm."""

    encoder: nn.Module
    taft: TAFT
    decoder: Decoder
    transform: bool = True  # False is a control: the decoder reads h in place of P · h.

    def encode(self, pictures: Pictures, valid: Valid | None = None) -> Features:
        groups = self.encoder(*jax.tree.map(_merge, (pictures, valid)))
        high, low = (
            _split(nn.relu(groups[name][-1]), len(pictures)) for name in ("conv5", "conv2")
        )
        return Features(high, low)

    def predict(
        self, inverse: Inverse, features: Features, valid: Valid | None = None
    ) -> tuple[Logits, TaskAgnostic]:
        agnostic = self.taft(inverse, features.high)
        high, basis = agnostic if self.transform else (features.high, None)
        high, low, valid = jax.tree.map(_merge, (high, features.low, valid))
        return _split(self.decoder(high, low, valid, basis), len(inverse)), agnostic

    def __call__(
        self,
        features: Features,
        labels: Labels,
        valid: Valid,
        shots: int,
        labelled: Labels | None = None,
    ) -> tuple[Logits, Float[Array, "batch queries"]]:
        """Algorithm 1 after the encoder, in training. Returns the logits and each query's L_R."""
        inverse = self.taft.condition(*(x[:, :shots] for x in (features.high, labels, valid)))
        queries = jax.tree.map(lambda x: x[:, shots:], (features, labels, valid, labelled))
        features, labels, valid, labelled = queries
        logits, agnostic = self.predict(inverse, features, valid)
        return logits, self.taft.auxiliary_loss(agnostic, labels, labelled)


def _merge(x: Shaped[Array, "batch n *rest"]) -> Shaped[Array, "pictures *rest"]:
    return x.reshape(-1, *x.shape[2:])


def _split(x: Shaped[Array, "pictures *rest"], batch: int) -> Shaped[Array, "batch n *rest"]:
    return x.reshape(batch, -1, *x.shape[1:])
