"""Files as real tools wrote them."""

import cv2
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.errors import InputError
from fewshot_jax.reading import labelme
from fewshot_jax.reading.masks import Frame, read_mask
from fewshot_jax.reading.pictures import picture_shape, read_picture


def areas(labels):
    return {key: mask.sum() for key, mask in labels.masks.items()}


def read(path):
    return read_mask(path, picture_shape(path))


@pytest.mark.parametrize(
    ("name", "expected", "void"),
    [
        ("formats/zero-one-rgb/1.png", {1: 900}, 0),
        ("formats/zero-one-rgb/2.png", {1: 2582}, 0),
        ("FSS-1000/garlic/6.png", {1: 6339}, 0),
        ("formats/cvat/SegmentationClass/SSI1.png", {1: 26450}, 0),
        ("VOC2007/SegmentationClass/000032.png", {1: 4734, 15: 866}, 5355),
    ],
)
def test_areas(samples, name, expected, void):
    labels = read(samples / name)
    assert (areas(labels), labels.void.sum()) == (expected, void)


def test_roboflow_ids(samples):
    (path,) = samples.glob("formats/roboflow/frame_0014*_mask.png")
    found = areas(read(path))
    assert (len(found), found[7]) == (7, 227629)


def test_davis_is_fitted(samples, caplog):
    path = samples / "formats/davis/00005.png"
    labels = read_mask(path, picture_shape(path.with_suffix(".jpg")))
    assert {key: mask.shape for key, mask in labels.masks.items()} == {2: (480, 854)}
    assert "00005.png is 853 × 480" in caplog.text


def test_fss_masks_are_their_bright_half(samples):
    paths = sorted(samples.glob("FSS-1000/*/*.png"))
    assert paths
    for path in paths:
        bright = np.asarray(Image.open(path).convert("L")) >= 128
        np.testing.assert_array_equal(read(path).masks[1], bright, err_msg=str(path))


@pytest.mark.parametrize(
    "name", ["FSS-1000/garlic/6.jpg", "formats/jpeg/hopper_gray.jpg", "caltech/kangaroo/28.jpg"]
)
def test_photos_are_no_masks(samples, name):
    with pytest.raises(InputError, match="looks like a photo"):
        read(samples / name)


def test_labelme(samples):
    folder = samples / "formats/labelme"

    def read(stem, picture):
        return labelme.read(folder / f"{stem}.json", picture, Frame(picture_shape(picture)))

    primitives = read("primitives", folder / "primitives.jpg")
    assert set(primitives.masks) == {
        "rectangle",
        "circle",
        "polygon",
        "octagon",
        "line",
        "line_strip",
        "point",
    }
    people = read("2011_000003", folder / "2011_000003.jpg")
    assert set(people.masks) == {"person", "bottle"}
    assert people.void.any()
    inside = labelme.picture_inside(folder / "apc2016_obj3.json")
    assert read_picture(inside).shape[:2] == read("apc2016_obj3", inside).masks["shelf"].shape


def difference(a, b):
    return np.abs(read_picture(a).astype(np.int16) - read_picture(b)).mean()


def test_exif(samples):
    turned, upright = (samples / f"formats/exif/Landscape_{i}.jpg" for i in (6, 1))
    assert picture_shape(turned) == (1200, 1800)
    assert difference(turned, upright) < 5


def test_jpeg_modes(samples):
    folder = samples / "formats/jpeg"
    assert (
        difference(
            folder / "pil_sample_cmyk.jpg", cv2.imread(folder / "pil_sample_cmyk.jpg")[..., ::-1]
        )
        < 2
    )
    grey = folder / "hopper_gray.jpg"
    assert difference(grey, cv2.imread(grey)) < 1


def test_pngsuite_agrees_with_opencv(samples):
    paths = sorted(samples.glob("formats/pngsuite/*.png"))
    assert paths
    for path in paths:
        raw = np.atleast_3d(cv2.imread(path, cv2.IMREAD_UNCHANGED))
        values = raw / np.iinfo(raw.dtype).max
        alpha = values[..., 3:] if raw.shape[2] == 4 else 1
        expected = 255 * (values[..., :3][..., ::-1] * alpha + 1 - alpha)
        assert np.abs(read_picture(path) - expected).max() < 2, path
