import pytest

from fewshot_jax.data import benchmarks, episode_files, episodes
from fewshot_jax.errors import InputError
from tests.fewshot_jax.data import folders


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    pictures = {"a": (0,), "b": (0, 1), "c": (0, 1)}
    root = folders.voc(tmp_path_factory.mktemp("voc"), pictures, train="", val="a\nb\nc")
    return benchmarks.open_splits(folders.config("pascal", root), "test")[0]


@pytest.fixture
def read(split, tmp_path):
    def read(text, shots=1, encoding="utf-8"):
        (tmp_path / "episodes.txt").write_bytes(text.encode(encoding))
        return episode_files.read(tmp_path / "episodes.txt", split, shots)

    return read


def test_round_trip(split, read):
    drawn = episodes.released(split.lists, 2, 9, 0)
    assert read(episode_files.to_text(drawn), 2) == drawn


def test_first_supports_of_this_folds_classes_as_windows_saves_them(read):
    assert read("\ufeffa\t0  c b \r\n\r\nx 7 y\r\nb 01 c") == [
        (0, ("c",), ("a",)),
        (1, ("c",), ("b",)),
    ]


def test_a_line_with_fewer_supports_than_shots_keeps_those_it_has(read, caplog):
    assert read("a 0 c b\nb 1 c", 2) == [(0, ("c", "b"), ("a",)), (1, ("c",), ("b",))]
    assert "1 episodes" in caplog.text


def test_every_faulty_line_is_named(read):
    with pytest.raises(InputError) as error:
        read("query class support\na 0 b\na 0 z\nb 1 a\na 0\n")
    assert str(error.value).splitlines()[1:-1] == [
        "  line 1: not `query class` and a support",
        "  line 3: no test picture z",
        "  line 4: support a does not show bicycle, which is class 1 counting from 0",
        "  line 5: not `query class` and a support",
    ]


def test_files_that_cannot_be_scored(read, split, tmp_path):
    with pytest.raises(InputError, match="no episode of this fold"):
        read("x 7 y\n")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read("a 0 b\n", encoding="utf-16")
    with pytest.raises(InputError, match="does not exist"):
        episode_files.read(tmp_path / "other.txt", split, 1)


def test_the_real_file(samples):
    root = samples / "VOC2007"
    opened = (
        benchmarks.open_splits(folders.config("pascal", root, fold=f), "test")[0] for f in range(4)
    )
    assert sum(len(episode_files.read(root / "episodes.txt", s, 1)) for s in opened) == 296
