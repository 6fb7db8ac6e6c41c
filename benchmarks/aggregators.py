"""Compares the aggregators in one VAT, as the paper's table 5 does, and prints a Markdown table.

python benchmarks/aggregators.py [--config=fss] [--config.KEY=VALUE] [--rounds=0]

Weights are random, so nothing is downloaded. A program that would not fit is compiled but not run.
"""

import argparse
import dataclasses
import functools
import math
import sys
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from fewshot_jax import backbones
from fewshot_jax.config import as_config, flags, resolve
from fewshot_jax.protocols import Batch, Method, Tree, Variables
from fewshot_jax.runtime import devices
from fewshot_jax.runtime.terminal import plain_errors
from vat_jax import memory
from vat_jax.method import aggregators, build

HEADER = (
    "Aggregator",
    "Its parameters",
    "All learned",
    "Forward, GiB",
    "Gradient, GiB",
    "Forward, s",
    "Gradient, s",
)


class Program(NamedTuple):
    bytes: int  # Of its inputs, outputs and temporaries.
    run: Callable[[], Tree]


class Variant(NamedTuple):
    params: Tree
    programs: tuple[Program, ...]


def forward(method: Method, variables: Variables, batch: Batch) -> Float[Array, "1 1 1 h w 2"]:
    support, query = (method.encode(variables, batch.pictures[:, i : i + 1]) for i in range(2))
    supports = method.condition(variables, support, batch.masks[:, :1], batch.valid[:, :1])
    return method.predict(variables, supports, query)


def gradient(method: Method, variables: Variables, batch: Batch) -> Tree:
    keys = jax.random.split(jax.random.key(0), 1)
    return jax.grad(method.loss, has_aux=True)(*variables, batch, keys)[0]


def compile_program(function: Callable[..., Tree], *inputs: Tree) -> Program:
    compiled = jax.jit(function).lower(*inputs).compile()
    sizes: Any = compiled.memory_analysis()
    total = sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
    return Program(total, lambda: jax.block_until_ready(compiled(*inputs)))


def compile_variant(config: ConfigDict, backbone: Tree) -> Variant:
    # The compiler's figure decides what is run, so the method need not refuse anything.
    method = dataclasses.replace(build(as_config(resolve(config))), device_bytes=math.inf)
    rng, size = np.random.RandomState(0), config.image_size
    # Drawn on the host, since `init` would be a third program to compile.
    shapes = jax.eval_shape(method.init, jax.random.key(0), backbone).params
    params = jax.tree.map(lambda x: rng.normal(0, 0.02, x.shape).astype(x.dtype), shapes)
    pictures = jnp.asarray(rng.randint(0, 256, (1, 2, size, size, 3), np.uint8))
    batch = Batch(pictures, pictures[..., 0] > 127, jnp.ones((1, 2), bool), shots=1)
    inputs = jax.device_put((Variables(params, {"backbone": backbone}), batch))
    with jax.default_matmul_precision(config.precision):
        programs = [
            compile_program(functools.partial(f, method), *inputs) for f in (forward, gradient)
        ]
    return Variant(shapes, tuple(programs))


def median_seconds(programs: list[Program], rounds: int) -> dict[Program, float]:
    """Alternates, so that a slow spell falls on all alike. One more round first warms them up."""
    times = [[timeit.timeit(p.run, number=1) for p in programs] for _ in range(1 + rounds)]
    return dict(zip(programs, np.median(times[1:], axis=0), strict=True))


def row(name: str, variant: Variant, seconds: dict[Program, float], untimed: str) -> list[str]:
    own = {key: value for key, value in variant.params.items() if key.startswith("vtm")}
    return [
        f"`{name}`",
        *(f"{sum(x.size for x in jax.tree.leaves(tree)):,}" for tree in (own, variant.params)),
        *(f"{program.bytes / memory.GIB:.2f}" for program in variant.programs),
        *(f"{seconds[p]:.2f}" if p in seconds else untimed for p in variant.programs),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--config", default="fss", help="the paper's table is on FSS-1000")
    parser.add_argument("--rounds", type=int, default=3, help="0 only compiles")
    names = [*dict(aggregators())]
    parser.add_argument("--aggregators", nargs="+", choices=names, default=names)
    options, rest = parser.parse_known_args()
    config = flags.load_config(options.config, "vat")
    config.update_from_flattened_dict(flags.parse_overrides(config, rest))
    devices.keep_compiled_programs()

    backbone = jax.device_put(backbones.load(config.backbone.name, "random", 0))
    variants = {}
    for name in options.aggregators:
        print(f"Compiling {name}.", file=sys.stderr)
        config.model.aggregator = name
        variants[name] = compile_variant(config, backbone)

    capacity, timed = memory.capacity(), options.rounds > 0
    fitting = [p for variant in variants.values() for p in variant.programs if p.bytes < capacity]
    seconds = median_seconds(fitting, options.rounds) if timed else {}
    untimed = "does not fit" if timed else "not run"
    rows = [row(name, variant, seconds, untimed) for name, variant in variants.items()]
    for cells in (HEADER, ["---"] * len(HEADER), *rows):
        print(f"| {' | '.join(cells)} |")
    print(
        f"\nOne {config.image_size}² episode with {config.backbone.name} in {config.dtype}, on "
        f"{jax.devices()[0].device_kind} with {capacity / memory.GIB:.0f} GiB."
    )


if __name__ == "__main__":
    with plain_errors():
        main()
