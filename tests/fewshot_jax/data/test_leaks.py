"""No test picture, and no copy of one, reaches training or supports itself."""

import itertools
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.data import benchmarks, episode_files
from fewshot_jax.errors import InputError
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.runtime import files
from fewshot_jax.segmentation import examples
from fewshot_jax.segmentation.task import Segmentation
from tests.fewshot_jax import painter
from tests.fewshot_jax.data import folders
from tests.fewshot_jax.data.exports import blocks, classes, labelme_json, pair, write


def opened(root, **values):
    return benchmarks.open_splits(folders.config("custom", root, **values), "train", "test")


def ids(lists):
    return {line.id for line in lists.lines}


def met(episodes):
    """Every picture in these examples' episodes, as query or as support."""
    drawn = map(episodes.sampler, range(len(episodes)))
    return {id_ for episode in drawn for id_ in episode.supports + episode.queries}


def test_a_class_is_held_out_under_each_of_its_names(tmp_path):
    names = ["airplane", "bus", "cat", "dog", "Aeroplanes"]
    root = folders.voc(tmp_path, {f"{c}{i}": [c] for c in range(5) for i in range(2)})
    (root / "class_names.txt").write_text("\n".join(["_background_", *names]))
    train, test = opened(root)
    assert {*test.lists.names.values()} == {"airplane", "Aeroplanes", "dog"}
    assert {*train.lists.names.values()} == {"bus", "cat"}


def test_a_picture_of_a_test_class_is_not_trained_on_under_another(tmp_path):
    shown = {"a": [0, 1], "b": [0, 2], "c": [0]} | dict.fromkeys("def", (1, 2, 3))
    train, test = opened(folders.voc(tmp_path, shown))
    assert ids(test.lists) == {f"JPEGImages/{id_}" for id_ in "abc"}
    assert ids(train.lists) == {f"JPEGImages/{id_}" for id_ in "def"}
    assert ids(train.former) == {f"JPEGImages/{id_}" for id_ in "abdef"}


@pytest.mark.parametrize("sampler", ["lines", "classes"])
def test_pictures_that_all_show_every_class_are_shared_out(tmp_path, sampler):
    root = folders.voc(tmp_path, dict.fromkeys("abcdefghi", range(5)))
    values = {"train__sampler": sampler, "train__steps": 200, "train__absent": 0.2}
    config = folders.config("custom", root, **values)
    train, test = benchmarks.open_splits(config, "train", "test")
    trained = met(examples.for_training(config, train))
    tested = met(examples.for_testing(config, test))
    assert (len(trained), len(tested), trained & tested) == (4, 5, set())
    assert (list(train.lists.pools), list(test.lists.pools)) == ([1, 2, 3], [0, 4])


@pytest.mark.verify
def test_real_pictures_with_several_classes(samples):
    train, test = opened(samples / "VOC2007")
    assert len(ids(train.former) & ids(test.lists)) > 80
    assert not ids(train.lists) & ids(test.lists)
    assert len(train.lists.pools) + len(test.lists.pools) == 20


def test_an_exact_copy_under_another_class_is_not_trained_on(tmp_path):
    classes(tmp_path, a=2, b=3, c=2, d=2)
    with Image.open(tmp_path / "a/0.jpg") as image:
        image.save(tmp_path / "b/0.bmp")  # Other bytes, and the same pixels.
    (tmp_path / "b/0.jpg").unlink()
    train, test = opened(tmp_path)
    assert (ids(test.lists), train.lists.pools[1]) == ({"a/0", "a/1"}, ["b/1", "b/2"])
    assert train.former.pools[1] == ["b/0", "b/1", "b/2"]


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    """Twelve photos in three roots. The letter after `photo` tells them apart."""
    folder = tmp_path_factory.mktemp("copied")
    for i, letter in enumerate("abcdefghijkl"):
        pair(folder / "own/cat", f"photo{letter} (1)")
        for n, part in enumerate(("train", "train", "valid" if i % 2 else "train")):
            pair(folder / "export" / part / "cat", f"photo{letter}-1-_jpg.rf.{n}{i}")
        pair(folder / "backup/cat", f"old photo{letter}")
        shutil.copy(
            folder / f"own/cat/photo{letter} (1).jpg", folder / f"backup/cat/old photo{letter}.jpg"
        )
    return folder


def photos(named):
    return {id_.partition("photo")[2][0] for id_ in named}


@pytest.mark.parametrize("roots", ["export", "own,backup", "own,export,backup"])
def test_copies_stay_on_one_side_and_never_support_each_other(copied, roots):
    paths = ",".join(str(copied / root) for root in roots.split(","))
    config = folders.config("custom", paths, train__steps=100)
    train, test = benchmarks.open_splits(config, "train", "test")
    trained, tested = photos(ids(train.lists)), photos(ids(test.lists))
    assert (len(trained | tested), trained & tested) == (12, set())
    assert ids(train.lists) | ids(test.lists) == train.records.classes.keys()
    for drawn in (examples.for_training(config, train), examples.for_testing(config, test)):
        assert all(
            not photos(e.supports) & photos(e.queries) for e in map(drawn.sampler, range(99))
        )


def test_a_released_run_keeps_the_tools_division(copied):
    train, _ = opened(copied / "export")
    assert ids(train.former) == {id_ for id_ in train.records.classes if id_.startswith("train")}


def test_rows_say_which_pictures_are_copies(copied):
    config = folders.config("custom", f"{copied}/own,{copied}/backup", image_size=32)
    (test,) = Segmentation.open(config, "test")
    episodes = test.for_testing()
    for example in map(episodes.__getitem__, range(8)):
        truth = example.masks[None, 1:].astype(float)
        (row,) = test.rows([np.stack([0 * truth, truth], -1)], example)
        named = [row.get("originals", {}).get(i, i) for i in (row["query"], *row["supports"])]
        assert all(id_.startswith("1/") for id_ in named)


def test_files_of_one_name_are_not_copies(tmp_path):
    pair(classes(tmp_path, a=4, b=4) / "a", "0_jpg.rf.1")  # Of which 0.jpg cannot be known.
    train, _ = opened(tmp_path)
    assert (train.lists.originals, train.former) == ({}, None)


def test_copies_of_one_picture_are_too_few_for_a_class(tmp_path):
    for i in range(5):
        pair(tmp_path / "cat", f"a_jpg.rf.{i}")
    with pytest.raises(InputError, match=r"(?s)one with it: 4.*cat \(1\).*2 different pictures"):
        opened(tmp_path)


def test_a_benchmarks_own_lists_know_their_duplicates(tmp_path):
    root = folders.voc(tmp_path, dict.fromkeys("abc", (0,)), train="", val="a\nb\nc")
    shutil.copy(root / "JPEGImages/a.jpg", root / "JPEGImages/b.jpg")
    config = folders.config("pascal", root)
    drawn = examples.for_testing(config, benchmarks.open_splits(config, "test")[0])
    assert all("c" in e.supports + e.queries for e in map(drawn.sampler, range(50)))


def test_an_episode_file_may_not_give_the_answer_away(tmp_path):
    root = classes(tmp_path / "pets", a=3, b=2, c=2, d=2)
    shutil.copy(root / "a/0.jpg", root / "a/1.jpg")
    for i in range(2):
        pair(root / "a", f"x_jpg.rf.{i}")
    lines = ["a/0 0 a/2", "a/2 0 a/0 a/2", "a/0 0 a/1", "a/x_jpg.rf.0 0 a/x_jpg.rf.1", "b/0 0 a/0"]
    _, test = opened(root)
    trained = {test.records.picture_digest("b/0")}
    with pytest.raises(InputError) as error:
        episode_files.read(write(tmp_path / "episodes", "\n".join(lines)), test, 1, trained)
    assert str(error.value).splitlines()[1:-1] == [
        "  line 2: support a/2 is the query itself",
        "  line 3: support a/1 is a copy of the query a/0",
        "  line 4: support a/x_jpg.rf.1 is a copy of the query a/x_jpg.rf.0",
        "  line 5: b/0 is a training picture",
    ]


def test_a_released_run_that_leaked_goes_on_and_says_so(tmp_path):
    root = folders.voc(tmp_path / "voc", dict.fromkeys("abcdef", range(4)))
    flags = ["--config.data.name=custom", f"--config.data.root={root}"]
    assert painter.run(tmp_path / "new", *flags)["protocol"]["pictures"] == "unseen pictures"

    # What version 1 recorded: every picture, under each training class.
    shutil.copytree(tmp_path / "new", tmp_path / "old")
    saved = json.loads((tmp_path / "old/config.json").read_text())
    lines = [(f"JPEGImages/{id_}", c) for id_ in "abcdef" for c in (1, 2, 3)]
    digests = {"weights": saved["digests"]["weights"], "data": files.digest([False, lines])}
    write(
        tmp_path / "old/config.json", json.dumps(saved | {"format_version": 1, "digests": digests})
    )
    for steps in (5, 6):
        report = painter.run(tmp_path / "old", *flags, f"--config.train.steps={steps}")
        assert (report["step"], report["protocol"]["seen_pictures"]) == (steps, 3)
        assert (
            "the model was trained on 3 of the 3 test pictures" in report["protocol"]["deviations"]
        )


def test_training_on_an_augmented_copy_counts_as_seeing_the_picture(copied):
    config = folders.config("custom", copied / "export")
    (test,) = Segmentation.open(config, "test")
    lists, records, *_ = test.split
    trained = frozenset([records.picture_digest(lists.lines[0].id)])
    card = ModelCard(config, ["cat"], "last", 1, training_pictures=trained)
    assert test.protocol(card, test.for_testing())["seen_pictures"] == 3


def test_a_benchmarks_own_lists_keep_copies_of_test_pictures_out_of_training(tmp_path):
    shown = dict.fromkeys(["a_jpg.rf.1", "a_jpg.rf.2", "a_jpg.rf.3", "b", "c", "d", "e"], (0, 5))
    sets = {"train": "a_jpg.rf.1\nb\nd\ne", "val": "a_jpg.rf.2\na_jpg.rf.3\nc"}
    root = folders.voc(tmp_path, shown, **sets)
    shutil.copy(root / "JPEGImages/c.jpg", root / "JPEGImages/b.jpg")
    train, test = benchmarks.open_splits(folders.config("pascal", root), "train", "test")
    assert (ids(train.lists), ids(train.former)) == ({"d", "e"}, {*sets["train"].split()})
    assert test.lists.originals == {"a_jpg.rf.3": "a_jpg.rf.2"}


def test_a_model_is_scored_on_listed_pictures_unless_it_trained_on_them(tmp_path):
    own, other = (classes(tmp_path / name, a=2, b=2, c=2, d=2) for name in ("own", "other"))
    folders.picture(other / "b/fresh.jpg").replace(other / "b/0.jpg")
    custom = "--config.data.name=custom"
    painter.run(tmp_path / "run", custom, f"--config.data.root={own}", "--config.train.steps=1")
    listed = write(tmp_path / "episodes", "b/0 0 a/0")
    flags = [custom, "--mode=eval", f"--config.eval.episode_file={listed}"]
    flags.append(f"--model={tmp_path / 'run'}")
    report = painter.run(tmp_path / "scores", *flags, f"--config.data.root={other}")
    assert report["protocol"]["episodes"] == 1
    with pytest.raises(SystemExit, match="b/0 is a training picture"):
        painter.run(tmp_path / "scores", *flags, f"--config.data.root={own}")


def test_on_all_of_a_folder_a_file_decides_which_pictures_are_tested(tmp_path):
    root = classes(tmp_path / "pets", a=2, b=2, c=2, d=2)
    config = folders.config("custom", root, data__split="all")
    (train,) = Segmentation.open(folders.config("custom", root), "train")
    card = ModelCard(config, train.classes, "last", 1, training_pictures=train.pictures)
    for text, seen in [(None, 6), ("a/0 a a/1", 0), ("b/0 b b/1", 2)]:
        path = text and str(write(tmp_path / "episodes", text))
        (test,) = Segmentation.open(config.replace({"eval.episode_file": path}), "test")
        assert test.protocol(card, test.for_testing(train.pictures))["seen_pictures"] == seen


def test_a_class_that_is_called_after_its_folder_is_known_by_its_pictures(tmp_path):
    def opened_as(name):
        return Segmentation.open(folders.config("custom", tmp_path / name), "train", "test")

    for name, i in itertools.product(("cracks", "other"), range(6)):
        folders.picture(tmp_path / name / f"images/{name}{i}.jpg")
        folders.save(tmp_path / name / f"masks/{name}{i}.png", blocks(255))
    train, _ = opened_as("cracks")
    card = ModelCard(train.settings, train.classes, "last", 1, None, train.pictures)
    (tmp_path / "cracks").rename(tmp_path / "cracks_v2")
    for name, verdict in [("cracks_v2", "seen classes"), ("other", "unknown")]:
        _, test = opened_as(name)
        assert test.protocol(card, test.for_testing())["classes"] == verdict


def test_a_released_run_knows_its_data_without_labelmes_strokes(tmp_path):
    for id_, labels in {"a": "xy", "b": "xy", "c": "yz", "d": "z", "e": "zy"}.items():
        folders.picture(tmp_path / f"{id_}.jpg")
        path = labelme_json(tmp_path / f"{id_}.json", f"{id_}.jpg", *labels)
        document = json.loads(path.read_text())
        for shape in document["shapes"]:
            if shape["label"] == "x" or (id_, shape["label"]) == ("e", "y"):
                shape |= {"shape_type": "point", "points": [[13, 10]]}
        write(path, json.dumps(document))
    (train,) = Segmentation.open(
        folders.config("custom", tmp_path, data__test_classes="z"), "train"
    )
    # There y was class 0, and only a, b and c showed it.
    assert train.former.names_digest == files.digest([False, [(id_, 0) for id_ in "abc"]])


def test_equal_lists_of_training_and_validation_pictures_are_named(tmp_path):
    folders.voc(tmp_path, {id_: [0, 9] for id_ in "abc"}, train="a\nb\nc", val="a\nb\nc")
    with pytest.raises(InputError, match="Every training picture is also a test picture"):
        benchmarks.open_splits(folders.config("pascal", tmp_path), "train", "test")
