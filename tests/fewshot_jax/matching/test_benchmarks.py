import jax
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.config import resolve
from fewshot_jax.data import loader
from fewshot_jax.errors import InputError
from fewshot_jax.matching import pf_pascal, pf_willow, spair, views
from fewshot_jax.matching.task import Matching
from fewshot_jax.models.model_folder import ModelCard
from tests import tiny
from tests.fewshot_jax.matching import folders
from tests.fewshot_jax.matching.folders import A, B


def opened(name, root, *splits, **values):
    config = resolve(tiny.config(name, [], data__root=str(root), **values))
    return config, *Matching.open(config, *splits)


@pytest.mark.parametrize("name", ["spair", "pf_pascal"])
def test_a_test_pair_is_squashed_with_its_common_points_and_boxes(name, tmp_path):
    _, test = opened(name, getattr(folders, name)(tmp_path), "test", image_size=120)
    (example,) = test.for_testing()
    assert test.classes == ["cat"]
    expected = [A * (2, 3), B * (3, 1.5)]
    np.testing.assert_allclose(example.keypoints.xy[example.keypoints.valid], np.vstack(expected))
    assert example.truth.annotation.boxes.reshape(2, 4).tolist() == [
        [12, 6, 108, 114],
        [3, 6, 117, 114],
    ]


def test_keypoints_stay_on_their_marks_through_mirroring_and_cropping(tmp_path):
    settings = {"image_size": 120, "data__photometric": False}
    _, train = opened("pf_pascal", folders.pf_pascal(tmp_path), "train", **settings)
    examples = train.for_training(3, slice(None))
    flips, firsts = [], set()
    for example in examples:
        points = example.truth.annotation.points
        for picture, (x, y) in zip(example.pictures, points.astype(int).mT, strict=True):
            assert (picture[y, x] > 200).all()
        assert (points[:, 0, 0] > points[:, 1, 0]).tolist() == [example.truth.pair.flip] * 2
        flips.append(example.truth.pair.flip)
        firsts.add(tuple(points[0, 0]))
    assert np.reshape(flips, (-1, 2)).sum(1).tolist() == [1] * 12  # Each epoch has both lines.
    assert len(firsts) > 4
    np.testing.assert_array_equal(examples[5].pictures, examples[5].pictures)


def test_the_shapes_that_fit_compiles_for_are_a_real_batchs(tmp_path):
    config, test = opened("spair", folders.spair(tmp_path), "test")
    batch = loader.collate([*test.for_testing()], shots=1, episodes=3)
    real = jax.eval_shape(lambda: {"keypoints": batch.keypoints})
    assert real == Matching.labels(config, batch.masks)
    assert batch.masks.shape == batch.pictures.shape[:-1]


def test_a_crop_keeps_the_box_and_a_keypoint_outside_it():
    box, points = np.array([[20.0, 10], [29.5, 19.5]]), np.array([[35.0, 15]])
    view = views.View(np.zeros((30, 40, 3), np.uint8), points, box)
    crops = [views.random_crop(view, np.random.default_rng(i)) for i in range(300)]
    assert {20 - crop.box[0, 0] for crop in crops} == {*range(21)}
    assert {crop.sides[0] - crop.points[0, 0] for crop in crops} == {*range(1, 6)}
    assert min(crop.sides[1] - crop.box[1, 1] for crop in crops) == 0.5


def test_a_folder_without_a_list_has_all_ordered_pairs_within_a_class(tmp_path, caplog):
    root = folders.pf_willow(tmp_path)
    folders.picture(root / "car(G)/unlabelled.png", 8, 8)
    _, train, test = opened("pf_willow", root, "train", "test", data__test_classes="duck(S)")
    assert (train.classes, test.classes) == (["car(G)"], ["duck(S)"])
    stems = [pair.source[-5] + pair.target[-5] for pair in test.records.pairs]
    assert stems == ["ab", "ac", "ba", "bc", "ca", "cb"]
    assert [view.points.tolist() for view in test.records.read(0)] == [A.tolist(), B.tolist()]
    assert "unlabelled.png" in caplog.text


@pytest.mark.parametrize(("separator", "point"), [(",", "."), (";", ","), ("\t", ".")])
def test_pf_willows_list_gives_ten_x_then_ten_y(tmp_path, separator, point):
    cells = ["PF-dataset/car(G)/a.png", r"PF-dataset\car(G)\b.png"]
    line = separator.join([*cells, *(f"{i}{point}5" for i in range(40))])
    path = folders.write(tmp_path / "test_pairs.csv", f"imageA{separator}imageB\r\n{line}\r\n")
    (pair,) = pf_willow.read_list(path)
    assert (pair.class_name, pair.source, pair.target) == ("car(G)", "car(G)/a.png", "car(G)/b.png")
    assert pair.annotate().points[:, 1].tolist() == [[1.5, 11.5], [21.5, 31.5]]


WILLOW = ["imageA", "imageB", *(f"{a}{i}" for a in ("XA", "YA", "XB", "YB") for i in range(1, 11))]


@pytest.mark.parametrize("order", [range(42), [42, *range(41, -1, -1)], [0, 1, *range(42, 1, -1)]])
def test_pf_willows_columns_are_found_by_name(tmp_path, order):
    rows = ["Image A", *WILLOW[1:], "note"], ["cat/a.png", "cat/b.png", *map(str, range(40)), "7"]
    text = "".join(",".join(row[i] for i in order) + "\n" for row in rows)
    (pair,) = pf_willow.read_list(folders.write(tmp_path / "test_pairs.csv", text))
    assert (pair.source, pair.target) == ("cat/a.png", "cat/b.png")
    assert pair.annotate().points[:, 1].tolist() == [[1, 11], [21, 31]]


def test_own_photos_are_upright_and_points_on_their_stored_pixels_are_refused(tmp_path):
    path = folders.pf_willow(tmp_path) / "car(G)/a.png"
    upright = np.asarray(Image.open(path))
    folders.store_sideways(path)
    _, test = opened("pf_willow", tmp_path, "test")
    np.testing.assert_array_equal(test.records.read(0)[0].picture, upright)
    folders.matlab(path.with_suffix(".mat"), pts_coord=A.T[::-1])
    with pytest.raises(InputError, match=r"a\.mat has points outside .* 60 × 40"):
        opened("pf_willow", tmp_path, "test")


def test_spair_unpacked_on_windows(tmp_path):
    (path,) = folders.spair(tmp_path).glob("PairAnnotation/test/*")
    path.rename(path.with_name(path.name.replace(":", "_")))
    _, test = opened("spair", tmp_path, "test")
    assert test.records.read(0)[1].points.tolist() == B.tolist()


HEADER = "source_image,target_image,class,flip\n"


@pytest.mark.parametrize(
    ("name", "file", "text", "cause"),
    [
        ("spair", "Layout/large/test.txt", "\n1-a-b\n", r"Line 2 .* not ID-SOURCE-TARGET:CLASS"),
        ("spair", "Layout/large/test.txt", "", "has no pairs"),
        ("spair", "Layout/large/test.txt", "2-2008_1-2008_2:cat", "No such file.*2-2008_1"),
        ("spair", "PairAnnotation/test/000001-2008_1-2008_2:cat.json", "{}", "src_kps"),
        ("spair", "JPEGImages/cat/2008_2.jpg", "text", "2008_2.jpg does not decode"),
        ("pf_pascal", "test_pairs.csv", "a.jpg,b.jpg,8\n", "no header"),
        ("pf_pascal", "test_pairs.csv", f"{HEADER}a.jpg,b.jpg,0,0", "Line 2 .* from 1 to 20"),
        ("pf_pascal", "test_pairs.csv", f"{HEADER}a.jpg,b.jpg,8,2", "Give 0 or 1"),
        ("pf_pascal", "test_pairs.csv", f"{HEADER}a.jpg,z.jpg,8,0", "z.jpg is missing"),
        ("pf_pascal", "Annotations/cat/b.mat", "text", "b.mat is damaged"),
        ("pf_willow", "test_pairs.csv", ",".join(WILLOW[:-1]), "Line 1 .* 0 columns named YB10"),
        ("pf_willow", "test_pairs.csv", "x/a.png,x/b.png,1,2", "Line 1 .* 10 x and 10 y"),
    ],
)
def test_faults_are_named(tmp_path, name, file, text, cause):
    folders.write(getattr(folders, name)(tmp_path) / file, text)
    with pytest.raises(InputError, match=cause):
        opened(name, tmp_path, "test")


@pytest.mark.parametrize(
    ("kps", "cause"), [(np.full((5, 2), np.nan), "visible in both"), (B, "5 keypoints .* 3")]
)
def test_pictures_whose_keypoints_do_not_pair_up_are_named(tmp_path, kps, cause):
    folders.matlab(folders.pf_pascal(tmp_path) / "Annotations/cat/b.mat", kps=kps)
    with pytest.raises(InputError, match=f"b.jpg: .*{cause}"):
        opened("pf_pascal", tmp_path, "test")


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "only test pairs"),
        ({"data__test_classes": "duck"}, r"Choose from .* duck\(S\)"),
        ({"data__test_classes": "duck(S), car(G)"}, "every class"),
        ({"shots": 5}, "no use for these keys.*\n  shots=5"),
        ({"eval__length": "bbox"}, "Choose from auto, image, box"),
        ({"eval__alphas": (10.0,)}, "from 0 to 1"),
        ({"data__name": "pascal"}, "Choose from spair"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, values, cause):
    with pytest.raises(InputError, match=cause):
        opened("pf_willow", folders.pf_willow(tmp_path), "train", **values)


def test_the_protocol_names_each_departure_from_the_papers(tmp_path):
    config, test = opened("pf_willow", folders.pf_willow(tmp_path), "test")
    card = ModelCard(resolve(tiny.config("pf_pascal", [])), ["cat"], "last", 1)
    assert test.protocol(card, range(900))["published"]
    test = Matching(config.replace({"eval.length": "image", "eval.size": "original"}), test.records)
    card = ModelCard(resolve(tiny.config("spair", [])), ["cat"], "last", 1)
    assert test.protocol(card, range(12))["deviations"] == [
        "12 pairs, not 900",
        "eval.length is image, not keypoints",
        "scored at size original, not 512",
        "the model was trained on spair, not pf_pascal",
    ]


def test_scoring_a_folders_training_classes_is_named(tmp_path, caplog):
    config, test = opened("pf_willow", folders.pf_willow(tmp_path), "test")
    card = ModelCard(config, ["car(G)", "cat"], "last", 1)
    assert test.protocol(card, range(900))["deviations"] == [
        "the model was trained on pf_willow, not pf_pascal",
        "the model was trained on the test classes car(G)",
    ]
    assert "trained on these test classes: car(G)" in caplog.text

    config, test = opened("pf_pascal", folders.pf_pascal(tmp_path / "pascal"), "test")
    assert test.protocol(ModelCard(config, test.classes, "last", 1), range(299))["published"]


def test_pairs_are_known_by_their_pictures_and_keypoints(tmp_path):
    roots = [folders.pf_willow(tmp_path / name) for name in ("first", "copy", "drawn", "marked")]
    picture = min(roots[2].glob("*/*.png"))
    with Image.open(picture) as image:
        image.point(lambda level: 255 - level).save(picture)
    folders.matlab(roots[3] / "car(G)/a.mat", pts_coord=A.T + 1)
    config, test = opened("pf_willow", roots[0], "test")
    others = [opened("pf_willow", root, "test")[1] for root in roots[1:]]
    assert {part.names_digest for part in others} == {test.names_digest}
    assert [part.contents == test.contents for part in others] == [True, False, False]

    card = ModelCard(config, ["cat"], "last", 1, None, frozenset({min(test.pictures)}))
    named = f"the model was trained on 1 of the {len(test.pictures)} test pictures"
    assert named in test.protocol(card, range(900))["deviations"]


def test_the_real_pair_lists(samples):
    folder = samples / "pair-lists"
    config = resolve(tiny.config("pf_pascal", [], data__splits=str(folder / "pf-pascal")))
    train, val, test = (pf_pascal.read_pairs(config, folder, s) for s in ("train", "val", "test"))
    assert [*map(len, (train, val, test))] == [pf_pascal.TRAINING_PAIRS, 308, pf_pascal.TEST_PAIRS]
    assert [sum(pair.flip for pair in pairs) for pairs in (train, val, test)] == [1470, 0, 0]
    assert len({pair.class_name for pair in test}) == 20
    assert (train[1].class_name, train[1].target) == ("bus", "JPEGImages/2009_001354.jpg")
    assert test[0].files[0] == folder / "Annotations/aeroplane/2011_001407.mat"

    points, boxes = spair.read_annotation(folder / "spair-pair.json")
    assert points[:, 2].tolist() == [[330, 127], [416, 173]]
    assert boxes[0].tolist() == [[210, 34], [475, 250]]
