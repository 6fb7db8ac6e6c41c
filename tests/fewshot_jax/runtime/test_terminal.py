import logging

import jax.numpy as jnp
import pytest

from fewshot_jax.errors import InputError
from fewshot_jax.runtime.terminal import plain_errors


def test_control_characters_in_messages_are_spelt_out(capsys):
    with plain_errors():
        logging.getLogger("fewshot_jax.any").warning("Skipped:\n%s", "a\x1b[2J\r.jpg")
    assert capsys.readouterr().err == "Skipped:\na\\x1b[2J\\r.jpg\n"
    with pytest.raises(SystemExit) as stopped, plain_errors():
        raise InputError("a\x1b]0;\x07.jpg")
    assert stopped.value.code == "Error: a\\x1b]0;\\x07.jpg"


def test_a_device_without_enough_memory_gets_a_message():
    with pytest.raises(SystemExit, match="out of memory"), plain_errors():
        jnp.zeros((2**23, 2**23)).block_until_ready()
