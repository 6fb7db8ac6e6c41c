"""Labelled pictures as TFDS records: prepared once, then read in any order."""

import contextlib
import functools
import hashlib
import io
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import filelock
import numpy as np
import tensorflow_datasets as tfds
from jaxtyping import Bool, UInt8
from PIL import Image
from tensorflow_datasets.proto import tf_example_pb2
from tqdm import tqdm

from fewshot_jax.errors import InputError, listing, require
from fewshot_jax.reading import pictures
from fewshot_jax.reading.masks import Mask
from fewshot_jax.runtime import files

FORMAT_VERSION = "1.0.0"
_SHARD_SIZE = 256  # A copy to or from a bucket holds one shard in memory.
ENCODED = tfds.features.Tensor(shape=(), dtype=np.bytes_)  # `Image` needs TensorFlow.
_READ_ERRORS = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


class DamagedFiles(InputError):
    """Names every file of a source that is missing or cannot be used."""


class Record(NamedTuple):
    picture: bytes  # Still encoded.
    masks: dict[int, Bool[np.ndarray, "_h _w"]]  # By class. They may overlap.
    void: Bool[np.ndarray, "_h _w"]


class Form(NamedTuple):
    """How to store what a source reads."""

    features: dict[str, tfds.features.FeatureConnector]
    encode: Callable[[Any], dict[str, Any]]
    digests: Callable[[dict[str, Any]], dict[str, str]]  # Of each part of what `encode` gave.
    unit: str = "picture"


class Source(NamedTuple):
    """What a data set's reader offers for preparation."""

    name: str
    ids: Sequence[str]
    read: Callable[[str], Any]  # A `Record`, unless `form` takes another. None leaves the id out.
    fingerprint: str  # Changes whenever the records would, and is the same on every machine.
    paths: Callable[[str], Sequence[Path]] = lambda _: ()  # An id's files, to name damaged ones.
    start: Callable[[], object] = lambda: None  # Called before the first `read`, if there is one.
    same_size: bool = True  # Whether a mask must have its picture's size.
    # What `read` learns on the way, as JSON values, to keep with the records. A source with notes
    # skips what it can do without, so its first fault stops the preparation.
    notes: dict[str, Any] | None = None
    form: Form | None = None
    shard_size: int | None = None  # A smaller one than usual, for large pictures.
    upright: bool = False  # Whether EXIF turns its pictures. The published protocols ignore it.


def array_digest(array: np.ndarray) -> str:
    values = np.packbits(array) if array.dtype == bool else array
    return hashlib.sha256(str(array.shape).encode() + values.tobytes()).hexdigest()[:16]


def picture_digest(encoded: bytes, upright: bool = False) -> str:
    """Is of the pixels, which stay the same when a file's metadata or compression changes."""
    try:
        return array_digest(decode_picture(encoded, upright))
    except OSError:
        raise ValueError("its picture does not decode") from None


def decode_picture(encoded: bytes, upright: bool = False) -> UInt8[np.ndarray, "h w 3"]:
    image = Image.open(io.BytesIO(encoded))
    turn = pictures.pending_turn(image) if upright else 1
    return np.ascontiguousarray(pictures.upright(np.asarray(image.convert("RGB")), turn))


def encode_png(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(array).save(buffer, "png")
    return buffer.getvalue()


def encode_as(pixels: UInt8[np.ndarray, "h w 3"], encoded: bytes, upright: bool = False) -> bytes:
    """Keeps a file's own bytes, unless records would decode them to other pixels than these."""
    heic = encoded[4:11] == b"ftyphei"  # Pillow opens it only where a plugin has been registered.
    with contextlib.suppress(*_READ_ERRORS):
        if not heic and np.array_equal(decode_picture(encoded, upright), pixels):
            return encoded
    return encode_png(pixels)


def _decode_mask(encoded: bytes) -> Mask:
    grey: Any = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_GRAYSCALE)
    return grey > 0


class LabelledPictures(tfds.core.dataset_builder.ShardBasedBuilder):
    """The TFDS builder of any `Source`. Records keep the order of its ids."""

    VERSION = tfds.core.Version(FORMAT_VERSION)

    def __init__(self, source: Source, directory: Path) -> None:
        self._source = source
        self.form = source.form or _with_masks(source)
        self._faults: dict[str, list[str]] = {}
        super().__init__(data_dir=directory, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {"id": tfds.features.Text(), **self.form.features}
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            metadata=tfds.core.MetadataDict(),  # Classes and digests, to open without a scan.
        )

    def _download_and_prepare(self, *args: Any, **kwargs: Any) -> None:
        self._source.start()
        self.info.metadata.update(classes={}, digests={}, upright=self._source.upright)
        name, total, unit = self._source.name, len(self._source.ids), self.form.unit
        with tqdm(desc=f"Preparing {name}", total=total, unit=unit) as self._progress:
            super()._download_and_prepare(*args, **kwargs)
        self.info.metadata["notes"] = self._source.notes
        if self._faults:  # Raised here, so that TFDS discards the incomplete folder.
            faults = [f"{id_}: {fault}" for id_, found in self._faults.items() for fault in found]
            raise DamagedFiles(
                f"{len(self._faults)} of the {total} {unit}s of {name} cannot be used:"
                f"{listing(faults)}\nRestore these files, or check data.root."
            )

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Callable[[], Any]]]:
        ids, size = self._source.ids, self._source.shard_size or _SHARD_SIZE
        shards = (ids[i : i + size] for i in range(0, len(ids), size))
        return {"records": [functools.partial(self._examples, shard) for shard in shards]}

    def _examples(self, ids: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
        for id_ in ids:
            self._progress.update()
            try:
                if (record := self._source.read(id_)) is None:
                    continue
                example = {"id": id_, **self.form.encode(record)}
                self.info.metadata["digests"][id_] = self.form.digests(example)
            except _READ_ERRORS as error:
                if self._source.notes is not None:
                    raise
                self._faults[id_] = _explain(error, self._source.paths(id_))
            else:
                self.info.metadata["classes"][id_] = example.get("classes", [])
                yield id_, example
                example.clear()  # It is written, but TFDS would keep the whole shard to count it.


def _explain(error: Exception, paths: Sequence[Path]) -> list[str]:
    """Reading stops at an id's first fault, so this looks at each of its files."""
    faults = [fault for path in paths if (fault := _fault(path))]
    return [*faults, str(error)] if isinstance(error, InputError) or not faults else faults


def _fault(path: Path) -> str | None:
    if not path.is_file():
        return f"{path} is missing"
    if path.suffix != ".mat":
        try:
            decode_picture(path.read_bytes())
        except PermissionError:
            return f"{path} may not be read"
        except _READ_ERRORS:
            return f"{path} does not decode"
    return None


def _with_masks(source: Source) -> Form:
    features = {
        "picture": ENCODED,
        "classes": tfds.features.Sequence(np.int32),
        "masks": tfds.features.Sequence(ENCODED),
        "void": ENCODED,
    }
    return Form(features, functools.partial(_encode, source), functools.partial(_digests, source))


def _encode(source: Source, record: Record) -> dict[str, Any]:
    try:
        image = Image.open(io.BytesIO(record.picture))
    except OSError:
        raise ValueError("its picture does not decode") from None
    shape = image.size if source.upright and pictures.pending_turn(image) > 4 else image.size[::-1]
    require(
        shape == record.void.shape or not source.same_size,
        f"its picture is {shape} and its mask {record.void.shape}",
    )
    return {
        "picture": record.picture,
        "classes": list(record.masks),
        "masks": [encode_png(mask) for mask in record.masks.values()],
        "void": encode_png(record.void),
    }


def _digests(source: Source, example: dict[str, Any]) -> dict[str, str]:
    masks = [("void", example["void"]), *zip(example["classes"], example["masks"], strict=True)]
    labels = {str(key): array_digest(_decode_mask(mask)) for key, mask in masks}
    return {"picture": picture_digest(example["picture"], source.upright), **labels}


def folder_name(source: Source) -> str:
    return f"{source.name}-{files.digest([source.fingerprint, source.ids])[:16]}"


@contextlib.contextmanager
def preparing(folder: Path) -> Iterator[None]:
    """Folds that start together share records: one prepares them while the others wait."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "lock").acquire()
    except OSError as error:
        raise InputError(
            f"{folder.parent} has no records of this data, and they cannot be written there "
            f"({error.strerror}). Set data.prepared to a folder that you can write in."
        ) from None
    with lock:
        for killed in folder.glob("*/incomplete.*"):
            shutil.rmtree(killed)
        yield


def _prepared(source: Source, directory: Path) -> LabelledPictures:
    folder = directory / folder_name(source)
    # A set gets its name only once it is whole. Reading it needs no lock, and so no writing.
    if (folder / LabelledPictures.name / FORMAT_VERSION).is_dir():
        return LabelledPictures(source, folder)
    with preparing(folder):
        builder = LabelledPictures(source, folder)
        with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download; there is none.
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    return builder


class Records:
    """Random access to a source's records, which are prepared on first use."""

    def __init__(self, source: Source, directory: Path) -> None:
        builder = _prepared(source, directory)
        self.classes: dict[str, list[int]] = builder.info.metadata["classes"]
        self._folder = builder.data_dir_root
        self.notes: dict[str, Any] = builder.info.metadata.get("notes") or {}
        kept = (id_ for id_ in source.ids if id_ in self.classes)
        self._positions = {id_: i for i, id_ in enumerate(kept)}
        self._stored: dict[int, int] = {}
        self._upright: bool = builder.info.metadata.get("upright", False)
        self._opencv_agrees: dict[str, bool] = {}
        self._examples: Any = builder.as_data_source("records") if self.classes else []
        # The first release stored no digests.
        self.digests: dict[str, dict[str, str]] = builder.info.metadata.get("digests") or {
            id_: builder.form.digests(self.example(id_)) for id_ in self._positions
        }

    @property
    def digest(self) -> str:
        """Stands for all the pictures and masks, whatever their names, order and class numbers."""
        return files.digest(sorted(sorted(parts.values()) for parts in self.digests.values()))

    def picture_digest(self, id_: str) -> str:
        """Is the same for pictures with the same pixels, in any data set."""
        return self.digests[id_]["picture"]

    def content(self, id_: str, class_id: int) -> tuple[str, str | None, str]:
        """Returns digests of what `read` returns."""
        parts = self.digests[id_]
        return parts["picture"], parts.get(str(self._stored.get(class_id, class_id))), parts["void"]

    def renumber(self, order: Sequence[int]) -> None:
        """From now on, class i is the one that was stored as `order[i]`. Call it once."""
        self._stored = dict(enumerate(order))
        numbers = {stored: c for c, stored in self._stored.items()}
        self.classes = {i: sorted(numbers[c] for c in shown) for i, shown in self.classes.items()}

    def example(self, id_: str) -> dict[str, Any]:
        """Returns a record as it is stored."""
        return self._fetch(self._examples, id_)

    def read(
        self, id_: str, class_id: int, with_void: bool = True
    ) -> tuple[UInt8[np.ndarray, "_h _w 3"], Mask, Mask]:
        """Returns a picture, the mask of one class, which may be empty, and the void mask.

        Without `with_void`, the last is empty, and costs nothing.
        """
        # TFDS's own parser takes longer than a mask does to decode, and holds the GIL.
        record = self._fetch(self._examples.data_source, id_)
        parts = tf_example_pb2.Example.FromString(record).features.feature
        (picture,), (void,) = (parts[name].bytes_list.value for name in ("picture", "void"))
        masks = dict(
            zip(parts["classes"].int64_list.value, parts["masks"].bytes_list.value, strict=True)
        )
        stored = masks.get(self._stored.get(class_id, class_id))
        mask = _decode_mask(stored) if stored else np.zeros_like(_decode_mask(void))
        blank = np.zeros(mask.shape, bool)
        return self.decode(id_, picture), mask, _decode_mask(void) if with_void else blank

    def decode(self, id_: str, encoded: bytes) -> UInt8[np.ndarray, "h w 3"]:
        """Returns what `decode_picture` does for this id's picture, in less time.

        OpenCV is quicker with a JPEG, but some files and builds give other pixels than Pillow. So
        its first result for each picture is held to the digest.
        """
        if encoded.startswith(b"\xff\xd8") and self._opencv_agrees.get(id_, True):
            flags = cv2.IMREAD_COLOR | (0 if self._upright else cv2.IMREAD_IGNORE_ORIENTATION)
            if (picture := cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)) is not None:
                picture = cv2.cvtColor(picture, cv2.COLOR_BGR2RGB, picture)
                if id_ not in self._opencv_agrees:
                    self._opencv_agrees[id_] = array_digest(picture) == self.picture_digest(id_)
                if self._opencv_agrees[id_]:
                    return picture
        return decode_picture(encoded, self._upright)

    def _fetch(self, source: Any, id_: str) -> Any:
        try:
            return source[self._positions[id_]]
        except RuntimeError:
            raise InputError(
                f"The records in {self._folder} are damaged. Delete that folder."
            ) from None
