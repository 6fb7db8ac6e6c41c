from pathlib import Path

import pytest

from fewshot_jax.config import flags
from fewshot_jax.errors import InputError
from fewshot_jax.runtime import files

OWN = """
from vat_jax.config import default_config
def get_config():
    config = default_config()
    config.seed = 7
    return config
"""


@pytest.fixture(autouse=True)
def outside_a_clone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        *("pascal.yaml", "custom.py", "./custom.py", "./pascal", "pascal/", "pascal.v2"),
        *("configs/pascal.yaml", "configs/pascal", "mine/configs/pascal.py", "configs/other.py"),
        *("configs/__init__.py", "Pascal", ""),
    ],
)
def test_a_path_that_does_not_exist_is_an_error(name):
    with pytest.raises(
        InputError, match=r"There is no config .* names alone: adaptive, coco, custom"
    ):
        flags.load_config(name)


def test_a_broken_link_is_not_the_shipped_config():
    Path("configs").mkdir()
    Path("configs/pascal.py").symlink_to("moved.py")
    with pytest.raises(InputError, match="There is no config"):
        flags.load_config("configs/pascal.py")


def test_a_file_comes_before_the_shipped_config_and_a_folder_does_not():
    Path("custom").mkdir()
    for path in ("custom.py", "configs/custom.py"):
        files.write(Path(path), OWN)
        assert flags.load_config(path).seed == 7
    assert flags.load_config("custom").seed == 0
