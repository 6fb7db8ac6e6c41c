import numpy as np
import pytest
from PIL import Image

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
        read("query class support\na 0 b\na 0 z\nb 1 a\na 0\na 20 b")
    assert str(error.value).splitlines()[1:-1] == [
        "  line 1: no fold has the class class",
        "  line 3: no test picture is called z",
        "  line 4: support a does not show bicycle, which is class 1 counting from 0",
        "  line 5: not `query class` and a support",
        "  line 6: no fold has the class 20",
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


def whole(root):
    return benchmarks.open_splits(folders.config("custom", root, data__split="all"), "test")[0]


def listed(split, text, path):
    path.write_text(text, encoding="utf-8")
    found = episode_files.read(path, split, 1)
    return [(*e.queries, split.lists.names[e.class_id], *e.supports) for e in found]


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("_background_\nnucleus\nunused\ncell wall", ["nucleus", "cell wall"]),
        ("nucleus\nunused\ncell wall", ["nucleus", "cell wall"]),
        (None, ["class 1", "class 3"]),
    ],
)
def test_a_voc_folder_has_stems_and_the_numbers_of_its_masks(tmp_path, table, names):
    root = folders.voc(tmp_path / "cells", dict.fromkeys(["a", "b", "café 1"], (0, 2)))
    (root / "class_names.txt").unlink()
    if table:
        (root / "class_names.txt").write_text(table)
    split, path = whole(root), tmp_path / "episodes"
    text = f'a 0 b\nJPEGImages\\a 2 b.JPG\n"cafe\u0301 1" "{names[1]}" JPEGImages/b'
    assert listed(split, text, path) == [
        ("JPEGImages/a", names[0], "JPEGImages/b"),
        ("JPEGImages/a", names[1], "JPEGImages/b"),
        ("JPEGImages/café 1", names[1], "JPEGImages/b"),
    ]
    with pytest.raises(
        InputError, match=f"(?s)no fold has the class 1.*0 {names[0]}, 2 {names[1]}"
    ):
        listed(split, "a 1 b", path)


def test_a_stem_that_several_pictures_have_needs_its_folder(tmp_path):
    split = whole(folders.fss(tmp_path / "pets", ["dog", "abe's_cat"], 2))
    text = "dog/1 1 dog/2\nabe's_cat/1 abe's_cat abe's_cat/2"
    assert [name for _, name, _ in listed(split, text, tmp_path / "a")] == ["dog", "abe's_cat"]
    with pytest.raises(InputError, match="1 may be abe's_cat/1 or dog/1"):
        listed(split, "1 dog dog/2", tmp_path / "a")


def test_all_of_a_folder_is_only_for_scoring(tmp_path):
    root = folders.voc(tmp_path, dict.fromkeys("abc", range(5)))
    assert len(whole(root).lists.lines) == 15
    for name, side, message in [("custom", "train", "none to train"), ("coco", "test", "custom")]:
        with pytest.raises(InputError, match=message):
            benchmarks.open_splits(folders.config(name, root, data__split="all"), side)


@pytest.mark.slow
@pytest.mark.parametrize("domain", ["cells", "streets"])
def test_real_folders_whose_classes_are_not_in_name_order(samples, domain):
    root = samples / "domains" / domain
    split, names = whole(root), (root / "class_names.txt").read_text().split()
    lines = map(str.split, (root / "episodes.txt").read_text().splitlines())
    found = episode_files.read(root / "episodes.txt", split, 5)
    for episode, (query, number, *_) in zip(found, lines, strict=True):
        assert split.lists.names[episode.class_id] == names[int(number)]
        labels = np.asarray(Image.open(root / f"SegmentationClass/{query}.png"))
        _, mask, _ = split.records.read(*episode.queries, episode.class_id)
        assert (mask == (labels == int(number) + 1)).all()
