"""What a compiled program sends between devices, read from its HLO."""

import math
import re
from typing import NamedTuple

# An asynchronous one is a `-start` and a `-done`. Only the second has the plain result.
_INSTRUCTION = re.compile(
    r" = (?P<result>.*?) "
    r"(?P<kind>all-reduce|all-gather|reduce-scatter|(ragged-)?all-to-all"
    r"|collective-permute|collective-broadcast)(-done)?\("
)
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\]")


class Buffer(NamedTuple):
    dtype: str  # As HLO names it: f32, bf16, pred.
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (int(bits[0]) if bits else 8) // 8

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


class Collective(NamedTuple):
    kind: str
    arrays: tuple[Buffer, ...]  # What one device ends up with.


def find(hlo: str) -> list[Collective]:
    """Returns each collective as it is written: once, even in a loop."""
    matches = filter(None, map(_INSTRUCTION.search, hlo.splitlines()))
    return [Collective(match["kind"], _arrays(match["result"])) for match in matches]


def _arrays(result: str) -> tuple[Buffer, ...]:
    return tuple(
        Buffer(dtype, tuple(map(int, re.findall(r"\d+", sides))))
        for dtype, sides in _ARRAY.findall(result)
    )
