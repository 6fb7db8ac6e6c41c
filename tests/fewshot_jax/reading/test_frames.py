"""Frames of videos, stacks and animations: by number, and in order."""

import struct
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from fewshot_jax.errors import InputError
from fewshot_jax.reading import sequences
from fewshot_jax.reading.pictures import picture_shape, read_picture
from tests.fewshot_jax.reading.test_scans import dicom

NOISE = np.random.default_rng(0).integers(0, 256, (5, 48, 64, 3), np.uint8)
GREYS = NOISE[..., 0]
CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "FFV1", ".webm": "VP80"}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def film(name, pictures, rate=25):
    path, size = Path(name), pictures[0].shape[1::-1]
    code = cv2.VideoWriter.fourcc(*CODECS[path.suffix])
    writer = cv2.VideoWriter(str(path.absolute()), cv2.CAP_FFMPEG, code, rate, size)
    for picture in pictures:
        writer.write(np.ascontiguousarray(picture[..., ::-1]))
    writer.release()
    return path


def counting(count):
    """Each frame's number is in red bits on its left. The noise makes frames most of the file."""
    pictures = np.resize(NOISE, (count, *NOISE.shape[1:]))
    bits = np.arange(1, count + 1)[:, None] >> np.arange(48) // 8 & 1
    pictures[:, :, :32] = bits[..., None, None] * (255, 0, 0)
    return pictures


def number(picture):
    return (picture[4::8, 8, 0] > 127) @ 2 ** np.arange(6)


def every(path):
    with sequences.Reader() as reader:
        yield from map(reader.read, sequences.in_file(Path(path))[0])


def index_first(path):
    """Moves an MP4's index before its frames, as files for the web have it."""
    data = path.read_bytes()
    frames, index = data.index(b"mdat") - 4, data.rindex(b"moov") - 4
    moved, table = bytearray(data[index:]), data.rindex(b"stco") - index + 8
    for at in range(table + 4, table + 4 + 4 * int.from_bytes(moved[table : table + 4]), 4):
        moved[at : at + 4] = (int.from_bytes(moved[at : at + 4]) + len(moved)).to_bytes(4)
    path.write_bytes(data[:frames] + moved + data[frames:index])


@pytest.mark.parametrize("suffix", CODECS)
def test_a_video_gives_its_frames_in_order_and_by_number(suffix, caplog):
    path = film(f"café 12:30{suffix}", counting(8))
    assert [*map(number, every(path))] == [*range(1, 9)]
    assert sequences.in_file(path)[1] == 25
    assert number(read_picture(Path(f"{path}#5"))) == 5
    assert not caplog.records
    assert number(read_picture(path)) == 1
    assert "only the first is read" in caplog.text
    with pytest.raises(InputError, match="ends after frame 8"):
        read_picture(Path(f"{path}#9"))


@pytest.mark.parametrize("filler", [b"", b"\0"], ids=["cut", "unfilled"])
@pytest.mark.parametrize("suffix", CODECS)
def test_a_video_that_ends_early_gives_the_frames_before_its_error(suffix, filler):
    path, seen = film(f"clip{suffix}", counting(30)), []
    if suffix == ".mp4":
        index_first(path)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + filler * (len(data) - len(data) // 2))
    with pytest.raises(InputError, match="ends after frame") as error:
        seen.extend(map(number, every(path)))
    assert f"after frame {len(seen)}." in str(error.value)
    assert seen[:-1] == [*range(1, len(seen))] != []


def test_a_whole_video_that_states_a_longer_time_does_not_end_early():
    """That is how one looks whose sound goes on."""
    data = (path := film("clip.mkv", counting(5))).read_bytes()
    stated = struct.pack(">d", 200)
    assert stated in data
    path.write_bytes(data.replace(stated, struct.pack(">d", 9000), 1))
    assert len([*every(path)]) == 5


def test_a_phone_video_is_upright():
    data = (path := film("clip.mp4", counting(20)[-2:])).read_bytes()
    at, one = data.rindex(b"tkhd") + 44, 1 << 16
    path.write_bytes(data[:at] + struct.pack(">5i", 0, one, 0, -one, 0) + data[at + 20 :])
    picture = read_picture(Path("clip.mp4#1"))
    assert picture.shape[:2] == picture_shape(Path("clip.mp4#1")) == (64, 48)
    assert number(np.rot90(picture)) == 19


def test_what_is_no_video_says_so():
    Path("text.mp4").write_text("hello")
    with pytest.raises(InputError, match="cut short before its index, or is not a video"):
        [*every("text.mp4")]
    with pytest.raises(InputError, match="cannot be opened"):
        [*every("gone.mp4")]


def appended(name, pages):
    for page in pages:
        tifffile.imwrite(name, page, append=True)


def past_4_gigabytes(name, pages):
    tifffile.imwrite(name, pages, imagej=True, truncate=True, metadata={"axes": "ZYXS"})


def as_dicom(name, pages, **tags):
    Path(name).write_bytes(dicom(pages, "RGB" if pages.ndim == 4 else "MONOCHROME2", **tags))


def by_pillow(name, pages):
    first, *rest = map(Image.fromarray, pages)
    first.save(name, save_all=True, append_images=rest, lossless=True)


@pytest.mark.parametrize(
    ("name", "write", "pages"),
    [
        ("a.tif", tifffile.imwrite, NOISE),
        ("a.tif", appended, GREYS),
        (
            "a.tif",
            past_4_gigabytes,
            NOISE,
        ),
        ("a.tif", lambda n, x: tifffile.imwrite(n, x.transpose(0, 3, 1, 2), imagej=True), NOISE),
        ("a.tif", by_pillow, GREYS > 99),
        ("a.gif", by_pillow, GREYS),
        ("a.png", by_pillow, NOISE),
        ("a.webp", by_pillow, NOISE),
        ("a.dcm", as_dicom, NOISE),
    ],
    ids=["RGB", "appended", "one listed", "hyperstack", "bits", "GIF", "PNG", "WebP", "DICOM"],
)
def test_a_file_of_pages_gives_each(name, write, pages):
    write(name, pages)
    expected = [*map(read_picture, pages)]
    np.testing.assert_array_equal([*every(name)], expected)
    np.testing.assert_array_equal(read_picture(Path(f"{name}#4")), expected[3])
    for wrong, fault in {0: "counted from 1", 6: "no frame 6, as it has 5"}.items():
        with pytest.raises(InputError, match=fault):
            read_picture(Path(f"{name}#{wrong}"))


@pytest.mark.parametrize(("name", "write"), [("a.tif", tifffile.imwrite), ("a.dcm", as_dicom)])
def test_a_stack_has_one_contrast_so_that_an_empty_slice_stays_dark(name, write):
    slices = 1000 + GREYS.astype(np.uint16) // 8
    slices[2, 10:30, 10:30] = 4000
    write(name, slices)
    assert [page.max() for page in every(name)] == [3, 3, 255, 3, 3]


def test_each_frame_of_an_enhanced_dicom_has_its_own_scale_and_the_shared_window():
    def item(**tags):
        (data := pydicom.Dataset()).update(tags)
        return [data]

    window = item(FrameVOILUTSequence=item(WindowCenter=128, WindowWidth=256))
    scales = [item(RescaleSlope=slope, RescaleIntercept=-1000) for slope in (1, 2)]
    own = [item(PixelValueTransformationSequence=scale)[0] for scale in scales]
    tags = {"SharedFunctionalGroupsSequence": window, "PerFrameFunctionalGroupsSequence": own}
    as_dicom("a.dcm", np.uint16([[[1010, 1100]], [[505, 600]]]), **tags)
    assert [page[0, :, 0].tolist() for page in every("a.dcm")] == [[10, 100], [10, 200]]


def test_a_file_with_the_whole_name_wins():
    tifffile.imwrite("a.tif", NOISE)
    tifffile.imwrite("a.tif#2", NOISE[4])
    np.testing.assert_array_equal([*every("a.tif#2")], NOISE[4:])
