import logging

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from fewshot_jax.data import benchmarks, collection, records
from fewshot_jax.errors import InputError
from fewshot_jax.reading import pictures
from tests.fewshot_jax.data import folders
from tests.fewshot_jax.data.exports import Reading, blocks, classes, coco_json, pair, write
from tests.fewshot_jax.data.folders import picture, save


def opened(root, **values):
    return benchmarks.open_splits(folders.config("custom", root, **values), "train", "val", "test")


def names(split):
    return list(split.lists.names.values())


def ids(split):
    return {line.id for line in split.lists.lines}


def test_lists_of_file_names_divide_new_runs_and_leave_the_first_releases_alone(tmp_path):
    pictures = {id_: [0] for id_ in "abcdefgh"}
    undivided = opened(folders.voc(tmp_path, pictures))[0]
    lists = {"train": "a.jpg\nb.jpg", "val": "\n".join(f"{id_}.jpg" for id_ in "cdefgh")}
    train = opened(folders.voc(tmp_path, {}, **lists))[0]
    assert ids(train) == {"JPEGImages/a", "JPEGImages/b"} != ids(undivided)
    assert train.former.lines == undivided.lists.lines


def test_split_by_class(tmp_path):
    classes(tmp_path, a=2, b=2, c=2, d=2, e=2)
    train, val, test = opened(tmp_path)
    assert (names(train), names(test)) == (["b", "c", "d"], ["a", "e"])
    assert ids(val) == ids(test) == {"a/0", "a/1", "e/0", "e/1"}
    assert names(opened(tmp_path, fold=1)[2]) == ["b"]
    assert names(opened(tmp_path, data__test_classes="d,b")[0]) == ["a", "c", "e"]
    assert len(names(opened(tmp_path, data__split="pictures")[2])) == 5


def test_three_classes_are_split_by_picture(tmp_path):
    train, _, test = opened(classes(tmp_path, a=4, b=4, c=4, rare=1))
    assert names(train) == names(test) == ["a", "b", "c"]
    assert len(ids(train)) == len(ids(test)) == 6
    assert not ids(train) & ids(test)
    assert names(opened(tmp_path, data__test_classes="c")[0]) == ["a", "b"]


def test_every_class_can_be_scored_but_not_held_out_of_training(tmp_path):
    config = folders.config("custom", classes(tmp_path, a=2, b=2), data__test_classes="a,b")
    assert names(benchmarks.open_splits(config, "test")[0]) == ["a", "b"]
    with pytest.raises(InputError, match="Every class is held out"):
        benchmarks.open_splits(config, "train")[0]


def test_a_tools_division_is_followed_if_it_has_both_sides(tmp_path):
    assert len(ids(opened(classes(tmp_path, **{"train/a": 4}))[2])) == 2
    for part, stem in [("valid", "x"), ("valid", "y"), ("test", "z")]:
        pair(tmp_path / part / "a", stem)
    assert ids(opened(tmp_path)[2]) == {"valid/a/x", "valid/a/y", "test/a/z"}


def test_augmented_copies_stay_on_one_side(tmp_path):
    for i in range(24):
        pair(tmp_path, f"{i // 4}_jpg.rf.{i}")
    train, _, test = ({id_[0] for id_ in ids(split)} for split in opened(tmp_path))
    assert (len(train | test), train & test) == (6, set())


def test_a_mix_merges_classes(tmp_path):
    voc = folders.voc(tmp_path / "voc", {"a": [17, 0], "b": [0], "c": [0]})
    coco_json(tmp_path / "coco/a.json", {"a.jpg": [1], "b.jpg": [0]}, ["airplane", "couch"])
    for name in "ab":
        picture(tmp_path / f"coco/{name}.jpg")
    pets = classes(tmp_path / "pets", sofa=1, ant=2)
    train, _, test = opened(f"{voc}, {tmp_path / 'coco'},{pets}", data__test_classes="couch")
    assert (names(train), names(test)) == (["aeroplane", "ant"], ["sofa"])
    assert test.masks == "voc (voc), coco (coco), pets (folders)"
    areas = {line.id: test.records.read(*line)[1].sum() for line in test.lists.lines}
    assert areas == {"1/JPEGImages/a": 16, "2/a": 12, "3/sofa/0": 16}


def test_unnamed_classes_of_two_roots_stay_apart(tmp_path):
    for root in "ab":
        for stem in "12":
            pair(tmp_path / root, stem, blocks(2, 10))
    test = opened(f"{tmp_path}/a,{tmp_path}/b", data__split="pictures")[2]
    assert names(test) == ["a class 2", "a class 10", "b class 2", "b class 10"]


def test_unnamed_classes_of_two_roots_of_one_name_stay_apart(tmp_path):
    for root in "ab":
        for stem in "12":
            pair(tmp_path / root / "set", stem, blocks(1, 2))
    test = opened(f"{tmp_path}/a/set,{tmp_path}/b/set", data__split="pictures")[2]
    assert names(test) == ["set (2) class 1", "set (2) class 2", "set class 1", "set class 2"]


def test_drop_test_classes(tmp_path):
    folders.voc(tmp_path, {"a": [0, 1], "b": [1], "c": [0], "d": [1, 2]})
    train = opened(tmp_path, data__test_classes="aeroplane", data__drop_test_classes=True)[0]
    assert ids(train) == {"JPEGImages/b", "JPEGImages/d"}


def test_a_moved_folder_gives_the_same_lists(tmp_path):
    root = classes(tmp_path / "pets, mine", cat=6)
    before = opened(root)[0]
    (tmp_path / "disk").mkdir()
    after = opened(root.rename(tmp_path / "disk" / root.name))[0]
    assert (after.lists, after.masks) == (before.lists, before.masks)


def test_an_edited_table_prepares_again(tmp_path):
    folders.voc(tmp_path, {"a": [0], "b": [0]})
    for name in ("nut", "washer"):
        write(tmp_path / "class_names.txt", f"_background_\n{name}")
        assert names(opened(tmp_path)[0]) == [name]


def test_one_summary_also_from_prepared_records(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(records, "_SHARD_SIZE", 2)  # The first shard is left empty.
    classes(tmp_path, cat=7, dog=1)
    write(tmp_path / "cat/0.jpg", "not a picture")
    write(tmp_path / "cat/1.png", "")
    picture(tmp_path / "cat/bare.jpg")
    pair(tmp_path / "cat", "6", blocks(255, 255))
    for _ in range(2):
        caplog.clear()
        with caplog.at_level(logging.INFO, "fewshot_jax"):
            train = opened(tmp_path)[0]
        (summary,) = (r.message for r in caplog.records if r.name.startswith("fewshot_jax"))
        assert summary.splitlines()[:-1] == [
            f"{tmp_path}: folders layout, 6 pictures",
            "Classes, with their pictures (1): cat (5)",
            "Skipped, pictures without masks (1): cat/bare.jpg",
            "Skipped, files that do not decode (2): cat/0.jpg, cat/1.png",
            "Skipped, classes with too few pictures (1): dog (1)",
        ]
        assert [train.records.read(f"cat/{i}", 0)[1].sum() for i in (5, 6)] == [16, 32]
        monkeypatch.setattr(collection, "read_picture", None)


def test_nothing_usable_names_what_was_skipped(tmp_path):
    write(classes(tmp_path, cat=1) / "cat/0.jpg", "")
    with pytest.raises(InputError, match=r"(?s)do not decode \(1\): cat/0\.jpg.*No class has 2"):
        opened(tmp_path)


@pytest.mark.parametrize("suffix", ["jpg", "webp"])
def test_turned_photos_are_stored_as_they_are_and_read_upright(tmp_path, suffix):
    paths = {f"cat/{turn}": tmp_path / f"cat/{turn}.{suffix}" for turn in range(1, 9)}
    for turn, path in enumerate(paths.values(), 1):
        (exif := Image.Exif())[0x0112] = turn
        with Image.open(picture(path, folders.SHAPE[:: -1 if turn > 4 else 1])) as image:
            image.copy().save(path, exif=exif)
        save(path.with_suffix(".png"), blocks(255))
    prepared = opened(tmp_path, data__drawn_on="upright")[0].records
    for id_, path in paths.items():
        shown = np.asarray(ImageOps.exif_transpose(Image.open(path)))
        assert prepared.example(id_)["picture"] == path.read_bytes()
        assert prepared.picture_digest(id_) == records.array_digest(shown)
        np.testing.assert_equal(prepared.read(id_, 0)[:2], (shown, blocks(1)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: save(path, blocks(255, shape=(30, 16))), "another shape"),
        (lambda path: save(path, blocks(0, background=255)), "ambiguous"),
        (picture, "photo"),
    ],
)
def test_a_bad_mask_stops_at_once(tmp_path, monkeypatch, spoil, message):
    spoil(classes(tmp_path, cat=3) / "cat/0.png")
    read = []
    monkeypatch.setattr(
        collection, "read_picture", lambda *a: read.append(a[0]) or pictures.read_picture(*a)
    )
    with pytest.raises(InputError, match=rf"cat/0\.png.*{message}"):
        opened(tmp_path)
    assert len(read) == 1


def test_the_user_says_how_a_turned_picture_was_labelled(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    with Image.open(classes(tmp_path, cat=2) / "cat/0.jpg") as image:
        image.copy().save(tmp_path / "cat/0.jpg", exif=exif)
    upright, stored = (
        opened(tmp_path, data__drawn_on=frame)[0].records.read("cat/0", 0)[1]
        for frame in ("upright", "stored")
    )
    np.testing.assert_array_equal(upright, blocks(1))
    np.testing.assert_array_equal(stored, upright[::-1, ::-1])


def test_a_picture_past_the_limit(tmp_path):
    Image.new("1", (10_000, 9_000)).save(classes(tmp_path, cat=2) / "cat/big.png")
    save(tmp_path / "cat/big_mask.png", blocks(255))
    with pytest.raises(InputError, match=r"big\.png.*limit"):
        opened(tmp_path)


def test_unknown_and_several_layouts(tmp_path):
    picture(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=r"(?s)no known layout.*yolo: images/NAME"):
        opened(tmp_path)
    coco_json(folders.voc(tmp_path, {"b": [0]}) / "a.json", {"a.jpg": [0]})
    with pytest.raises(InputError, match="several layouts: voc, coco"):
        opened(tmp_path)
    assert Reading(tmp_path, "voc").names == ["aeroplane"]


@pytest.mark.parametrize(
    ("root", "values", "message"),
    [
        ("", {}, r"Set --config\.data\.root"),
        ("{0},{0}/gone", {}, "gone does not exist"),
        ("{0},{0}/", {}, "twice"),
        ("{0}", {"data__layout": "yolov8"}, "Choose from auto, folders"),
        ("{0}", {"data__layout": "yolo"}, "not in the yolo layout"),
        ("{0}", {"fold": 4}, "from 0 to 3"),
        ("{0}", {"data__split": "pictures", "data__test_classes": "a"}, "Unset it"),
    ],
)
def test_bad_settings(tmp_path, root, values, message):
    with pytest.raises(InputError, match=message):
        opened(root.format(classes(tmp_path, a=1)), **values)


def test_records_hold_the_chosen_bands(tmp_path):
    rng = np.random.default_rng(0)
    scenes = {f"roof/{i}": rng.integers(0, 256, (*folders.SHAPE, 5), np.uint8) for i in range(2)}
    for id_, bands in scenes.items():
        save(tmp_path / f"{id_}_mask.png", blocks(255))
        tifffile.imwrite(tmp_path / f"{id_}.tif", bands / 255, planarconfig="contig")
    for text, indices in [("5,3,2", [4, 2, 1]), (None, [0, 1, 2])]:
        config = folders.config("custom", tmp_path, data__split="all", data__bands=text)
        (split,) = benchmarks.open_splits(config, "test")
        for id_, bands in scenes.items():
            np.testing.assert_array_equal(split.records.read(id_, 0)[0], bands[..., indices])
