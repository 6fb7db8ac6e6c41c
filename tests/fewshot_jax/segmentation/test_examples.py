import cv2
import numpy as np
import pytest

from fewshot_jax.config import flags, resolve
from fewshot_jax.data import benchmarks, loader, splits
from fewshot_jax.errors import InputError
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.segmentation import examples
from fewshot_jax.segmentation.task import Segmentation
from tests.fewshot_jax.data import folders


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """Class 0 is in another row of each picture, so a mask tells which picture it came from."""
    pictures = {str(i): (*[9] * i, 0) for i in range(6)}
    root = folders.voc(tmp_path_factory.mktemp("voc"), pictures, train="", val="\n".join(pictures))
    return benchmarks.open_splits(folders.config("pascal", root), "test")[0]


def config(**values):
    return folders.config("pascal", **{"image_size": 48, "train__steps": 7, **values})


def test_supports_come_first_and_the_truth_keeps_its_size(split):
    example = examples.for_testing(config(shots=2, eval__protocol="taft", eval__episodes=1), split)[
        0
    ]
    episode, masks, voids = example.truth
    assert (example.pictures.shape, example.pictures.dtype) == ((7, 48, 48, 3), np.uint8)
    rows = [int(id_) for id_ in episode.supports + episode.queries]
    assert [np.flatnonzero(mask[:, 0])[0] / 4 for mask in example.masks] == rows
    assert [np.flatnonzero(mask[:, 0]).item() for mask in masks] == rows[2:]
    assert [(void.shape, void.sum()) for void in voids] == [(folders.SHAPE, 16)] * 5
    assert not example.masks[:, -4:].any()  # To the model, void is background.


def test_squashing_is_that_of_opencv():
    assert examples.squash_mask(np.array([[0, 1, 0, 0]], bool), 2).tolist() == [[0, 0]] * 2
    assert examples.squash_mask(np.array([[0, 0, 1, 0]], bool), 2).tolist() == [[0, 1]] * 2
    picture = np.dstack([np.uint8([[0, 200]])] * 3)
    assert examples.squash_picture(picture, 4)[0, :, 0].tolist() == [0, 50, 150, 200]


@pytest.mark.parametrize("key", ["data__photometric", "data__geometric"])
def test_augmentation_is_pure_and_for_training_only(split, key):
    def pictures(make, order, **values):
        made = make(config(**values), split)
        return np.stack([made[i].pictures for i in order])

    on = pictures(examples.for_training, range(7), **{key: True})
    np.testing.assert_equal(
        on[::-1], pictures(examples.for_training, range(7)[::-1], **{key: True})
    )
    assert (on != pictures(examples.for_training, range(7))).any()
    tested = (pictures(examples.for_testing, range(7), **{key: value}) for value in (True, False))
    np.testing.assert_equal(*tested)


def test_counts(split):
    assert len(list(examples.for_training(config(train__batch_size=2), split))) == 14
    assert len(examples.for_testing(config(), split)) == 1000
    assert len(Segmentation(config(eval__validation_episodes=9), split).for_validation()) == 9
    assert len(Segmentation(config(eval__episodes=3), split).for_validation()) == 3
    assert examples.protocol_count("balanced", split) == 5 * 6000


@pytest.mark.parametrize("name", ["custom", "lite"])
def test_ones_own_data_is_scored_on_every_one_of_a_thousand_classes(split, name):
    lines = [splits.Line(f"{c}/{i}", c) for c in range(1000) for i in range(2)]
    lists = splits.Lists({c: str(c) for c in range(1000)}, lines, splits.pools(lines))
    made = examples.for_testing(resolve(flags.load_config(name)), split._replace(lists=lists))
    assert len({made.sampler(i).class_id for i in range(len(made))}) == 1000


def test_test_episodes_ignore_the_training_seed(split):
    def drawn(**values):
        return [
            e.truth.episode for e in examples.for_testing(config(eval__episodes=6, **values), split)
        ]

    assert drawn(seed=1) == drawn() != drawn(eval__seed=1)


def test_an_episode_file_replaces_the_sampler(split, tmp_path):
    path = tmp_path / "episodes.txt"
    path.write_text("4 0 2\n1 0 5\n")
    listed = examples.for_testing(config(eval__episode_file=str(path), eval__episodes=1), split)
    assert [example.truth.episode for example in listed] == [(0, ("2",), ("4",))]


def test_listed_episodes_with_too_few_supports_are_a_deviation(split, tmp_path):
    path = tmp_path / "episodes.txt"
    path.write_text("4 0 2\n1 0 5 2\n5 0 1\n")
    task = Segmentation(config(eval__episode_file=str(path), shots=2), split)
    described = task.protocol(ModelCard(task.settings, ["cat"], "last", 1), task.for_testing())
    assert "2 episodes have under 2 supports" in described["deviations"]


def test_several_queries_need_the_class_sampler(split):
    with pytest.raises(InputError, match=r"train\.sampler=classes"):
        examples.for_training(config(train__queries=2), split)
    made = examples.for_training(config(train__queries=2, train__sampler="classes"), split)
    assert len(made[0].pictures) == 3


@pytest.mark.parametrize(("threads", "start"), [(1, 0), (4, 0), (3, 1)])
def test_the_loader_keeps_the_order_from_any_start(split, threads, start):
    made = examples.for_training(config(data__geometric=True), split)
    with loader.groups(made, 3, threads, start) as groups:
        loaded = list(groups)
    assert [len(group) for group in loaded] == [3, 3, 1][start:]
    np.testing.assert_equal(
        [example.pictures for group in loaded for example in group],
        [made[i].pictures for i in range(3 * start, 7)],
    )


def test_opencv_is_serial_only_while_the_loader_is_open():
    before = cv2.getNumThreads()
    with loader.groups([1], 1, 1):
        assert cv2.getNumThreads() == 1
    assert cv2.getNumThreads() == before


@pytest.mark.parametrize("share", [slice(0, 2), slice(2, 4)])
def test_the_loader_reads_only_its_share(share):
    class Recorded(list):
        def __getitem__(self, index):
            read.append(index)
            return index

    read = []
    with loader.groups(Recorded(range(10)), 4, 2, share=share) as groups:
        loaded = list(groups)
    assert loaded == [list(range(10)[first : first + 4][share]) for first in (0, 4, 8)]
    assert sorted(read) == [index for group in loaded for index in group]


def test_a_share_of_an_episodes_pictures_is_read_alone_and_is_the_same(split, monkeypatch):
    settings = config(data__geometric=True, train__sampler="classes", train__queries=4)
    whole = examples.for_training(settings, split)[2]
    reads, read = [], split.records.read
    monkeypatch.setattr(split.records, "read", lambda *x: reads.append(x[0]) or read(*x))
    part = examples.for_training(settings, split, slice(3, 6))[2]
    assert reads == list(whole.truth.episode.queries[2:])
    np.testing.assert_equal(part.pictures[3:], whole.pictures[3:])
    np.testing.assert_equal(part.masks[3:], whole.masks[3:])


def test_collate_marks_its_padding(split):
    group = list(examples.for_testing(config(eval__episodes=3), split))
    batch = loader.collate(group, shots=1, episodes=2, pictures=3)
    assert batch.valid.tolist() == [[True, True, False]] * 3 + [[False] * 3]
    np.testing.assert_equal(batch.pictures[:3, :2], [example.pictures for example in group])
    np.testing.assert_equal(batch.masks.any((2, 3)), batch.valid)
