"""Times TAFT's forward pass at 512², low-rank against explicit, in alternation.

python benchmarks/taft_low_rank.py
"""

import argparse
import dataclasses
import functools
import timeit

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt8

from fewshot_jax import backbones
from fewshot_jax.config import as_config, resolve
from fewshot_jax.protocols import Variables
from taft_jax.config import default_config
from taft_jax.method import TAFTMethod, build
from taft_jax.model import Features, TAFTDeepLab
from taft_jax.transform import TaskAgnostic


class Explicit(TAFTDeepLab):
    """Forms the 2048 × 2048 matrix P, and decodes P · h. It runs one episode, for inference."""

    def predict(
        self,
        inverse: Float[Array, "1 classes dim"],
        features: Features,
        valid: Bool[Array, "1 queries"] | None = None,
    ) -> tuple[Float[Array, "1 queries h w classes"], TaskAgnostic]:
        agnostic = self.taft(inverse, features.high)
        p = agnostic.basis @ inverse[0]
        return self.decoder(features.high[0] @ p.T, features.low[0])[None], agnostic


def forward(
    method: TAFTMethod,
    variables: Variables,
    pictures: UInt8[Array, "1 n H W 3"],
    mask: Bool[Array, "1 1 H W"],
) -> Float[Array, "1 queries 1 h w 2"]:
    """One episode, as the evaluator runs it: a support, and then the queries."""
    support, queries = (method.encode(variables, x) for x in (pictures[:, :1], pictures[:, 1:]))
    supports = method.condition(variables, support, mask, jnp.ones((1, 1), bool))
    return method.predict(variables, supports, queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=5, help="5 in the paper's evaluation")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    method = build(as_config(resolve(default_config())))
    variables = jax.jit(method.init)(jax.random.key(0), backbones.load("resnet50", "random", 0))
    pictures = np.random.RandomState(0).randint(0, 256, (1, 1 + options.queries, 512, 512, 3), "u1")
    mask = np.broadcast_to(np.arange(512) < 200, (1, 1, 512, 512))
    inputs = jax.device_put((variables, pictures, mask))
    model = method.model
    explicit = dataclasses.replace(method, model=Explicit(model.encoder, model.taft, model.decoder))
    paths = [jax.jit(functools.partial(forward, each)) for each in (method, explicit)]

    def seconds(path: jax.stages.Wrapped) -> float:
        return timeit.timeit(lambda: path(*inputs).block_until_ready(), number=1)

    times = [[seconds(path) for path in paths] for _ in range(1 + options.rounds)]
    low_rank, full = np.median(times[1:], axis=0)  # The first round compiles.
    print(f"low-rank: {low_rank:.2f} s\nexplicit: {full:.2f} s")
    ratio = full / low_rank
    print(f"The low-rank path is {ratio:.2f} times as fast on {jax.devices()[0].device_kind}.")


if __name__ == "__main__":
    main()
