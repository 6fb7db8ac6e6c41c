"""Faster forms of the model's costliest parts. Tests hold each equal to its plain form."""

import dataclasses
from typing import Literal

from fewshot_jax.layers.correlation import Blocks, Correlation, Volume, correlate
from fewshot_jax.layers.windows import SwinBlock
from vat_jax.kernels.attention import ChunkedBlock


@dataclasses.dataclass(frozen=True)
class Kernels:
    """How each part is computed. Every choice takes the same parameters, and runs on any device."""

    correlation: Literal["plain", "streamed"] = "plain"  # Only "patches" can read a stream.
    conv4d: Literal["plain", "patches"] = "plain"
    attention: Literal["plain", "chunked"] = "plain"
    chunk_tokens: int = 1024  # Of an episode. This many fit a CPU's cache.

    def correlate(self, query: Blocks, support: Blocks) -> Volume | Correlation:
        return (Correlation if self.correlation == "streamed" else correlate)(query, support)

    def block(self, heads: int, window: int, shift: int, averaged: int, name: str) -> SwinBlock:
        """The block may average its last `averaged` axes, if that saves it work."""
        if self.attention == "chunked":
            return ChunkedBlock(heads, window, shift, self.chunk_tokens, averaged, name=name)
        return SwinBlock(heads, window, shift, name=name)


PLAIN = Kernels()
KERNELS = {  # By the config's `kernels`.
    "plain": PLAIN,
    "cpu": Kernels("streamed", "patches", "chunked"),
    "tpu": Kernels(attention="chunked", chunk_tokens=4096),  # To fit its vector memory.
    "gpu": Kernels(attention="chunked", chunk_tokens=16384),  # Or it would not stay busy.
}
