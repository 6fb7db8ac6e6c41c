import io
import struct
import warnings
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from fewshot_jax.errors import InputError
from fewshot_jax.reading.pictures import Undecodable, picture_shape, read_picture

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = RGB[..., 0]


def header(width, height):
    """Returns a PNG that states a size and has no pixels."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks
    )


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_pictures_are_upright(tmp_path, orientation, suffix):
    image = Image.fromarray(RGB)
    image.getexif()[274] = orientation
    path = tmp_path / f"picture.{suffix}"
    image.save(path, exif=image.getexif(), lossless=True)
    expected = np.asarray(ImageOps.exif_transpose(image))
    assert picture_shape(path) == expected.shape[:2]
    for source in (path, path.read_bytes(), Image.open(io.BytesIO(path.read_bytes()))):
        np.testing.assert_array_equal(read_picture(source), expected)


@pytest.mark.parametrize(
    ("array", "name"),
    [
        (GREY, "a.png"),
        (GREY.astype(np.uint16) * 257, "a.png"),
        (GREY.astype(np.uint16) * 257, "a.pgm"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "a.tif"),
        (GREY.astype(np.float32) / 255, "a.tif"),
    ],
)
def test_depth_is_scaled(tmp_path, array, name):
    Image.fromarray(array).save(tmp_path / name)
    np.testing.assert_array_equal(read_picture(tmp_path / name), np.dstack([GREY] * 3))


@pytest.mark.parametrize("source", [RGB, RGB / 255, RGB * 1.0, RGB.astype(int)])
def test_arrays_are_scaled(source):
    np.testing.assert_array_equal(read_picture(source), RGB, strict=True)


def test_cmyk_is_converted():
    assert read_picture(Image.new("CMYK", (1, 1), (0, 255, 255, 0))).tolist() == [[[255, 0, 0]]]


def test_transparency_shows_white():
    pixels = np.array([[[9, 9, 9, 0], [0, 100, 255, 51], [1, 2, 3, 255]]], np.uint8)
    expected = [[[255, 255, 255], [204, 224, 255], [1, 2, 3]]]
    assert read_picture(Image.fromarray(pixels)).tolist() == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("read", [read_picture, picture_shape])
@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
def test_the_pixel_limit_is_checked_before_decoding(tmp_path, read, side):
    (tmp_path / "huge.png").write_bytes(header(side, side))
    with pytest.raises(InputError, match=r"huge\.png.*limit of 80,000,000") as caught:
        read(tmp_path / "huge.png")
    assert not isinstance(caught.value, Undecodable)


def test_reading_never_touches_the_warnings_filters(tmp_path, monkeypatch):
    """Another thread would see the change, and could make it last."""
    Image.fromarray(RGB).save(tmp_path / "a.png")
    seen, pillows = [], Image.open
    monkeypatch.setattr(Image, "open", lambda *a: seen.append([*warnings.filters]) or pillows(*a))
    read_picture(tmp_path / "a.png")
    assert seen == [warnings.filters]


def test_the_shape_needs_only_the_header(tmp_path):
    (tmp_path / "a.png").write_bytes(header(30, 20))
    assert picture_shape(tmp_path / "a.png") == (20, 30)


@pytest.mark.parametrize("content", [b"", b"<html>", header(30, 20)])
def test_damaged_files_are_undecodable(tmp_path, content):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(Undecodable, match=r"a\.jpg does not decode"):
        read_picture(tmp_path / "a.jpg")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.jpg cannot be opened"):
        read_picture(tmp_path / "a.jpg")


@pytest.mark.parametrize("exif", [b"Exif\0\0garbage!", b"Exif\0\0II*\0"])
def test_damaged_exif_is_ignored(tmp_path, exif):
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(read_picture(tmp_path / "a.png"), pixels)
