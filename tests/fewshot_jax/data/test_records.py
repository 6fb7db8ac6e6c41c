import concurrent.futures
import io
import json
import os
import signal
import subprocess
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image

from fewshot_jax.data import records
from fewshot_jax.data.records import Record, Records, Source, encode_png
from fewshot_jax.errors import InputError


def pixels(id_):
    return np.random.default_rng(int(id_)).integers(256, size=(5, 7, 3), dtype=np.uint8)


def record(id_):
    red, green, blue = pixels(id_).transpose(2, 0, 1)
    return Record(encode_png(pixels(id_)), {3: red > 60, 700: green > 60}, blue > 200)


def source(read=record, count=5, stamp="", **options):
    return Source("test", [str(i) for i in reversed(range(count))], read, stamp, **options)


def data_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.name != "lock"]


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(records, "_SHARD_SIZE", 2)


def test_round_trip_across_shards_with_overlapping_masks(tmp_path):
    prepared = Records(source(), tmp_path)
    assert list(prepared.classes.items()) == [(id_, [3, 700]) for id_ in "43210"]
    for id_ in "20413":
        _, masks, void = record(id_)
        assert (masks[3] & masks[700]).any()
        for class_id, mask in (masks | {9: np.zeros_like(void)}).items():
            np.testing.assert_equal(prepared.read(id_, class_id), (pixels(id_), mask, void))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("skew", [0, 1], ids=["same build", "another build"])
def test_a_jpeg_is_read_as_pillow_stores_it_whatever_opencv_gives(
    tmp_path, monkeypatch, mode, skew
):
    noise = np.random.RandomState(0).randint(0, 256, (*record("0").void.shape, 3), np.uint8)
    (sideways := Image.Exif())[0x112] = 3
    Image.fromarray(noise).convert(mode).save(encoded := io.BytesIO(), "JPEG", exif=sideways)
    picture = encoded.getvalue()
    prepared = Records(source(lambda id_: record(id_)._replace(picture=picture), 1), tmp_path)
    expected, convert = records.decode_picture(picture), cv2.cvtColor
    monkeypatch.setattr(cv2, "cvtColor", lambda *x: convert(*x) ^ skew)
    for _ in range(2):
        np.testing.assert_array_equal(prepared.read("0", 3)[0], expected)


def test_preparation_holds_a_few_pictures_however_many_a_shard_has(tmp_path):
    def read(id_):
        held.append(tracemalloc.get_traced_memory()[0])
        return record("0")._replace(picture=record("0").picture + bytes(size))

    held, size = [], 2**20
    tracemalloc.start()
    try:
        Records(source(read, 20, shard_size=20), tmp_path)
    finally:
        tracemalloc.stop()
    assert held[-1] - held[2] < size


def test_void_is_decoded_only_on_request(tmp_path):
    prepared = Records(source(count=1), tmp_path)
    (*given, void), (*same, blank) = (prepared.read("0", 3, wanted) for wanted in (True, False))
    np.testing.assert_equal(same, given)
    assert (void.any(), blank.any(), blank.shape) == (True, False, void.shape)


def test_a_picture_without_any_class(tmp_path):
    prepared = Records(source(lambda id_: record(id_)._replace(masks={}), 1), tmp_path)
    assert prepared.classes == {"0": []}
    assert not prepared.read("0", 3)[1].any()


def test_prepared_records_open_without_their_source(tmp_path, capsys):
    first = Records(source(), tmp_path)
    assert "Preparing test: 100%" in capsys.readouterr().err
    second = Records(source(pytest.fail, start=pytest.fail), tmp_path)
    assert list(second.classes.items()) == list(first.classes.items())
    np.testing.assert_equal(second.read("1", 3), first.read("1", 3))


def test_runs_that_start_together_prepare_once(tmp_path):
    reads = []
    counted = source(lambda id_: reads.append(id_) or record(id_))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        opened = list(pool.map(lambda _: Records(counted, tmp_path), range(3)))
    assert reads == counted.ids
    assert [len(prepared.classes) for prepared in opened] == [5, 5, 5]


def test_an_interruption_leaves_nothing(tmp_path):
    def read(id_):
        if id_ == "1":
            assert data_files(tmp_path)
            raise KeyboardInterrupt
        return record(id_)

    with pytest.raises(KeyboardInterrupt):
        Records(source(read), tmp_path)
    assert not data_files(tmp_path)
    assert len(Records(source(), tmp_path).classes) == 5


KILLED = """
import os, pathlib, signal, sys
import numpy as np
from fewshot_jax.data import benchmarks, loader, records

def read(id_):
    if id_ == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    mask = np.ones((2, 2), bool)
    return records.Record(records.encode_png(mask), {0: mask}, mask)

folder = pathlib.Path(sys.argv[1])
records.Records(records.Source("whole", ["0"], read, ""), folder).read("0", 0)
print("tensorflow" in sys.modules, flush=True)
records._SHARD_SIZE = 2
records.Records(records.Source("test", list("43210"), read, ""), folder)
"""


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """A process that could import TensorFlow, and dies in its second preparation."""
    folder = tmp_path_factory.mktemp("killed")
    (folder / "tensorflow.py").write_text("")
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-c", KILLED, folder]
    return folder, subprocess.run(command, env=environment, capture_output=True, text=True)


def test_tensorflow_is_not_imported(killed):
    assert killed[1].stdout == "False\n", killed[1].stderr


def test_what_a_killed_run_left_is_cleared(killed):
    folder, process = killed
    assert process.returncode == -signal.SIGKILL, process.stderr
    assert list(folder.rglob("incomplete*/*"))
    np.testing.assert_equal(Records(source(), folder).read("4", 3)[0], pixels("4"))
    assert not list(folder.rglob("incomplete*"))


def test_another_fingerprint_prepares_again(tmp_path):
    Records(source(), tmp_path)
    changed = Records(source(lambda id_: record("9"), stamp="new"), tmp_path)
    np.testing.assert_equal(changed.read("0", 3)[0], pixels("9"))


def test_whole_records_open_where_nothing_can_be_written(tmp_path, monkeypatch):
    def refuse(*_, **__):  # Permissions would not stop root.
        raise OSError(30, "Read-only file system")

    Records(source(), tmp_path)
    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    monkeypatch.setattr(os, "mkdir", refuse)
    np.testing.assert_equal(Records(source(), tmp_path).read("1", 3)[0], pixels("1"))
    with pytest.raises(InputError, match=r"Read-only file system.*Set data.prepared"):
        Records(source(stamp="new"), tmp_path)


def test_digests_follow_pixels_and_masks_and_not_names_or_encodings(tmp_path):
    first, buffer = record("1"), io.BytesIO()
    Image.fromarray(pixels("1")).save(buffer, "bmp")
    variants = [
        first,
        first._replace(picture=buffer.getvalue()),
        first._replace(picture=record("2").picture),
        first._replace(masks={3: first.masks[3], 700: ~first.masks[700]}),
        first._replace(void=~first.void),
    ]
    opened = Records(source(lambda id_: variants[int(id_)]), tmp_path)

    def alike(digest):
        return "".join(id_ for id_ in "01234" if digest(id_) == digest("0"))

    assert alike(opened.picture_digest) == "0134"
    assert alike(lambda id_: opened.content(id_, 3)) == "013"
    assert alike(lambda id_: opened.content(id_, 700)) == "01"
    before = opened.content("0", 700)
    opened.renumber([700, 3])
    assert opened.content("0", 0) == before


def test_records_that_were_stored_without_digests_get_the_same_ones(tmp_path):
    digests = Records(source(), tmp_path).digests
    (path,) = tmp_path.rglob("metadata.json")
    metadata = json.loads(path.read_text())
    del metadata["digests"]
    path.write_text(json.dumps(metadata))
    assert Records(source(pytest.fail), tmp_path).digests == digests


def test_all_faults_come_in_one_summary_and_nothing_is_kept(tmp_path):
    faults = {
        "4": {"picture": b"text"},
        "3": {"picture": record("3").picture[:60]},
        "0": {"void": np.zeros((7, 5), bool)},
    }
    with pytest.raises(InputError) as error:
        Records(source(lambda id_: record(id_)._replace(**faults.get(id_, {}))), tmp_path)
    assert str(error.value).splitlines()[:4] == [
        "3 of the 5 pictures of test cannot be used:",
        "  4: its picture does not decode",
        "  3: its picture does not decode",
        "  0: its picture is (5, 7) and its mask (7, 5)",
    ]
    assert not data_files(tmp_path)
