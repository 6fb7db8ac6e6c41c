import pytest

from fewshot_jax.data import published
from fewshot_jax.errors import InputError
from tests.fewshot_jax.data import folders

LISTS = {"fss/test.txt": b"a\nb\n", "fss/val.txt": b"c\n", "fss/trn.txt": b"d\n"}


def test_a_list_is_downloaded_once(served, monkeypatch):
    folders.publish(monkeypatch, served, LISTS)
    assert published.read(list(LISTS), None) == list(LISTS.values())
    (served / "fss/test.txt").unlink()
    assert published.read(["fss/test.txt"], None) == [b"a\nb\n"]


def test_a_damaged_cached_list_is_downloaded_again(served, monkeypatch, tmp_path):
    folders.publish(monkeypatch, served, LISTS)
    published.read(["fss/test.txt"], None)
    cached = tmp_path / "cache/splits/fss/test.txt"
    cached.write_bytes(b"a\n")
    assert published.read(["fss/test.txt"], None) == [cached.read_bytes()] == [b"a\nb\n"]


def test_a_wrong_download_is_refused_and_not_kept(served, monkeypatch, tmp_path):
    folders.publish(monkeypatch, served, LISTS)
    (served / "fss/val.txt").write_bytes(b"<html>Sign in to use this network</html>")
    with pytest.raises(InputError, match=r"127\.0\.0\.1.*val\.txt: wrong SHA-256"):
        published.read(list(LISTS), None)
    assert sorted(p.name for p in tmp_path.glob("cache/splits/fss/*")) == ["test.txt", "trn.txt"]


def test_a_failed_download_names_the_other_way(served):
    with pytest.raises(InputError, match=r"Could not download .*404.*data\.splits"):
        published.read(["fss/val.txt"], None)


def test_every_bad_list_in_a_folder_is_named(monkeypatch, tmp_path):
    folder = folders.publish(monkeypatch, tmp_path, LISTS)
    (tmp_path / "fss/test.txt").write_bytes(b"b\na\n")
    (tmp_path / "fss/val.txt").unlink()
    with pytest.raises(InputError, match=r"test\.txt: wrong SHA-256\n.*val\.txt: missing") as error:
        published.read(list(LISTS), folder)
    assert "trn.txt" not in str(error.value)


def test_a_windows_checkout_gives_the_same_lists(monkeypatch, tmp_path):
    folder = folders.publish(monkeypatch, tmp_path, LISTS)
    (tmp_path / "fss/test.txt").write_bytes(b"a\r\nb\r\n")
    assert published.read(["fss/test.txt"], folder) == [b"a\nb\n"]


def test_the_hashes_are_those_of_the_real_lists(samples):
    rows = [line.split() for line in (samples / "splits/SHA256SUMS").read_text().splitlines()]
    vats = {name: x for name, x in published.SHA256.items() if not name.startswith("isic/")}
    assert {name.removeprefix("./"): digest for digest, name in rows} == vats
