import base64
import io

import cv2
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.errors import InputError
from fewshot_jax.inference import supports
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, RED, SIZE, bands, labelme, paletted

BLACK, WHITE = (0, 0, 0), (255, 255, 255)
PHOTO = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3), np.uint8)


def read_pairs(*pairs, kind="auto", names=None, size=SIZE, drawn_on="auto"):
    return supports.read(pairs, size, names or {}, kind, drawn_on)


def read(*masks, **options):
    return read_pairs(*((PHOTO, mask) for mask in masks), **options)


def stacked(result):
    """Returns the masks by class and shot."""
    ids = [id_ for id_, _ in result.legend.classes[1:]]
    return np.array([[s.mask(s.keys.get(id_, ()), SIZE) for s in result.shots] for id_ in ids])


def found(*masks, **options):
    """Returns each class's name and its area in each support, by id."""
    result = read(*masks, **options)
    areas = stacked(result).sum((2, 3)).tolist()
    return {i: (name, a) for (i, name), a in zip(result.legend.classes[1:], areas, strict=True)}


def saved(array, file_format, **options):
    Image.fromarray(array).save(buffer := io.BytesIO(), file_format, **options)
    return buffer


def test_binary_masks_of_any_spelling_are_one_class():
    masks = bands(0, 255), bands(0, 1), bands(0, 1) > 0, bands(0, 0.9, dtype=float)
    assert found(*masks, bands(BLACK, WHITE)) == {1: ("class 1", [512] * 5)}


def test_a_single_id_is_kept_and_void_is_not_foreground():
    masks = paletted(bands(0, 0, 15, 255), {}), bands(0, 15), bands(7, 0, 0, 0)
    assert found(*masks) == {7: ("class 7", [0, 0, 256]), 15: ("class 15", [256, 512, 0])}
    assert found(*masks, kind="binary") == {1: ("class 1", [256, 512, 256])}


def test_colours_are_numbered_in_their_own_order_and_kept_in_the_palette():
    masks = bands(BLACK, RED), bands(BLACK, BLACK, GREEN, RED)
    expected = {1: ("colour 20,220,20", [0, 256]), 2: ("colour 220,20,20", [512, 256])}
    assert found(*masks) == expected
    assert [read(*masks[::-1]).legend.colour(i) for i in range(3)] == [BLACK, GREEN, RED]


def test_a_black_class_gets_a_white_background():
    mask = np.pad(bands(BLACK, RED, shape=(24, 24)), [(4, 4), (4, 4), (0, 0)], constant_values=255)
    assert [read(mask).legend.colour(i) for i in range(3)] == [WHITE, BLACK, RED]


def test_soft_compressed_and_transparent_paint_keeps_its_colour():
    soft = cv2.GaussianBlur(bands(BLACK, GREEN), (5, 5), 1)
    jpeg = Image.open(saved(bands(BLACK, RED), "JPEG", quality=60))
    layer = bands((0, 0, 0, 0), (*BLUE, 200))
    result = read(soft, jpeg, layer, bands(BLACK, (222, 22, 22)))
    assert [result.legend.colour(i) for i in (1, 2, 3)] == [BLUE, GREEN, (222, 22, 22)]
    assert stacked(result).any((2, 3)).tolist() == [[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 1]]


def test_transparent_paint_on_stored_pixels_keeps_its_colour(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(PHOTO).save(picture := tmp_path / "a.png", exif=exif)
    result = read_pairs((picture, bands((0, 0, 0, 0), (*BLUE, 200))), drawn_on="stored")
    assert result.legend.colour(1) == BLUE
    np.testing.assert_array_equal(stacked(result)[0, 0], bands(1, 0))


def test_cut_outs_of_any_colour_are_one_class():
    cut_outs = [np.dstack([PHOTO // 2 + np.uint8(c), bands(0, 255)]) for c in ((99, 0, 0), 0)]
    assert found(*cut_outs) == {1: ("class 1", [512, 512])}


def test_close_but_exact_colours_stay_apart():
    assert len(found(bands(BLACK, (200, 0, 0)), bands(BLACK, (201, 0, 0)))) == 2


def test_palettes_are_kept_and_must_agree():
    first, second = paletted(bands(0, 1), {1: RED}), paletted(bands(0, 2), {1: BLUE, 2: GREEN})
    assert [read(first, second).legend.colour(i) for i in (1, 2, 9)] == [RED, GREEN, (9, 0, 9)]
    other = paletted(bands(0, 1), {1: GREEN})
    with pytest.raises(InputError, match=r"Id 1 is .* support 2, which is ambiguous.* mask_kind"):
        read(first, other)
    assert [len(found(first, other, kind=kind)) for kind in ("ids", "colours")] == [1, 2]


def test_labelme_labels_are_numbered_by_name_unless_a_name_has_an_id(tmp_path):
    a = labelme(tmp_path / "a.json", "dog", "cat", "__ignore__")
    b = labelme(tmp_path / "b.JSON", None, None, "dog", "dog")
    assert found(a, str(b)) == {1: ("cat", [256, 0]), 2: ("dog", [256, 512])}
    assert found(a, names={1: "ant", 12: "dog"}) == {2: ("cat", [256]), 12: ("dog", [256])}
    assert found(a, kind="binary") == {1: ("class 1", [512])}


def test_names_join_ids_colours_and_labels(tmp_path):
    masks = bands(0, 8), bands(BLACK, RED), labelme(tmp_path / "a.json", "café")
    with pytest.raises(InputError, match=r"class 8 and .* colour 220,20,20.*--name.* mask_kind"):
        read(*masks)
    names = {np.int64(8): "cafe\u0301", RED: "café", 9: "café"}
    assert found(*masks, names=names) == {8: ("café", [512, 512, 256])}


def test_a_colour_can_be_named_by_the_id_that_it_gets():
    assert found(bands(BLACK, RED), names={1: "tool"}) == {1: ("tool", [512])}
    both = found(bands(BLACK, BLACK, GREEN, RED), names={RED: "tool", 1: "tool"})
    assert both == {1: ("tool", [256]), 2: ("colour 20,220,20", [256])}


def test_a_name_that_misses_its_class_is_reported(caplog):
    read(bands(0, 255), names={1: "cat", 2: "dog"})
    assert not caplog.records
    read(bands(0, 255), names={255: "cat"})
    assert "No class got the name 'cat'. The supports hold class 1." in caplog.text


def test_a_labelme_file_is_checked_against_its_picture(tmp_path, caplog):
    Image.fromarray(PHOTO).save(picture := tmp_path / "a.png")
    read_pairs((picture, labelme(tmp_path / "b.json", "cat", imagePath="C:\\photos\\a.jpg")))
    read_pairs((picture, labelme(tmp_path / "a.json", "cat", imagePath="renamed.png")))
    assert not caplog.records
    with pytest.raises(InputError, match=r"drawn on 'b\.png', which is another picture"):
        read_pairs((picture, labelme(tmp_path / "b.json", "cat", imagePath="b.png")))
    with pytest.raises(InputError, match="another shape"):
        read_pairs((PHOTO[:16], tmp_path / "b.json"))


def test_a_labelme_file_serves_as_its_own_picture(tmp_path):
    data = base64.b64encode(saved(PHOTO, "PNG").getvalue()).decode()
    path = labelme(tmp_path / "a.json", "cat", imageData=data)
    np.testing.assert_array_equal(read_pairs((path, path)).shots[0].view.picture, PHOTO)
    with pytest.raises(InputError, match="no picture inside"):
        read_pairs((labelme(path, "cat"), path))
    with pytest.raises(InputError, match=r"file of labels, not a picture.*swapped"):
        read_pairs((path, PHOTO))


def test_a_sideways_mask_is_turned_with_its_picture():
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = Image.open(saved(np.rot90(PHOTO[:16]), "PNG", exif=exif))
    result = read_pairs((picture, np.rot90(bands(0, 1, shape=(16, 32)))))
    np.testing.assert_array_equal(stacked(result)[0, 0], bands(0, 1))


def test_a_support_that_marks_only_void_is_no_negative_example(tmp_path, caplog):
    assert found(bands(0, 1), bands(255), bands(0), kind="ids") == {1: ("class 1", [512, 0])}
    assert "mask of support 2 marks only void" in caplog.text
    cat, void = labelme(tmp_path / "a.json", "cat"), labelme(tmp_path / "b.json", "__ignore__")
    assert [shot.support for shot in read(void, cat).shots] == [1]


def test_a_files_name_does_not_change_the_advice(tmp_path):
    Image.fromarray(bands(0, 128, 255)).save(path := tmp_path / "swapped.png")
    with pytest.raises(InputError, match="as few colours as a mask"):
        read_pairs((bands(0, 255), path))


def test_a_tiny_object_does_not_vanish(caplog):
    mask = np.zeros((60, 60), bool)
    mask[2, 30:33] = True
    result = read_pairs((bands(RED, shape=mask.shape), mask))
    assert np.argwhere(stacked(result)[0, 0]).tolist() == [[1, 16], [1, 17]]
    assert "only 0.083%" in caplog.text


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ([], {}, "no supports"),
        ([PHOTO, bands(0, 1)], {}, "list of pairs"),
        (["a.jpg", "a.png"], {}, "list of pairs"),
        ([(PHOTO, None)], {}, "Support 1: .*not NoneType"),
        ([(PHOTO, bands(0, 1)), (bands(0, 255), PHOTO)], {}, "Support 2: .*swapped"),
        ([(bands(0, 255), bands(0, 128, 255))], {}, "as few colours as a mask.*swapped"),
        ([(PHOTO, bands(0, 128, 255))], {}, r"Set mask_kind to ids.*one object\.$"),
        ([(PHOTO, bands(0))] * 2, {}, "No support has any foreground"),
        ([(PHOTO, bands(0, 255))], {"kind": "ids"}, "only background or void.*mask_kind to binary"),
        ([(PHOTO, bands(0, 1))], {"kind": "colors"}, "mask_kind is 'colors'"),
        ([(PHOTO, bands(0, 1))], {"names": ["cat"]}, "must be a dict"),
        ([(PHOTO, bands(0, 1))], {"names": {"1": "cat"}}, "is no class"),
        ([(PHOTO, bands(0, 1))], {"names": {(0, 0, 256): "cat"}}, "is no class"),
        ([(PHOTO, bands(0, 1))], {"names": {1: " "}}, "name of 1 is empty"),
    ],
)
def test_faults_are_named(pairs, options, message):
    with pytest.raises(InputError, match=message):
        read_pairs(*pairs, **options)


@pytest.mark.parametrize(
    ("pictures", "mask", "ids"),
    [
        ("formats/zero-one-rgb/?.jpg", "{stem}.png", [1]),
        ("FSS-1000/garlic/*.jpg", "{stem}.png", [1]),
        ("formats/cvat/JPEGImages/*.jpg", "../SegmentationClass/{stem}.png", [1]),
        ("formats/davis/00005.jpg", "{stem}.png", [2]),
        ("formats/labelme/2011_000003.jpg", "{stem}.json", [1, 2]),
        ("formats/labelme/apc2016_obj3.json", "{stem}.json", [1, 2, 3, 4]),
        ("VOC2007/JPEGImages/000032.jpg", "../SegmentationClass/{stem}.png", [1, 15]),
    ],
)
def test_real_files_give_their_classes_and_are_refused_when_swapped(samples, pictures, mask, ids):
    pairs = [(p, p.parent / mask.format(stem=p.stem)) for p in sorted(samples.glob(pictures))]
    assert [id_ for id_, _ in read_pairs(*pairs, size=224).legend.classes] == [0, *ids]
    if pairs[0][0] != pairs[0][1]:
        with pytest.raises(InputError, match="swapped"):
            read_pairs(pairs[0][::-1])
