"""The literal draws here came from PATNet's loader, and the rows from PyTorch's resizing."""

import numpy as np
import pytest

from fewshot_jax.data import benchmarks, chest_xray, coco_to_pascal, deepglobe, episodes, pascal
from fewshot_jax.data.splits import Line, Lists, pools
from fewshot_jax.errors import InputError
from fewshot_jax.reading.squashing import squash_mask, squash_picture
from fewshot_jax.segmentation.task import Segmentation
from tests.fewshot_jax import painter
from tests.fewshot_jax.data import folders

CYAN, YELLOW, BLUE, BLACK = (0, 255, 255), (255, 255, 0), (0, 0, 255), (0, 0, 0)
PICTURES, MASKS = "ISIC2018_Task1-2_Training_Input", "ISIC2018_Task1_Training_GroundTruth"
TABLE = b"ID,Class\nISIC_3,nevus\nISIC_1,nevus\nISIC_2,melanoma\nISIC_4,seborrheic_keratosis\n"


def opened(name, root, side="test", **values):
    return benchmarks.open_splits(folders.config(name, root, **values), side)[0]


def mask(path):
    """Its first row is just foreground, and the others just background."""
    return folders.save(path, 127 + folders.label_image(0, void=False))


def xrays(root, count=2):
    for i in range(count):
        folders.picture(root / f"CXR_png/CHNCXR_{i}_0.png")
        mask(root / f"masks/CHNCXR_{i}_0_mask.png")
    return root


def test_the_classes_take_turns_and_the_draws_are_patnets():
    sizes = 1867, 208, 519  # ISIC's.
    lines = [Line(str(i), c) for c, size in enumerate(sizes) for i in range(size)]
    lists = Lists(dict(enumerate("abc")), lines, pools(lines), in_turn=True)
    drawn = [(e.class_id, *e.queries, *e.supports) for e in episodes.released(lists, 1, 600, 0)]
    assert [*drawn[:3], drawn[-1]] == [
        (0, "1101", "1612"),
        (1, "84", "48"),
        (2, "19", "22"),
        (2, "470", "355"),
    ]


def test_deepglobe_is_cut_into_tiles_of_several_colours(tmp_path, monkeypatch):
    monkeypatch.setattr(deepglobe, "SCENES", 1)
    colours = np.full((150, 60, 3), CYAN, np.uint8)  # A tile has 25 × 10 pixels, and 4.8% are 12.
    colours[:13, 10], colours[:12, 20] = YELLOW, YELLOW
    colours[25:30, :10], colours[30:35, :10] = BLUE, BLACK
    colours[50:55, :10], colours[55, 0] = BLUE, BLACK
    folders.save(tmp_path / "train/7_mask.png", colours)
    folders.save(tmp_path / "train/7_sat.jpg", np.full_like(colours, (200, 90, 20)))
    folders.picture(tmp_path / "valid/8_sat.jpg")
    lists, records, *_ = opened("deepglobe", tmp_path)
    areas = {(i, lists.names[c]): records.read(i, c)[1].sum() for i, c in lists.lines}
    assert areas == {
        ("7_sat_01", "agriculture"): 13,
        ("7_sat_01", "urban"): 237,
        ("7_sat_10", "urban"): 150,
        ("7_sat_10", "water"): 50,
    }
    picture, _, void = records.read("7_sat_10", 1)
    np.testing.assert_allclose(picture, np.full((25, 10, 3), (200, 90, 20)), atol=3)
    assert (void.any(), lists.published, lists.test_episodes) == (False, True, 600)


def test_deepglobe_tiles_that_were_cut_beforehand(tmp_path, caplog):
    for c in range(1, 7):
        folders.picture(tmp_path / f"cut/{c}/test/origin/7_sat_0{c}.jpg")
        mask(tmp_path / f"cut/{c}/test/groundtruth/7_{'sat' if c % 2 else 'mask'}_0{c}.png")
    lists = opened("deepglobe", tmp_path).lists
    assert lists.lines == [(f"{c + 1}/7_sat_0{c + 1}", c) for c in range(6)]
    assert not lists.published
    assert "cut beforehand" in caplog.text


def test_isic_takes_its_classes_from_patnets_table(tmp_path, monkeypatch, served):
    folders.publish(monkeypatch, served, {"isic/class_id.csv": TABLE.replace(b"\n", b"\r\n")})
    (served / "isic/class_id.csv").write_bytes(TABLE)  # Git may have changed the line ends.
    for i, place in enumerate(["", "3", "1", ""], 1):
        folders.picture(tmp_path / "ISIC" / PICTURES / place / f"ISIC_{i}.jpg")
        mask(tmp_path / "ISIC" / MASKS / f"ISIC_{i}_segmentation.png")
    lists = opened("isic", tmp_path / "ISIC").lists
    assert {lists.names[c]: pool for c, pool in lists.pools.items()} == {
        "nevus": ["ISIC_1", "ISIC_3"],
        "seborrheic keratosis": ["ISIC_4"],
        "melanoma": ["ISIC_2"],
    }
    assert lists.published
    (tmp_path / "ISIC" / PICTURES / "ISIC_4.jpg").unlink()
    assert not opened("isic", tmp_path / "ISIC").lists.published
    with pytest.raises(InputError, match=r"(?s)class_id.csv: missing.*slei109/PATNet"):
        opened("isic", tmp_path / "ISIC", data__splits=str(tmp_path))


def test_chest_xrays_are_those_that_patnet_reads(tmp_path, monkeypatch):
    monkeypatch.setattr(chest_xray, "PICTURES", (2,))
    root = xrays(tmp_path / "Lung Segmentation")
    for name in ("CXR_png/CHNCXR_9_1", "CXR_png/MCUCXR_1_0", "masks/MCUCXR_1_0"):
        folders.picture(root / f"{name}.png")
    lists, records, *_ = opened("chest_xray", tmp_path)
    assert (lists.pools, lists.published) == ({0: ["CHNCXR_0_0", "CHNCXR_1_0"]}, True)
    assert records.read("CHNCXR_1_0", 0)[1].sum() == 16
    (root / "CXR_png/CHNCXR_1_0.png").unlink()
    with pytest.raises(InputError, match=r"CHNCXR_1_0\.png is missing"):
        opened("chest_xray", tmp_path)


@pytest.mark.parametrize("name", ["deepglobe", "isic", "chest_xray"])
def test_mistakes_are_explained(tmp_path, name):
    for values, message in [
        ({}, "Set data.root to the folder that you unpacked"),
        ({"fold": 1}, "has no folds"),
        ({"side": "train"}, "--mode=eval"),
    ]:
        with pytest.raises(InputError, match=message):
            opened(name, tmp_path, **values)


def test_coco_to_pascal_tests_the_classes_that_the_coco_fold_held_out(tmp_path):
    assert [" ".join(coco_to_pascal.class_names(f).values()) for f in range(4)] == [
        "aeroplane boat chair diningtable dog person",
        "bicycle bus horse sofa",
        "bird car pottedplant sheep train tvmonitor",
        "bottle cat cow motorbike",
    ]
    root = folders.voc(tmp_path, {"a": [0, 1], "b": [17]}, train="a", val="a\nb")
    assert opened("coco_to_pascal", root, fold=1).lists.lines == [("a", 1), ("b", 17)]


def test_the_real_lists_across_folds(samples):
    folder = str(samples / "splits")
    counts = [len(coco_to_pascal.published_lists(f, "test", folder).lines) for f in range(4)]
    assert counts == [817, 292, 438, 321]
    every = dict(enumerate(pascal.CLASSES))
    assert len(pascal.lists_of(every, "train", folder).lines) == 13680
    assert pascal.lists_of(every, "test", folder).test_episodes == sum(counts)


def test_pascal_trains_on_every_class_when_it_is_split_by_picture(tmp_path):
    root = folders.voc(tmp_path, {"a": [0, 19], "b": [0, 19]}, train="a", val="b")
    for side, id_ in [("train", "a"), ("test", "b")]:
        lists = opened("pascal", root, side, data__split="pictures").lists
        assert lists.lines == [(id_, 0), (id_, 19)]


def test_torchvision_smooths_pictures_and_takes_other_rows_of_masks():
    stripes = np.zeros((96, 96, 3), np.uint8)
    stripes[::3] = 255
    assert squash_picture(stripes, 32).max() == 0
    assert (squash_picture(stripes, 32, "torchvision")[1:-1] == 85).all()
    line = np.arange(1040)[:, None] == 13
    assert np.flatnonzero(squash_mask(line, 400, "torchvision")[:, 0]).tolist() == [5]
    assert not squash_mask(line, 400).any()


def test_the_protocol_follows_the_benchmark_and_reaches_the_pixels(tmp_path):
    config = folders.config("chest_xray", xrays(tmp_path), image_size=32)
    (task,) = Segmentation.open(config, "test")
    examples = task.for_testing()
    query = task.split.records.read(*examples.sampler(0).queries, 0)[0]
    assert (examples[0].pictures[1] == squash_picture(query, 32, "torchvision")).all()
    (row,) = task.rows([np.zeros((1, 1, 4, 4, 2), np.float32)], examples[0])
    assert (len(examples), row["fn"], row["tn"]) == (600, 34 * 400, 366 * 400)


@pytest.mark.slow
def test_a_trained_model_is_scored_by_the_benchmarks_name(tmp_path):
    painter.run(tmp_path / "run")
    flags = "--config.data.name=chest_xray", f"--config.data.root={xrays(tmp_path / 'data')}"
    report = painter.run(tmp_path / "scores", "--mode=eval", f"--model={tmp_path / 'run'}", *flags)
    assert (report["protocol"]["name"], [*report["per_class_dice"]]) == ("patnet", ["lung"])
    assert "the model was trained on scenes" in report["protocol"]["deviations"]


def test_fss_is_found_in_its_archives_folder(tmp_path):
    folders.fss(tmp_path / "fewshot_data/fewshot_data", "abc", 2)
    assert opened("fss", tmp_path).lists.pools == {2: ["c/1", "c/2"]}
