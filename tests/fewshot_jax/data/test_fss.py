import shutil

import cv2
import numpy as np
import pytest

from fewshot_jax.data import benchmarks, fss
from fewshot_jax.errors import InputError
from fewshot_jax.segmentation import examples
from tests.fewshot_jax.data import folders

LISTS = {"fss/test.txt": b"owl\nabe's_flyingfish\n", "fss/trn.txt": b"owl\n"}


def opened(root, split="test", **values):
    return benchmarks.open_splits(folders.config("fss", root, **values), split)[0]


@pytest.fixture
def root(served, monkeypatch, tmp_path):
    """As many folders as make it the benchmark, whose lists are on the server."""
    folders.publish(monkeypatch, served, LISTS)
    for i in range(100):
        (tmp_path / f"fss/other{i}").mkdir(parents=True)
    return folders.fss(tmp_path / "fss", ["owl", "abe's_flyingfish"])


def test_published_lists(root):
    lists = opened(root).lists
    assert lists.names == {760: "abe's_flyingfish", 761: "owl"}
    assert [line.id for line in lists.lines[10:13]] == ["owl/1", "owl/10", "owl/2"]
    assert (lists.pools[761][1], lists.test_episodes, lists.published) == ("owl/2", 20, True)


def test_oddities_are_read_as_the_released_code_reads_them(root, caplog):
    soft = np.zeros((*folders.SHAPE, 4), np.uint8)  # Alpha is ignored, though it hides everything.
    soft[0, :4, :3] = [[127] * 3, [128] * 3, [255, 0, 0], [0, 255, 0]]
    folders.save(root / "owl/1.png", soft)
    folders.save(root / "owl/2.png", np.ones((*folders.SHAPE, 3), np.uint8))
    folders.picture(root / "owl/1.jpeg")
    records = opened(root).records
    assert np.argwhere(records.read("owl/1", 761)[1]).tolist() == [[0, 1], [0, 3]]
    assert len(records.classes) == 20
    assert caplog.messages[-1].endswith("empty:\n  owl/2.png")


def test_a_photo_of_another_size_as_a_mask_is_squashed_by_itself(root):
    grey = np.random.default_rng(0).integers(256, size=(41, 23), dtype=np.uint8)
    for i in range(1, 11):
        folders.save(root / f"owl/{i}.png", np.dstack([grey] * 3))
    config = folders.config("fss", root, image_size=32, train__steps=1, data__geometric=True)
    example = examples.for_testing(config, opened(root))[10]
    expected = cv2.resize(grey, (32, 32), interpolation=cv2.INTER_NEAREST) >= 128
    np.testing.assert_equal(example.masks[1], expected)

    # The same shapes on a picture's own scale must survive augmentation in the same place.
    top = np.repeat(np.uint8([[255], [0]]), 48, axis=0).repeat(64, axis=1)
    for i in range(1, 11):
        folders.save(root / f"owl/{i}.jpg", top)
        folders.save(root / f"owl/{i}.png", top[::4, ::2])
    example = examples.for_training(config, opened(root, "train"))[0]
    assert ((example.pictures[..., 0] > 128) == example.masks).mean() > 0.9


def test_a_damaged_benchmark_does_not_fall_back_to_its_own_lists(root):
    shutil.rmtree(root / "owl")
    (root / "abe's_flyingfish/3.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"11 of the 20.*\n.*fish/3\.png does not decode") as error:
        opened(root)
    assert str(error.value).count("is missing") == 20


def test_a_smaller_folder_is_divided_by_class(tmp_path, caplog):
    root = folders.fss(tmp_path, "abcdefghij", count=2)
    (root / "__MACOSX").mkdir()
    folders.picture(root / "j/3.jpeg")
    config = folders.config("fss", root)
    train, val, test = (s.lists for s in benchmarks.open_splits(config, "train", "val", "test"))
    assert ["".join(s.names.values()) for s in (train, val, test)] == ["abcdef", "gh", "ij"]
    assert test.pools == {8: ["i/1", "i/2"], 9: ["j/1", "j/2"]}
    assert (test.published, test.test_episodes) == (False, 4)
    assert caplog.text.count("not be comparable") == 1

    shutil.rmtree(root / "a")  # The same test pictures, under other numbers.
    assert opened(root).lists.pools == {7: ["i/1", "i/2"], 8: ["j/1", "j/2"]}
    folders.picture(root / "j/1.png", (5, 5))
    with pytest.raises(InputError, match=r"j/1: its picture is \(12, 16\) and its mask \(5, 5\)"):
        opened(root)


def test_a_root_one_level_too_high(tmp_path):
    folders.fss(tmp_path / "unpacked", "abc", count=1)
    with pytest.raises(InputError, match="the folder that holds the class folders"):
        opened(tmp_path)


def test_real_masks(samples):
    records = opened(samples / "FSS-1000", "train").records
    assert records.read("garlic/6", *records.classes["garlic/6"])[1].sum() == 6339


def test_the_real_lists_number_a_thousand_classes(samples):
    parts = [fss.published_lists(0, s, str(samples / "splits")) for s in ("train", "val", "test")]
    assert [c for lists in parts for c in lists.names] == list(range(1000))
    assert parts[0].epoch == 5200
