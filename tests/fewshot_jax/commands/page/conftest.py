import errno

import pytest

from fewshot_jax.commands.page import labels
from tests.fewshot_jax.commands.page import served


@pytest.fixture
def folder(tmp_path):
    return served.pictures(tmp_path / "photos")


@pytest.fixture
def client(folder):
    with served.running(folder) as client:
        yield client


@pytest.fixture
def fill_disk(monkeypatch):
    """Returns a function that fills the disk, and `monkeypatch.undo` makes room again."""

    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    return lambda: monkeypatch.setattr(labels.os, "fsync", refuse)
