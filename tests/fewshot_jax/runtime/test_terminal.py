import jax.numpy as jnp
import pytest

from fewshot_jax.runtime.terminal import plain_errors


def test_a_device_without_enough_memory_gets_a_message():
    with pytest.raises(SystemExit, match="out of memory"), plain_errors():
        jnp.zeros((2**23, 2**23)).block_until_ready()
