"""What is declared of each key: its default, its role in a run, and the values that it allows."""

import dataclasses
import enum
import math
from collections.abc import Collection
from typing import Any, NamedTuple

from fewshot_jax.config.trees import leaves
from fewshot_jax.errors import require


class Role(enum.Flag):
    """What a key alters. Each key has one role, and the last three are sets of them."""

    # Both the weights and their scores.
    ARCHITECTURE = enum.auto()  # A saved model brings it, and its weights fit no other value.
    ADJUSTABLE = enum.auto()  # A saved model brings it, and also runs with other values.
    ARITHMETIC = enum.auto()
    SPLIT = enum.auto()  # What is held out.
    # One of the two.
    TRAINING = enum.auto()
    SCORING = enum.auto()
    # Neither, or only through another key or through files, which are compared by their digests.
    NEITHER = enum.auto()
    SPEED = enum.auto()  # It suits a machine, so a saved model does not impose it.
    LOCAL = enum.auto()  # It may differ between hosts.
    PATH = enum.auto()  # So may this, and it is left out of what is shared.

    MODEL = ARCHITECTURE | ADJUSTABLE | ARITHMETIC  # These decide what given weights compute.
    WEIGHTS = MODEL | SPLIT | TRAINING  # A run does not resume with other values of these.
    ANY = WEIGHTS | SCORING | NEITHER | SPEED | LOCAL | PATH


class Range(NamedTuple):
    """Bounds a number, or every number in a tuple."""

    low: float
    high: float = math.inf


Allowed = Range | Collection[str] | None


@dataclasses.dataclass(frozen=True)
class Key:
    default: Any
    role: Role
    allowed: Allowed = None
    task: str | None = None  # The only one that has a use for it.


def check(name: str, value: Any, allowed: Allowed) -> None:
    """Refuses a value that is not allowed. An unset number passes."""
    if isinstance(allowed, Range):
        low, high = allowed
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        within = all(low <= number <= high for number in leaves(value))
        require(within, f"{name} is {value}. It must be {bounds}.")
    elif allowed is not None:
        require(value in allowed, f"{name} is {value!r}. Choose from {', '.join(allowed)}.")
