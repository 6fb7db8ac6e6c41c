import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.errors import InputError
from fewshot_jax.reading import labelme
from fewshot_jax.reading.masks import Frame
from fewshot_jax.reading.pictures import Undecodable
from tests import limits
from tests.fewshot_jax.data.folders import save

BLANK = np.zeros((40, 60, 3), np.uint8)
ROWS, COLUMNS = np.indices((40, 60))


def shape(label, kind, *points, **more):
    return {"label": label, "shape_type": kind, "points": points, **more}


def box(left, top, right, bottom):
    return (top <= ROWS) & (bottom >= ROWS) & (left <= COLUMNS) & (right >= COLUMNS)


def embed(array):
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, "png")
    return base64.b64encode(buffer.getvalue()).decode()


@pytest.fixture
def read(tmp_path):
    def read(*shapes, **fields):
        document = {"shapes": shapes, "imageHeight": 40, "imageWidth": 60, **fields}
        text = json.dumps(document, indent=1, ensure_ascii=False)
        (tmp_path / "a.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
        picture = labelme.picture_inside(tmp_path / "a.json") or BLANK
        return labelme.read(tmp_path / "a.json", picture, Frame((40, 60)))

    return read


@pytest.mark.parametrize(
    "item",
    [
        shape("café", "rectangle", (5, 10), (20, 30)),
        shape("cafe\u0301 ", "rectangle", (20.4, 10.2), (5.1, 30.3)),
        shape("café", "rectangle", (5, 10), (20, 10), (20, 30), (5, 30)),
        shape("café", "oriented_rectangle", (5, 10), (20, 10), (20, 30), (5, 30)),
        shape("café", None, (5, 10), (20, 10), (20, 30), (5, 30)),
        shape("café", "mask", (5.7, 10), (20.7, 30), mask=embed(np.ones((21, 16), np.uint8))),
    ],
)
def test_shapes_include_their_outline(read, item):
    np.testing.assert_array_equal(read(item).masks["café"], box(5, 10, 20, 30))


def test_a_circle_is_its_centre_and_a_point_on_it(read):
    mask = read(shape("a", "circle", (30, 20), (36, 28))).masks["a"]
    distance = np.hypot(ROWS - 20, COLUMNS - 30)
    assert mask[distance <= 10].all()
    assert not mask[distance > 11].any()


def test_an_embedded_mask_may_cross_the_edge(read):
    item = shape("a", "mask", (-2, -2), (2, 2), mask=embed(np.eye(5, dtype=bool)))
    assert np.argwhere(read(item).masks["a"]).tolist() == [[0, 0], [1, 1], [2, 2]]


def test_later_shapes_cover_earlier_ones(read):
    labels = read(
        shape("hidden", "rectangle", (1, 1), (3, 3)),
        shape("a", "rectangle", (0, 0), (30, 30)),
        shape("_background_", "rectangle", (5, 5), (9, 9)),
        shape("__ignore__", "rectangle", (25, 0), (35, 9)),
        shape("a", "rectangle", (50, 0), (99, 5)),
    )
    void = box(25, 0, 35, 9)
    assert list(labels.masks) == ["a"]
    expected = box(0, 0, 30, 30) & ~box(5, 5, 9, 9) & ~void | box(50, 0, 99, 5)
    np.testing.assert_array_equal(labels.masks["a"], expected)
    np.testing.assert_array_equal(labels.void, void)


def test_lines_and_points_have_labelmes_widths(read):
    masks = read(
        shape("line", "line", (2, 5), (30, 5)),
        shape("crack", "linestrip", (2, 30), (40, 30), (40, 10)),
        shape("point", "point", (53, 20)),
        shape("nothing", "polygon", (1, 1), (9, 9)),
    ).masks
    assert list(masks) == ["line", "crack", "point"]
    np.testing.assert_array_equal(masks["line"], box(2, 1, 30, 10))
    assert (masks["crack"][:, 10].sum(), masks["crack"][15].sum()) == (10, 10)
    assert masks["crack"][32, 42]  # The joint is rounded,
    assert not masks["crack"][22, 25]  # and the strip is not closed.
    assert masks["point"][20].sum() == masks["point"][:, 53].sum() == 11


@pytest.mark.parametrize(
    ("count", "reach", "message"),
    [(200_000, 3, "limit of 20,000"), (19_000, 900_000, "limit of 10,000,000 pixels")],
)
def test_a_jagged_polygon_is_refused_under_a_cap(tmp_path, count, reach, message):
    item = shape("a", "polygon", *((i, i % 2 * reach) for i in range(count)))
    document = {"shapes": [item], "imageHeight": 8000, "imageWidth": 100}
    (tmp_path / "a.json").write_text(json.dumps(document))
    code = "from fewshot_jax.reading.labelme import *; read(Path(sys.argv[1]), b'', Frame((1, 1)))"
    assert message in limits.refusal(code, tmp_path / "a.json", megabytes=400, seconds=5)


def scene(seed):
    blobs = np.random.default_rng(seed).integers(256, size=(8, 12, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(blobs).resize((60, 40)))


def next_frame():
    return np.where(box(0, 0, 12, 12)[..., None], scene(1), scene(0))


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize(
    ("name", "pixels", "belongs"),
    [
        ("copy.jpg", scene(0), True),
        ("notes.png", scene(0) // 2 + 60, True),  # Renamed with its JSON, and retouched.
        ("next.png", next_frame(), False),
        ("notes.png", scene(1), False),
        ("dogs/first.png", scene(1), False),
    ],
)
def test_a_file_must_belong_to_its_picture(tmp_path, inside, name, pixels, belongs):
    fields = {"imageData": embed(scene(0))} if inside else {}
    if not inside:
        save(tmp_path / "first.png", scene(0))
    item = shape("a", "rectangle", (5, 10), (20, 30))
    document = {"shapes": [item], "imageHeight": 40, "imageWidth": 60, "imagePath": "first.png"}
    (path := tmp_path / "notes.json").write_text(json.dumps(document | fields))
    picture = save(tmp_path / name, pixels)
    if belongs:
        assert labelme.read(path, picture, Frame((40, 60))).masks["a"].sum() == 16 * 21
    else:
        with pytest.raises(InputError, match=r"notes\.json was drawn on .* another picture"):
            labelme.read(path, picture, Frame((40, 60)))


def test_without_its_picture_a_file_goes_by_its_names(read, tmp_path):
    read(imagePath="C:\\photos\\Café.JPG")
    for picture in (tmp_path / "a.png", tmp_path / "cafe\u0301.png", scene(0)):
        labelme.read(tmp_path / "a.json", picture, Frame((40, 60)))
    with pytest.raises(InputError, match=r"drawn on 'Café\.JPG', which is another picture than"):
        labelme.read(tmp_path / "a.json", tmp_path / "b.png", Frame((40, 60)))


def test_the_embedded_picture_gives_a_missing_size(read):
    data, item = embed(BLANK[::2, ::2]), shape("a", "rectangle", (0, 0), (14, 19))
    found = read(item, imageHeight=None, imageWidth=None, imageData=data, imagePath="..\\b.jpg")
    np.testing.assert_array_equal(found.masks["a"], COLUMNS < 30)


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ("a", "no label"),
        (shape("", "polygon"), "no label"),
        (shape("a", "star", (1, 1)), "'star' is unknown"),
        (shape("a", "circle", (1, 1)), "two points"),
        (shape("a", "polygon", (1, None)), "pairs of numbers"),
        (shape("a", "circle", (1, 1), (1e12, 1)), "far outside"),
        (shape("a", "circle", (1, 1), (float("nan"), 1)), "far outside"),
        (shape("a", "mask", (1, 1), (2, 2), mask="abcd"), "mask does not decode"),
    ],
)
def test_a_bad_shape_is_named(read, item, message):
    with pytest.raises(InputError, match=rf"Shape 2 of .*a\.json.*{message}"):
        read(shape("a", "point", (1, 1)), item)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shapes": None}, "not a labelme file"),
        ({"imageHeight": None}, "imageHeight"),
        ({"imageHeight": 10**9}, "past the limit"),
        ({"imageData": "a"}, "does not decode"),
    ],
)
def test_a_bad_file_is_named(read, fields, message):
    with pytest.raises(InputError, match=rf"a\.json.*{message}"):
        read(**fields)


def test_deep_json_is_refused_and_not_skipped(tmp_path):
    (tmp_path / "a.json").write_text('{"shapes": ' + "[" * 100_000)
    with pytest.raises(InputError, match=r"a\.json is nested past the limit") as caught:
        labelme.read(tmp_path / "a.json", BLANK, Frame((40, 60)))
    assert not isinstance(caught.value, Undecodable)


def test_cut_off_json_is_undecodable(tmp_path):
    (tmp_path / "a.json").write_text('{"shapes": [')
    with pytest.raises(Undecodable, match=r"a\.json is not valid JSON"):
        labelme.read(tmp_path / "a.json", BLANK, Frame((40, 60)))
