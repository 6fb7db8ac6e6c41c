import os
import time

import pytest

from fewshot_jax.data import fingerprints
from fewshot_jax.data.fingerprints import fingerprint


@pytest.fixture
def reads(monkeypatch):
    paths, digest = [], fingerprints.content_digest
    monkeypatch.setattr(
        fingerprints, "content_digest", lambda path: paths.append(path) or digest(path)
    )
    return paths


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(fingerprints, "_SETTLING_NS", 0)


def test_it_follows_the_bytes_of_a_file_that_keeps_its_size_and_time(tmp_path, settled):
    path = tmp_path / "file"
    stamps = [fingerprint([path])]
    for content in ("", "a", "b"):
        time.sleep(0.02)  # A tick of the disk's clock.
        path.write_text(content)
        os.utime(path, (1, 1))
        stamps.append(fingerprint([path]))
    assert len({*stamps}) == 4


def test_a_copy_elsewhere_has_the_same_one(tmp_path):
    a, b, other = (tmp_path / name for name in ("a", "b", "other"))
    for path, content in ((a, "same"), (b, "same"), (other, "else")):
        path.write_text(content)
    assert fingerprint([a, other]) == fingerprint([b, other]) != fingerprint([other, b])


def test_untouched_files_are_read_once(tmp_path, reads, settled):
    (path := tmp_path / "file").write_text("a")
    assert fingerprint([path]) == fingerprint([path])
    assert reads == [path]


def test_a_file_that_was_just_written_is_read_again(tmp_path, reads):
    (path := tmp_path / "file").write_text("a")
    assert fingerprint([path]) == fingerprint([path])
    assert reads == [path, path]


def test_it_needs_no_cache_and_waits_for_no_pipe(tmp_path, monkeypatch, settled):
    os.mkfifo(pipe := tmp_path / "pipe")
    (tmp_path / "file").write_text("a")
    monkeypatch.setenv("FEWSHOT_CACHE", str(tmp_path / "file"))
    assert fingerprint([pipe]) == fingerprint([tmp_path / "missing"])
    assert fingerprint([pipe]) != fingerprint([tmp_path / "file"])
