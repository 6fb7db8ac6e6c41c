"""Pictures from microscopes, satellites, scanners and phones."""

import io
import sys

import imagecodecs
import numpy as np
import pillow_heif
import pydicom
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from fewshot_jax.errors import InputError
from fewshot_jax.reading import scans
from fewshot_jax.reading.masks import read_mask
from fewshot_jax.reading.pictures import Undecodable, picture_shape, read_picture

SCENE = np.random.default_rng(0).integers(0, 256, (40, 48, 3), np.uint8)
SCENE[:4], SCENE[-4:] = 0, 255
GREY = SCENE[..., [0, 0, 0]]
INFRARED = SCENE[..., 1:2] // 2 + 60
BANDS = {"photometric": "minisblack", "planarconfig": "contig"}
PLANES = {"photometric": "rgb", "planarconfig": "separate"}
GEO = (34735, "H", 4, (1, 1, 0, 0))


def spread(values, low, high, dtype=np.uint16):
    values = low + values / 255 * (high - low)
    return (values if np.dtype(dtype).kind == "f" else values.round()).astype(dtype)


def tiff(array, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, array, **options)
    return buffer.getvalue()


def dicom(values, space="MONOCHROME2", preamble=True, **tags):
    data, buffer = pydicom.Dataset(), io.BytesIO()
    data.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    data.set_pixel_data(values, space, 8 * values.itemsize)
    data.update(tags)
    if not preamble:
        del data.file_meta
    data.save_as(buffer, enforce_file_format=preamble, implicit_vr=not preamble)
    return buffer.getvalue()


def heic(array, orientation=1):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    picture = pillow_heif.from_pillow(Image.fromarray(array))
    picture.save(buffer, quality=-1, chroma=444, exif=exif.tobytes())
    return buffer.getvalue()


def check(source, expected, bands=None):
    assert_allclose(read_picture(source, bands), expected.astype(int), atol=1)
    if isinstance(source, bytes):
        assert picture_shape(source) == expected.shape[:2]


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (20, 1000, "u2"),
        (0, 16383, ">u2"),
        (29000, 31000, "u2"),
        (0, 65535, "u2"),
        (-1024, 3000, "i2"),
        (-32768, 32767, "i2"),
        (0, 4e9, "u4"),
        (0, 1, "f2"),
        (0, 0.02, "f4"),
        (90, 3100, "f4"),
        (-2.5, 4, "f8"),
    ],
)
def test_any_range_gives_the_scene(caplog, low, high, dtype):
    values = spread(SCENE, low, high, dtype)
    planes = values.transpose(2, 0, 1)
    check(values, SCENE)
    check(tiff(values[..., 0], compression="lzw"), GREY)
    check(tiff(values[..., 0], photometric="miniswhite"), 255 - GREY)
    check(tiff(values, photometric="rgb", compression="zstd", tile=(16, 16)), SCENE)
    check(tiff(planes, **PLANES), SCENE)
    check(tiff(planes, **PLANES, compression="deflate", bigtiff=True), SCENE)
    check(tiff(planes, **PLANES | {"photometric": "minisblack"}), SCENE)
    assert not caplog.records


@pytest.mark.parametrize("expected", [SCENE, GREY])
def test_a_dim_png_keeps_its_lower_bits(expected):
    values = spread(SCENE if expected is SCENE else SCENE[..., 0], 20, 4000)
    check(bytes(imagecodecs.png_encode(values)), expected)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 250), st.integers(64, 255), st.sampled_from(["u2", "i4", "f4", "f8"]))
def test_eight_bits_in_a_wider_type_stay_as_they_are(low, high, dtype):
    picture = spread(SCENE, low, high, np.uint8)
    wide = picture.astype(dtype)
    for values in (wide, wide / 255 if wide.dtype.kind == "f" else wide * 257):
        assert_array_equal(read_picture(values), picture)


def test_a_well_exposed_picture_is_not_stretched():
    check(spread(SCENE, 0.2, 0.71, "f4"), spread(SCENE, 51, 181, np.uint8))
    deep = spread(SCENE, 9000, 50000)
    for file in (tiff(deep), bytes(imagecodecs.png_encode(deep))):
        assert_array_equal(read_picture(file), Image.open(io.BytesIO(file)))


@pytest.mark.parametrize("high", [20, 4000])
def test_a_hot_pixel_does_not_darken_the_rest(high):
    values = spread(SCENE, 0, high)
    expected = (values / high * 255).round()
    values[-1, -1, 0] = 65535
    check(values, expected)


@pytest.mark.parametrize(
    ("value", "dtype", "declared"),
    [
        (np.nan, "f4", False),
        (np.inf, "f4", False),
        (-9999, "i2", False),
        (np.finfo("f4").min, "f4", False),
        (65535, "u2", True),
        (0, "u2", True),
    ],
)
@pytest.mark.filterwarnings("error")
def test_missing_data_is_black_and_sets_no_contrast(value, dtype, declared):
    values, expected = spread(SCENE, 500, 2000, dtype), SCENE.copy()
    values[:, :9], expected[:, :9] = value, 0
    tags = [(42113, "s", 0, str(value))] * declared
    check(tiff(values, photometric="rgb", extratags=tags), expected)


@pytest.mark.parametrize(("value", "shown"), [(0.0, 0), (0.5, 128), (np.nan, 0), (-3.0, 0)])
@pytest.mark.filterwarnings("error")
def test_a_blank_picture_is_read(value, shown):
    assert (read_picture(np.full((4, 4), value)) == shown).all()


@pytest.mark.parametrize(
    "save",
    [
        lambda four: tiff(spread(four, 60, 2000), **BANDS),
        lambda four: tiff(spread(four, 60, 2000)),  # This calls it alpha.
        lambda four: tiff(four, extratags=[GEO]),  # So does GDAL.
        lambda four: spread(four, 60, 2000),
    ],
)
def test_a_fourth_band_is_not_alpha(caplog, save):
    source = save(np.dstack([SCENE, INFRARED]))
    check(source, SCENE)
    assert "has 4 bands, and 1, 2 and 3 are read. Choose with --bands" in caplog.text


@pytest.mark.parametrize("tags", [[], [GEO]])
def test_true_alpha_shows_white(caplog, tags):
    alpha = np.broadcast_to(np.arange(48) > 9, (40, 48))[..., None]
    values = np.dstack([spread(SCENE, 60, 2000), alpha * np.uint16(65535)])
    check(tiff(values, extratags=tags), np.where(alpha, SCENE, 255))
    assert not caplog.records


@pytest.mark.parametrize(
    "save",
    [
        lambda bands: bands,
        tiff,
        lambda bands: tiff(bands, **BANDS),
        lambda bands: tiff(bands.transpose(2, 0, 1), imagej=True),
        lambda bands: tiff(bands.transpose(2, 0, 1), ome=True, metadata={"axes": "CYX"}),
    ],
)
def test_bands_are_chosen(caplog, save):
    eight = spread(np.dstack([SCENE, INFRARED])[..., [3, 2, 1, 3, 0, 3, 3, 3]], 60, 2000)
    source = save(eight)
    check(source, SCENE, (5, 3, 2))
    check(source, SCENE, "5, 3, 2")
    check(source, GREY, [5])
    check(source, SCENE * [1, 1, 0], np.array([5, 3]))
    assert not caplog.records
    with pytest.raises(InputError, match="no band 9, as it has 8"):
        read_picture(source, "9,3,2")


@pytest.mark.parametrize("bands", ["0,1,2", "red", (1, 2, 3, 4), [1.5], "1,,2", [-1]])
def test_bands_are_checked(bands):
    with pytest.raises(InputError, match="not one to three numbers"):
        read_picture(SCENE, bands)


def test_channels_first_is_not_taken_for_many_bands():
    with pytest.raises(InputError, match="channels last"):
        read_picture(SCENE.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (tiff(SCENE.transpose(2, 0, 1), imagej=True, metadata={"axes": "ZYX"}), GREY),
        (tiff(SCENE.transpose(2, 0, 1), photometric="minisblack", metadata=None), GREY),
        (tiff(np.stack([SCENE, GREY, GREY]).transpose(0, 3, 1, 2), imagej=True), SCENE),
        (dicom(SCENE.transpose(2, 0, 1).copy()), GREY),
    ],
    ids=["ImageJ", "plain", "hyperstack", "DICOM"],
)
def test_a_stack_gives_its_first_page_with_a_warning(caplog, source, expected):
    check(source, expected)
    assert "has several frames, and only the first is read" in caplog.text


def test_overviews_are_no_pages(caplog):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(SCENE, metadata=None)
        writer.write(SCENE[::2, ::2], metadata=None, subfiletype=1)
    check(buffer.getvalue(), SCENE)
    assert not caplog.records


def test_a_series_of_several_files_gives_the_one_that_is_named(tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="{z}.ome.tif">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z in range(2)
    )
    for z, values in enumerate([255 - GREY, GREY]):
        text = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{z}"><Image><Pixels DimensionOrder="XYZCT" '
            f'Type="uint8" SizeX="48" SizeY="40" SizeZ="2" SizeC="1" SizeT="1">{planes}</Pixels>'
            "</Image></OME>"
        )
        tifffile.imwrite(tmp_path / f"{z}.ome.tif", values[..., 0], description=text, metadata=None)
    check(tmp_path / "1.ome.tif", GREY)


@pytest.mark.parametrize("mode", ["L", "P", "CMYK"])
def test_an_uncompressed_tiff_may_lie_sideways(tmp_path, mode):
    stored = Image.fromarray(np.rot90(GREY[..., 0])).convert(mode)
    stored.save(tmp_path / "a.tif", tiffinfo={274: 6})
    check(tmp_path / "a.tif", GREY)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, 1)])
def test_heic_is_upright(orientation, turns):
    check(heic(np.rot90(GREY, turns), orientation), GREY)


@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (pydicom.uid.JPEGLosslessSV1, imagecodecs.ljpeg_encode),
    ],
)
def test_dicom_may_be_lossless_jpeg(syntax, encode, signed):
    values = spread(GREY[..., 0], -1000 * signed, 2000, "i2")
    data, buffer = pydicom.dcmread(io.BytesIO(dicom(values))), io.BytesIO()
    data.file_meta.TransferSyntaxUID, data.PixelRepresentation = syntax, signed
    data.PixelData = pydicom.encaps.encapsulate([bytes(encode(values.view("u2")))])
    data.save_as(buffer)
    check(buffer.getvalue(), GREY)


HOUNSFIELD = {"RescaleSlope": 2, "RescaleIntercept": -1024}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (dicom(spread(GREY[..., 0], 0, 4095)), GREY),
        (dicom(spread(GREY[..., 0], 0, 4095), preamble=False), GREY),
        (dicom(spread(GREY[..., 0], -900, 900, "i2"), "MONOCHROME1"), 255 - GREY),
        (dicom(SCENE, "RGB"), SCENE),
        (
            dicom(GREY[..., 0] + np.uint16(512), **HOUNSFIELD, WindowCenter=128, WindowWidth=256),
            np.minimum(2 * GREY.astype(int), 255),
        ),
        (dicom(spread(GREY[..., 0], 0, 4095), WindowCenter=0, WindowWidth=0), GREY),
    ],
    ids=["plain", "no preamble", "inverted", "colour", "window", "empty window"],
)
def test_dicom_is_as_viewers_show_it(source, expected):
    check(source, expected)


@pytest.mark.parametrize(
    ("module", "extra", "source"),
    [("pillow_heif", "heic", heic(GREY)), ("pydicom", "dicom", dicom(SCENE, "RGB"))],
    ids=["HEIC", "DICOM"],
)
def test_a_missing_extra_is_named(monkeypatch, module, extra, source):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install \"\.\[{extra}\]\"") as caught:
        read_picture(source)
    assert not isinstance(caught.value, Undecodable)


@pytest.mark.parametrize("share", [0.002, 0.05, 0.7])
@pytest.mark.parametrize(
    "source",
    [
        tiff(SCENE),
        tiff(SCENE / 2, photometric="rgb", compression="zstd"),
        heic(SCENE),
        dicom(SCENE, "RGB"),
    ],
    ids=["TIFF", "compressed", "HEIC", "DICOM"],
)
def test_a_cut_off_file_is_undecodable(source, share):
    with pytest.raises(Undecodable):
        read_picture(source[: int(share * len(source))])


def test_an_unknown_format_is_not_called_damaged(tmp_path):
    (tmp_path / "cells.czi").write_bytes(b"ZISRAWFILE" + bytes(200))
    with pytest.raises(Undecodable, match="its format is not one of those"):
        read_picture(tmp_path / "cells.czi")


def test_too_many_values_are_refused(monkeypatch):
    monkeypatch.setattr(scans, "MAX_VALUES", SCENE.size - 1)
    with pytest.raises(InputError, match="past the limit"):
        picture_shape(tiff(SCENE))


@pytest.mark.parametrize("dtype", ["u4", "i8", "f8"])
def test_a_mask_may_be_a_tiff_of_any_type(tmp_path, dtype):
    ids = np.tile(np.repeat([0, 1, 7], 16), (40, 1))
    (tmp_path / "a.tif").write_bytes(tiff(ids.astype(dtype), compression="lzw"))
    found = read_mask(tmp_path / "a.tif", ids.shape).masks
    assert_array_equal(found[1] + 7 * found[7], ids)


def test_a_mask_of_bands_is_refused(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff(SCENE[..., :2] // 128, **BANDS))
    with pytest.raises(InputError, match="has 2 bands"):
        read_mask(tmp_path / "a.tif", SCENE.shape[:2])


def test_dim_colour_in_jpeg_2000_keeps_its_depth():
    scene = np.repeat(np.arange(256, dtype=np.uint8), 12).reshape(32, 32, 3)
    for stored in (scene, scene.astype(np.uint16) * 8):
        assert np.array_equal(read_picture(imagecodecs.jpeg2k_encode(stored)), scene)


@pytest.mark.parametrize(("most", "step"), [(65535, 8), (65535, 257), (1020, 4)])
def test_colour_ppm_keeps_its_depth(most, step):
    scene = np.repeat(np.arange(256, dtype=np.uint8), 12).reshape(32, 32, 3)
    stored = (scene.astype(int) * step).astype(">u2").tobytes()
    assert_array_equal(read_picture(b"P6 32 32 %d\n" % most + stored), scene)
