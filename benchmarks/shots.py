"""Prints the working memory of VAT's gradient for one episode, by its number of supports.

python benchmarks/shots.py [--config=pascal] [--config.KEY=VALUE] [--shots 1 5]

The programs are compiled but not run, so nothing is downloaded.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fewshot_jax.config import as_config, flags, resolve
from fewshot_jax.layers import cross_entropy
from fewshot_jax.models import methods
from fewshot_jax.models.limits import GIB
from fewshot_jax.protocols import Batch, Keys, Tree, Variables
from fewshot_jax.runtime.terminal import plain_errors
from vat_jax.method import build
from vat_jax.segmentation import VATMethod


def at_once(
    method: VATMethod, params: Tree, state: Tree, batch: Batch, keys: Keys
) -> tuple[Float[Array, ""], None]:
    """The same loss, with all of an episode's supports side by side."""
    variables = Variables(params, state)
    features = method.encode(variables, batch.pictures)
    query = jax.tree.map(lambda f: f[:, -1], features)
    given = jax.tree.map(lambda x: x[:, :-1], (features, batch.masks, batch.valid))
    supports = method.condition(variables, *given)

    def chance(support: Tree, mask: Array) -> Array:
        model = method.model.bind({"params": params})
        logits = model(query, support, mask, keys, *supports.extra)
        return jnp.exp(-cross_entropy(logits, batch.masks[:, -1]))

    return -jnp.log(jax.vmap(chance, 1)(*supports[:2]).mean(0)).mean(), None


def working_bytes(loss: Callable[..., Tree], variables: Variables, size: int, shots: int) -> int:
    pictures = jnp.zeros((1, shots + 1, size, size, 3), jnp.uint8)
    batch = Batch(pictures, pictures[..., 0] > 0, jnp.ones((1, shots + 1), bool), shots)
    keys = jax.random.split(jax.random.key(0), 1)
    program: Any = jax.jit(jax.grad(loss, has_aux=True)).lower(*variables, batch, keys).compile()
    return program.memory_analysis().temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", default="pascal")
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5])
    arguments, rest = parser.parse_known_args()
    config = flags.load_config(arguments.config, "vat")
    config.update_from_flattened_dict(flags.parse_overrides(config, rest))
    settings = resolve(config)
    method = build(as_config(settings))
    variables = methods.shapes(method, settings)

    cases: list[tuple[int, str, Any]]
    cases = [(shots, "in turn", method.loss) for shots in arguments.shots]
    cases.append((max(arguments.shots), "at once", functools.partial(at_once, method)))
    for shots, form, loss in cases:
        size = working_bytes(loss, variables, settings.image_size, shots)
        print(f"{shots}-shot, {form}: {size / GIB:.2f} GiB", flush=True)


if __name__ == "__main__":
    with plain_errors():
        main()
