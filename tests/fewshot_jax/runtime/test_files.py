from pathlib import Path

from fewshot_jax.runtime import files


def test_a_tilde_is_the_home_folder_only_where_it_can_be(monkeypatch):
    monkeypatch.setenv("HOME", "/somewhere")
    assert files.user_path("~/1.jpg") == Path("/somewhere/1.jpg")
    assert files.user_path("~1.jpg") == Path("~1.jpg")


def test_the_longest_name_can_be_written(tmp_path):
    files.write(tmp_path / ("x" * 255), "text")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["text"]
