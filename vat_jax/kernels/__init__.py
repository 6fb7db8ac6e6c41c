"""Faster forms of the model's costliest parts. Tests hold each equal to its plain form."""

import dataclasses
import math
from typing import Literal

from fewshot_jax.errors import require
from fewshot_jax.layers import windows
from fewshot_jax.layers.correlation import Blocks, Correlation, Volume, correlate
from vat_jax.kernels import cudnn
from vat_jax.kernels.attention import Attend, FastBlock


@dataclasses.dataclass(frozen=True)
class Kernels:
    """How each part is computed. All take the same parameters. All but cuDNN run anywhere."""

    correlation: Literal["plain", "streamed"] = "plain"  # Only "planes" can read a stream.
    conv4d: Literal["plain", "planes", "native"] = "plain"
    attend: Attend | None = None  # In place of XLA's own operations.
    # A Swin whose activations take more bytes than this, on all devices together, runs in chunks
    # of so many tokens of each episode, and again in the backward pass.
    budget: float = math.inf
    chunk_tokens: int = 0  # 0 leaves Swin's blocks as the paper has them.

    def correlate(self, query: Blocks, support: Blocks) -> Volume | Correlation:
        return (Correlation if self.correlation == "streamed" else correlate)(query, support)

    def block(
        self, heads: int, window: int, shift: int, averaged: int, kept_bytes: int, name: str
    ) -> windows.SwinBlock:
        """The block may average its last `averaged` axes, if that saves it work."""
        if not self.chunk_tokens:
            return windows.SwinBlock(heads, window, shift, name=name)
        tokens = self.chunk_tokens if kept_bytes > self.budget else 0
        return FastBlock(heads, window, shift, self.attend, tokens, averaged, name=name)


PLAIN = Kernels()
KERNELS = {  # By the config's `kernels`.
    "plain": PLAIN,
    # Making a chunk again in its cache takes no longer than reading it back from memory.
    "cpu": Kernels("streamed", "planes", budget=0, chunk_tokens=2048),
    "tpu": Kernels(chunk_tokens=4096),  # Where it needs chunks, these fit its vector memory.
    "gpu": Kernels(conv4d="native", chunk_tokens=16384),  # Smaller ones would not keep it busy.
    "cudnn": Kernels(conv4d="native", attend=cudnn.attend, chunk_tokens=16384),
}


def choose(name: str, platform: str, dtype: str) -> Kernels:
    """`auto` keeps to XLA's own operations, except on a CPU, where alone the others have run."""
    require(
        name != "cudnn" or (platform, dtype) == ("gpu", "bfloat16"),
        f"kernels=cudnn needs an NVIDIA GPU and dtype=bfloat16, but this is {dtype} on a "
        f"{platform}. Use kernels=auto, or ask `fewshot check` for the flags.",
    )
    # A plug-in platform has a name of its own. This set asks the least of it, and has chunks.
    return KERNELS.get(platform if name == "auto" else name, KERNELS["tpu"])
