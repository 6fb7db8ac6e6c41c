import faulthandler
import signal

import pytest

from fewshot_jax.runtime import stopping
from tests import untouched


def test_a_handler_written_in_c_hears_only_what_is_passed_on_and_is_put_back(tmp_path):
    with (tmp_path / "heard").open("w") as heard:
        faulthandler.register(signal.SIGTERM, heard)
        try:
            before = untouched.settings()
            with pytest.raises(stopping.Stopped), stopping.at_once(), stopping.deferred():  # noqa: PT012
                signal.raise_signal(signal.SIGTERM)
                assert not heard.tell()
                stopping.pass_on()
            assert untouched.settings() == before
        finally:
            faulthandler.unregister(signal.SIGTERM)
    assert "pass_on" in (tmp_path / "heard").read_text()
