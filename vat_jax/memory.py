"""What fits in memory. An aggregator that cannot is refused, or a CPU's process would be killed."""

import math

import jax

from fewshot_jax.errors import require
from fewshot_jax.models import limits
from fewshot_jax.models.limits import GIB
from fewshot_jax.runtime import devices
from vat_jax.model import VAT, Level
from vat_jax.vcm import strides


def capacity() -> float:
    """Returns a device's bytes, or infinity where they are not known."""
    # With a target, the program is for another machine.
    return math.inf if devices.target.get() else limits.capacity()


def budget() -> float:
    """Returns the bytes, on all devices together, that one Swin may keep for its backward pass.

    The finest level's takes about this share of a step that keeps everything.
    """
    return 0.4 * (devices.target_bytes.get() or capacity() * jax.device_count())


def _tokens(level: Level) -> int:
    return math.prod(level.grid // stride for stride in strides(level.stages)) ** 2


def least_bytes(model: VAT, episodes: int, training: bool) -> int:
    """Returns a lower bound: it counts only one block's largest arrays."""
    aggregator = model.aggregator(1, model.heads, model.window, parent=None)
    tokens = max((_tokens(level) for level in model.levels if level.depth), default=0)
    copies = 2 if training else 1  # The weights, and their gradient.
    if devices.platform() == "cpu":
        copies *= 2  # There XLA holds the logits beside the weights.
    return copies * episodes * aggregator.quadratic_bytes(tokens)


def check(model: VAT, available: float, batch: int, training: bool = False, key: str = "") -> None:
    """`batch` counts the episodes that run at once, over all devices. `key` is what sets it."""
    episodes = math.ceil(batch / jax.device_count())
    needed = least_bytes(model, episodes, training)
    key = key or ("train.micro_batch" if training else "eval.batch_size")
    fewer = f"lower {key}, " if needed / episodes <= available else ""
    require(
        needed <= available,
        f"This aggregator relates all pairs of tokens. To {'train on' if training else 'run'} "
        f"{episodes} episode{'s' * (episodes > 1)} at a time it needs at least "
        f"{needed / GIB:.1f} GiB, and a device has {available / GIB:.1f}. You can {fewer}"
        "shrink the finest level in model.grids and model.vcm, or choose another model.aggregator.",
    )
