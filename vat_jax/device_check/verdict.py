"""Which choices are tried on a device, and how near their results must be."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Sketches = Mapping[str, Float[np.ndarray, "... _buckets"]]  # Or one for each copy of an array.
_MADE_FOR = {"cpu": ["cpu"], "gpu": ["gpu", "cudnn"], "tpu": ["tpu"]}


class Choice(NamedTuple):
    kernels: str
    dtype: str
    precision: str

    def flags(self) -> str:
        return " ".join(f"--config.{key}={value}" for key, value in self._asdict().items())


class Errors(NamedTuple):
    """The largest relative errors of any one array."""

    values: float
    gradients: float


REFERENCE = Choice("plain", "float32", "highest")
_EXACT, _ROUNDED = Errors(2e-5, 2e-3), Errors(2e-2, 1e-1)


def choices(platform: str, kernels: Sequence[str] | None, dtypes: Sequence[str]) -> list[Choice]:
    """The reference comes first. Only accelerators round float32 products by default."""
    precisions = {
        "float32": ["highest"] if platform == "cpu" else ["highest", "default"],
        "bfloat16": ["default"],
    }
    found = [
        Choice(name, dtype, precision)
        for dtype in dtypes
        for precision in precisions[dtype]
        for name in kernels or ["plain", *_MADE_FOR.get(platform, [])]
        if name != "cudnn" or dtype == "bfloat16"
    ]
    return list(dict.fromkeys([REFERENCE, *found]))


def limits(choice: Choice) -> Errors:
    """A TPU's default rounds float32 products as far as bfloat16 does."""
    return _EXACT if choice.precision == "highest" else _ROUNDED


def distances(found: Sketches, expected: Sketches) -> dict[str, float]:
    """An array that is missing, unexpected or not finite is infinitely far."""

    def distance(name: str) -> float:
        if name not in found or name not in expected or not np.isfinite(found[name]).all():
            return math.inf
        exact = expected[name].astype(np.float64)
        each = np.linalg.norm(found[name] - exact, axis=-1) / np.linalg.norm(exact, axis=-1)
        return float(each.max())

    return {name: distance(name) for name in sorted({*found, *expected})}


def largest(errors: Mapping[str, float]) -> Errors:
    return Errors(*(max(e for n, e in errors.items() if _kind(n) == k) for k in Errors._fields))


def faults(errors: Mapping[str, float], choice: Choice) -> list[str]:
    """Returns the names of the arrays that are too far, the farthest first."""
    wrong = [name for name, e in errors.items() if e > getattr(limits(choice), _kind(name))]
    return sorted(wrong, key=lambda name: -errors[name])


def _kind(name: str) -> str:
    return name.partition("/")[0]
