import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

from fewshot_jax.errors import InputError
from fewshot_jax.reading import masks
from fewshot_jax.reading.masks import read_mask
from fewshot_jax.reading.pictures import Undecodable, picture_orientation, picture_shape

SHAPE = (96, 128)
ROWS, COLUMNS = np.indices(SHAPE)
A = np.hypot(ROWS - 40, COLUMNS - 36) < 26
B = (ROWS > 30) & (ROWS < 80) & (COLUMNS > 76) & (COLUMNS < 116)
V = ROWS > 88
BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (250, 50, 83), (0, 128, 0)
CLEAR, VOID = (0, 0, 0, 0), (224, 224, 192)
NOWHERE = np.zeros(SHAPE, bool)


def paint(background, a, b=None, v=None, dtype=np.uint8):
    values = [background if value is None else value for value in (background, a, b, v)]
    return np.array(values, dtype)[A + 2 * B + 3 * V]


def indexed(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette([channel for i in range(256) for channel in colours.get(i, (9, 9, i))])
    return image


def blur(array, radius=1.5):
    return np.asarray(Image.fromarray(array).filter(ImageFilter.GaussianBlur(radius)))


def jpeg(array, quality=75):
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, "jpeg", quality=quality)
    return Image.open(buffer)


def photo():
    grain = np.random.default_rng(0).normal(0, 12, (*SHAPE, 3))
    return (np.dstack([ROWS + 60, COLUMNS + 40, 200 - ROWS]) + grain).clip(0, 255).astype(np.uint8)


@pytest.fixture
def save(tmp_path):
    def save(content, name="l'été 1.PNG", **options):
        image = Image.fromarray(content) if isinstance(content, np.ndarray) else content
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return save


def check(labels, kind, expected, void=NOWHERE, wrong=0):
    assert (labels.kind, set(labels.masks)) == (kind, set(expected))
    for key, mask in expected.items():
        assert labels.masks[key].dtype == bool
        assert (labels.masks[key] != mask).sum() <= wrong
    np.testing.assert_array_equal(labels.void, void)


BINARY = {
    "1-bit": A,
    "0 and 1": paint(0, 1),
    "0 and 7": paint(0, 7),
    "0 and 255": paint(0, 255),
    "16-bit": paint(0, 65535, dtype=np.uint16),
    "dark colour": paint(BLACK, (0, 0, 90)),
    "colour on white": paint(WHITE, RED),
    "colour on a colour": paint((68, 1, 84), (253, 231, 36)),
    "opaque alpha": paint((*BLACK, 255), (*WHITE, 255)),
    "black on a layer": paint(CLEAR, (*BLACK, 255)),
    "faint on a layer": paint((*WHITE, 0), (*RED, 90)),
    "grey on a layer": paint((0, 0), (0, 255)),
    "cut from a photo": np.dstack([photo(), paint(0, 255)]),
    "palette of black and white": indexed(paint(0, 1), {0: BLACK, 1: WHITE}),
    "palette with white first": indexed(paint(1, 0), {0: WHITE, 1: BLACK}),
    "palette with white last": indexed(paint(1, 0), {0: RED, 1: WHITE}),
    "palette of greys": Image.fromarray(paint(0, 255)).convert("P"),
    "palette without colours": indexed(paint(0, 255), {0: BLACK, 255: BLACK}),
}
SOFT = {
    "soft": blur(paint(0, 255)),
    "feathered": blur(paint(0, 255), 4),
    "soft colour": blur(paint(BLACK, RED)),
    "soft on white": blur(paint(WHITE, GREEN)),
    "soft 16-bit": blur(paint(0, 255)).astype(np.uint16) * 257,
    "soft layer": np.dstack([paint(RED, RED), blur(paint(0, 255))]),
    "soft palette": Image.fromarray(blur(paint(BLACK, WHITE))).quantize(64),
    "few shades": blur(paint(0, 255), 0.6) // 85 * 85,
    "former JPEG": np.asarray(jpeg(paint(0, 255))),
}


@pytest.mark.parametrize("kind", ["auto", "binary"])
@pytest.mark.parametrize("name", [*BINARY, *SOFT])
def test_one_object_is_binary(save, name, kind):
    labels = read_mask(save((BINARY | SOFT)[name]), SHAPE, kind)
    check(labels, "binary", {1: A}, wrong=60 * (name in SOFT))


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize("values", [(0, 255), (BLACK, WHITE), (BLACK, RED), (WHITE, GREEN)])
def test_jpeg_masks_are_binary(values, quality):
    check(read_mask(jpeg(paint(*values), quality), SHAPE), "binary", {1: A}, wrong=20)


@pytest.mark.parametrize(
    "array",
    [
        A,
        A[..., None],
        A.astype(np.int64),
        A.astype(np.float32),
        A * 255.0,
        np.where(A, 0.6, 0.4),
        np.dstack([A, A, A]) * 1.0,
    ],
)
def test_arrays_are_binary(array):
    check(read_mask(array, SHAPE), "binary", {1: A})


def test_thin_smooth_strokes_are_binary():
    large = Image.new("L", (512, 384))
    ImageDraw.Draw(large).line([(20, 30), (480, 200), (100, 350)], 255, 8)
    strokes = np.asarray(large.reduce(4))
    check(read_mask(strokes, SHAPE), "binary", {1: strokes >= 128}, wrong=10)


def test_coloured_specks_on_a_white_object_are_no_classes():
    array = paint(BLACK, WHITE)
    array[40, 10], array[40, 62] = (255, 255, 0), (0, 0, 255)
    check(read_mask(array, SHAPE), "binary", {1: A}, wrong=1)


@pytest.mark.parametrize("kind", masks.KINDS)
@pytest.mark.parametrize("blank", [0, BLACK, CLEAR])
def test_blank_masks_have_no_class(save, blank, kind):
    labels = read_mask(save(paint(blank, blank)), SHAPE, kind)
    assert not labels.masks
    assert not labels.void.any()


@pytest.mark.parametrize(
    ("content", "a", "b"),
    [
        (paint(0, 1, 2, 255), 1, 2),
        (paint(0, 150, 90, 255), 150, 90),
        (paint(BLACK, (3, 3, 3), (4, 4, 4), WHITE), 3, 4),
        (paint(0, 300, 40000, 65535, np.uint16), 300, 40000),
        (indexed(paint(0, 7, 15, 255), {0: BLACK, 7: (128, 128, 128), 255: VOID}), 7, 15),
        (indexed(paint(0, 1, 2, 255), {0: WHITE, 1: RED, 2: GREEN, 255: BLACK}), 1, 2),
    ],
)
def test_ids_keep_their_values(save, content, a, b):
    check(read_mask(save(content), SHAPE), "ids", {a: A, b: B}, V)


def test_a_palette_keeps_a_single_id_and_void_alone(save):
    colours = {0: BLACK, 2: GREEN, 255: VOID}
    check(read_mask(save(indexed(paint(0, 2), colours), transparency=0), SHAPE), "ids", {2: A})
    check(read_mask(save(indexed(paint(0, 255), colours)), SHAPE), "ids", {}, A)


def test_negative_ids_are_void():
    check(read_mask(paint(0, 1, 2, -100, np.int64), SHAPE), "ids", {1: A, 2: B}, V)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=12, unique=True),
    st.integers(1, 5),
    st.sampled_from([np.uint8, np.uint16, np.int64, np.float32]),
)
def test_ids_survive_however_thin(ids, width, dtype):
    stripes = np.tile(np.repeat([0, *ids, 255], width), (9, 1)).astype(dtype)
    expected = {id_: stripes == id_ for id_ in ids}
    check(read_mask(stripes, stripes.shape), "ids", expected, stripes == 255)


@pytest.mark.parametrize(
    ("content", "a", "b"),
    [
        (paint(BLACK, RED, GREEN), RED, GREEN),
        (paint(BLACK, WHITE, RED), WHITE, RED),
        (paint(BLACK, (128, 0, 0), (64, 0, 0)), (128, 0, 0), (64, 0, 0)),
        (paint(WHITE, RED, GREEN), RED, GREEN),
        (paint(WHITE, RED, BLACK), RED, BLACK),
        (paint(CLEAR, (*RED, 255), (*WHITE, 255)), RED, WHITE),
        (indexed(paint(2, 0, 1), {0: RED, 1: GREEN, 2: BLACK}), RED, GREEN),
    ],
)
def test_each_colour_is_a_class(save, content, a, b):
    check(read_mask(save(content), SHAPE), "colours", {a: A, b: B})


def test_a_thin_line_of_its_own_colour_is_a_class():
    array = paint(BLACK, RED)
    array[2] = GREEN
    check(read_mask(array, SHAPE), "colours", {RED: A, GREEN: ROWS == 2})


def test_soft_edges_take_the_neighbouring_colour_not_a_similar_one():
    bright, dark = (255, 0, 0), (128, 0, 0)
    labels = read_mask(blur(paint(BLACK, bright, dark), 0.8), SHAPE)
    check(labels, "colours", {bright: A, dark: B}, wrong=90)
    assert not labels.masks[dark][:, :70].any()


@pytest.mark.parametrize("quality", [50, 90])
def test_colours_survive_jpeg(caplog, quality):
    labels = read_mask(jpeg(paint(BLACK, RED, GREEN), quality), SHAPE)
    assert "may be lost" in caplog.text
    green, red = sorted(labels.masks)
    np.testing.assert_allclose([red, green], [RED, GREEN], atol=4)
    check(labels, "colours", {red: A, green: B}, wrong=150)


@pytest.mark.parametrize("spoil", [jpeg, blur])
def test_a_thin_colour_is_not_lost_in_the_blur(spoil):
    mask = paint(BLACK, RED, GREEN)
    mask[90:92] = (0, 0, 255)
    with pytest.raises(InputError, match="too small or thin"):
        read_mask(spoil(mask), SHAPE)


def test_a_stated_kind_wins(save):
    palette = save(indexed(paint(0, 1, 2, 255), {0: BLACK, 1: RED, 2: GREEN, 255: VOID}))
    check(read_mask(palette, SHAPE, "colours"), "colours", {RED: A, GREEN: B}, V)
    check(read_mask(palette, SHAPE, "ids"), "ids", {1: A, 2: B}, V)
    check(read_mask(palette, SHAPE, "binary"), "binary", {1: A | B}, V)
    check(read_mask(paint(0, 7), SHAPE, "ids"), "ids", {7: A})
    check(read_mask(paint(0, 255), SHAPE, "ids"), "ids", {}, A)
    check(read_mask(paint(BLACK, RED), SHAPE, "colours"), "colours", {RED: A})


def test_a_label_map_replaces_the_background():
    labels = read_mask(paint(RED, BLACK, GREEN, VOID), SHAPE, "colours", background=RED)
    check(labels, "colours", {BLACK: A, GREEN: B}, V)


@pytest.mark.parametrize(
    ("array", "kind", "expected", "void"),
    [
        (paint(0, 255, 128), "ids", {128: B}, A),
        (paint(0, 255, 128), "colours", {WHITE: A, (128, 128, 128): B}, NOWHERE),
        (paint(0, 255, 127), "binary", {1: A}, NOWHERE),
        (paint(255, 0), "binary", {1: ~A}, NOWHERE),
        (paint(CLEAR, (*RED, 255), (*BLACK, 255)), "colours", {RED: A}, NOWHERE),
        (blur(paint(0, 255, 100), 0.7), "binary", {1: A | B}, NOWHERE),
    ],
)
def test_ambiguous_masks_are_refused_until_the_kind_is_stated(save, array, kind, expected, void):
    with pytest.raises(InputError, match=rf"été 1\.PNG is ambiguous.*data\.mask_kind.*{kind}"):
        read_mask(save(array), SHAPE)
    check(read_mask(save(array), SHAPE, kind), kind, expected, void, wrong=30)


@pytest.mark.parametrize("kind", masks.KINDS)
@pytest.mark.parametrize(
    "content",
    [
        photo(),
        photo()[..., 0],
        Image.fromarray(photo()).quantize(),
        np.where(A[..., None], photo(), 255),
    ],
    ids=["colour", "grey", "palette", "on white"],
)
def test_photos_are_refused(save, content, kind):
    with pytest.raises(InputError, match=r"été 1\.PNG looks like a photo.*swapped"):
        read_mask(save(content), SHAPE, kind)


@pytest.mark.parametrize(
    ("source", "kind", "message"),
    [
        (photo() / 255, "auto", "photo"),
        (photo()[..., 0] / 255, "auto", "photo"),
        (jpeg(paint(0, 3, 5)), "auto", "no longer ids"),
        (jpeg(paint(0, 255)), "ids", "no longer ids"),
        (paint(BLACK, RED), "ids", "colours, not ids"),
        (paint(0, 1, 2, dtype=np.uint16), "colours", "ids, not colours"),
        (A * 0.5, "ids", "fractions, not ids"),
        (A * 2.5, "auto", "neither ids nor probabilities"),
        (np.where(A, 7.5, -7.5), "auto", "from -7.5 to 7.5"),
        (np.where(A, np.nan, 0), "auto", "NaN"),
        (np.stack([A, B]), "auto", r"shape \(2, 96, 128\)"),
        (A[:0], "auto", "no pixels"),
        (A, "colors", "no mask kind"),
    ],
)
def test_other_faults_are_named(source, kind, message):
    with pytest.raises(InputError, match=message):
        read_mask(source, SHAPE, kind)


def test_a_cut_off_file_is_undecodable(save):
    path = save(paint(0, 255))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(Undecodable, match="été"):
        read_mask(path, SHAPE)


def test_too_many_classes_for_memory_are_refused(monkeypatch):
    monkeypatch.setattr(masks, "MAX_MASK_PIXELS", A.size)
    with pytest.raises(InputError, match="2 classes"):
        read_mask(paint(0, 1, 2), SHAPE)


@pytest.mark.parametrize("shape", [(96, 129), (94, 130), (48, 64), (289, 385)])
def test_masks_are_fitted_with_a_warning(save, caplog, shape):
    ids = paint(0, 1, 9, 255)
    resized = np.asarray(Image.fromarray(ids).resize(shape[::-1], Image.Resampling.NEAREST))
    labels = read_mask(save(ids), shape)
    check(labels, "ids", {1: resized == 1, 9: resized == 9}, resized == 255, wrong=60)
    (record,) = caplog.records
    assert record.name.startswith("fewshot_jax.")
    assert "été 1.PNG is 128 × 96" in record.getMessage()


@pytest.mark.parametrize(
    ("shape", "message"),
    [((96, 131), "another shape"), ((128, 128), "another shape"), ((128, 96), "sideways")],
)
def test_other_shapes_are_refused(save, shape, message):
    with pytest.raises(InputError, match=f"été 1.PNG is 128 × 96.*{message}"):
        read_mask(save(A), shape)


@pytest.mark.parametrize(("rows", "scale"), [(6, 100), (60, 10), (150, 5)])
def test_a_tiny_mask_is_not_stretched(rows, scale):
    mask = np.eye(rows, rows * 4 // 3, dtype=bool)
    with pytest.raises(InputError, match=rf"is {rows * 4 // 3} × {rows} and its .* too coarse"):
        read_mask(mask, (rows * scale, rows * scale * 4 // 3))


@pytest.mark.parametrize(("rows", "scale"), [(6, 4), (192, 5)])
def test_a_mask_that_is_fine_enough_is_stretched(rows, scale):
    mask = np.eye(rows, rows * 4 // 3, dtype=bool)
    found = read_mask(mask, (rows * scale, rows * scale * 4 // 3)).masks[1]
    np.testing.assert_array_equal(found, mask.repeat(scale, 0).repeat(scale, 1))


@pytest.mark.parametrize(("orientation", "turns"), [(6, 1), (8, -1)])
def test_masks_of_a_turned_picture_may_lie_either_way(save, caplog, orientation, turns):
    exif = Image.Exif()
    exif[274] = orientation
    picture = save(np.rot90(photo(), turns), "picture.jpg", exif=exif)
    shape, found = picture_shape(picture), picture_orientation(picture)
    stored = np.rot90(paint(0, 255), turns)
    check(read_mask(save(A), shape, orientation=found), "binary", {1: A})
    check(read_mask(save(stored, exif=exif), shape, orientation=found), "binary", {1: A})
    check(read_mask(save(stored), shape, orientation=found), "binary", {1: A})
    assert not caplog.records


def test_readers_import_without_jax_or_the_data_stack():
    code = "import sys, fewshot_jax.reading.labelme; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "grain", "tensorflow_datasets"} & set(loaded)
