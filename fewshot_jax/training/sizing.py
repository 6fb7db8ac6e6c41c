"""Chooses how many episodes an accelerator takes at a time, from the compiled step's memory."""

import logging
import math
from collections.abc import Callable
from typing import Any

import jax

from fewshot_jax.models import limits
from fewshot_jax.runtime import devices, hosts
from fewshot_jax.training.layout import Layout

log = logging.getLogger(__name__)

# Of a device's memory. The rest is for the batches that wait there, and for fragmentation.
_USABLE = 0.85


def room() -> float:
    """Returns the bytes that the smallest device of any host offers for larger passes.

    A CPU offers none: it is fastest on one episode, and its memory is the whole host's.
    """
    return 0 if devices.platform() == "cpu" else min(hosts.gather(limits.capacity()))


def fewest_passes(layout: Layout, lower: Callable[[Layout], Any], capacity: float) -> Layout:
    """Returns `layout` with the fewest passes that fit, if the config left their number open.

    It compiles one episode at a time, which bounds what each further one takes, and then the step
    that this predicts. Only if that is too large after all does it go on to smaller ones.
    """
    share, budget = layout.passes, _USABLE * capacity
    if not layout.adaptable or share == 1 or not budget:
        return layout
    held, each = _needs(lower(layout))
    for size in range(share, 1, -1):
        if share % size == 0 and held + size * each <= budget:
            larger = layout._replace(passes=share // size)
            if sum(_needs(lower(larger))) <= budget:
                layout = larger
                break
    log.info("The devices' memory allows train.micro_batch=%d.", share // layout.passes)
    return layout


def _needs(lowered: Any) -> tuple[float, float]:
    """Returns the bytes that a step holds throughout, and its temporaries. Hosts get the same."""
    try:
        use = lowered.compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if error.error_code_string != "RESOURCE_EXHAUSTED":
            raise
        use = None
    own = math.inf, math.inf
    if use:  # The new state takes the old one's place.
        results = use.output_size_in_bytes - use.alias_size_in_bytes
        held = use.argument_size_in_bytes + results + use.generated_code_size_in_bytes
        own = held, use.temp_size_in_bytes
    held, temporaries = map(max, zip(*hosts.gather(own), strict=True))
    return held, temporaries
