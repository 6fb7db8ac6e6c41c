"""Faster forms of the model's costliest parts. Tests hold each equal to its plain form."""

import dataclasses
from typing import Literal

from fewshot_jax.errors import require
from fewshot_jax.layers.correlation import Blocks, Correlation, Volume, correlate
from fewshot_jax.layers.windows import SwinBlock
from vat_jax.kernels.attention import ChunkedBlock
from vat_jax.kernels.cudnn import FusedBlock


@dataclasses.dataclass(frozen=True)
class Kernels:
    """How each part is computed. All take the same parameters. All but cuDNN run anywhere."""

    correlation: Literal["plain", "streamed"] = "plain"  # Only "patches" can read a stream.
    conv4d: Literal["plain", "patches", "native"] = "plain"
    attention: Literal["plain", "chunked", "cudnn"] = "plain"
    chunk_tokens: int = 1024  # Of an episode. This many fit a CPU's cache.

    def correlate(self, query: Blocks, support: Blocks) -> Volume | Correlation:
        return (Correlation if self.correlation == "streamed" else correlate)(query, support)

    def block(self, heads: int, window: int, shift: int, averaged: int, name: str) -> SwinBlock:
        """The block may average its last `averaged` axes, if that saves it work."""
        if self.attention == "chunked":
            return ChunkedBlock(heads, window, shift, self.chunk_tokens, averaged, name=name)
        kind = FusedBlock if self.attention == "cudnn" else SwinBlock
        return kind(heads, window, shift, name=name)


PLAIN = Kernels()
KERNELS = {  # By the config's `kernels`.
    "plain": PLAIN,
    "cpu": Kernels("streamed", "patches", "chunked"),
    "tpu": Kernels(chunk_tokens=4096),  # Where it needs chunks, these fit its vector memory.
    "gpu": Kernels(conv4d="native", chunk_tokens=16384),  # Smaller ones would not keep it busy.
    "cudnn": Kernels(conv4d="native", attention="cudnn", chunk_tokens=16384),
}


def choose(name: str, platform: str, dtype: str) -> Kernels:
    """`auto` keeps to XLA's own operations, except on a CPU, where alone the others have run."""
    require(
        name != "cudnn" or (platform, dtype) == ("gpu", "bfloat16"),
        f"kernels=cudnn needs an NVIDIA GPU and dtype=bfloat16, but this is {dtype} on a "
        f"{platform}. Use kernels=auto, or ask `fewshot check` for the flags.",
    )
    return KERNELS.get(platform if name == "auto" else name, PLAIN)  # A plug-in has its own name.
