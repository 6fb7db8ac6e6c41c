import pytest

from fewshot_jax.errors import InputError
from tests.counter import train


@pytest.mark.parametrize("content", [b'{"sco', b"\xff\xfe{"])
def test_a_damaged_score_of_version_1_is_named(tmp_path, content):
    train(tmp_path, [1])
    (tmp_path / "checkpoints/1/metrics").mkdir()
    (tmp_path / "checkpoints/1/metrics/metrics").write_bytes(content)
    with pytest.raises(InputError, match="metrics/metrics is damaged"):
        train(tmp_path, [1, 2])
