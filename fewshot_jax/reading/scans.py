"""Opens what Pillow cannot, or gets wrong: TIFFs of any depth and layout, DICOM and HEIC."""

import bisect
import contextlib
import functools
import importlib
import itertools
import math
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.contrast import Pixels, levels, limits

MAX_VALUES = 1_000_000_000  # Pixels times bands.
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # A JPEG's further pictures are previews and maps.
_JUDGED = 5  # Pages, which set the contrast of a whole stack.


class Undecodable(InputError):
    """A file that is damaged, or is no picture. Data sets skip it."""


class Scan(Image.Image):
    """Has a header as Pillow gives it, for pixels that no mode of Pillow's can hold."""

    missing: float = math.nan  # The value that stands for no data.
    inverted = False  # Whether the lowest value is white.
    window: Callable[[Pixels], Pixels] | None = None  # The file's own choice of contrast.

    def __init__(self, shape: tuple[int, int], mode: str, decode: Callable[[], Any]) -> None:
        super().__init__()
        self._size, self._mode, self._decode = shape[::-1], mode, functools.cache(decode)

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return dict(self._decode().__array_interface__)

    def getpalette(self, rawmode: str | None = None) -> None:
        return None


class Pages(NamedTuple):
    """The pictures in an open file. Each is good until the next is asked for."""

    size: Callable[[], int]
    page: Callable[[int], Image.Image]  # From 0.
    rate: float = 0  # In a second, where the file says.


def open_pages(file: IO[bytes], name: str) -> Pages:
    """Goes by the content, since names are often wrong. Nothing is decoded yet."""
    head = file.read(132)
    file.seek(0)
    # DICOM's preamble may look like a TIFF. Old files lack it, and start with their group 8.
    if head[128:] == b"DICM" or head[:2] == b"\x08\0":
        return _dicom(file, name)
    if head[4:8] == b"ftyp" and b"hei" in head[8:40]:
        return _animation(_extra("pillow_heif", "heic", name).HeifImageFile(file))
    return _stack(file, name) if head[:2] in (b"II", b"MM") else _animation(_pillow(file))


def _animation(image: Any) -> Pages:
    if image.format not in _ANIMATED or not image.is_animated:
        return Pages(lambda: 1, lambda _: image)
    rate = 1000 / duration if (duration := image.info.get("duration")) else 0
    return Pages(lambda: image.n_frames, functools.partial(_at, image), rate)


def _at(image: Image.Image, index: int) -> Image.Image:
    image.seek(index)
    return image


def _pillow(file: IO[bytes]) -> Image.Image:
    Image.init()
    formats = [name for name in Image.ID if name != "EPS"]  # Pillow would run Ghostscript on it.
    return Image.open(file, "r", formats)


def _extra(module: str, extra: str, name: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        advice = f'Run pip install ".[{extra}]" in your clone of fewshot-jax.'
        raise InputError(f"{name} is {extra.upper()}, which needs {module}. {advice}") from None


def _stack(file: IO[bytes], name: str) -> Pages:
    # Microscopes spread one series over many files, and only this one is meant.
    tiff = tifffile.TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False)
    first, *others = tiff.series
    parts = [first, *(s for s in others if not (s.keyframe.is_reduced or s.keyframe.is_mask))]
    starts = [0, *itertools.accumulate(math.prod(_layout(series)[1]) for series in parts)]

    def bare(index: int) -> Any:
        part = bisect.bisect(starts, index) - 1
        return _tiff(file, name, tiff, parts[part], index - starts[part])

    span = functools.cache(lambda: _span(bare, starts[-1]))

    def page(index: int) -> Image.Image:
        image = bare(index)
        if starts[-1] > 1 and isinstance(image, Scan) and "S" not in _layout(first)[0]:
            image.window = lambda values: levels(values, image.missing, span())
        return image

    return Pages(lambda: starts[-1], page)


def _span(page: Callable[[int], Any], count: int) -> tuple[float, float]:
    """A stack's black and white. Stretched alone, an empty slice would show only bright noise."""
    spans = []
    for index in np.unique(np.linspace(0, count - 1, _JUDGED).astype(int)).tolist():
        with contextlib.suppress(ValueError, RuntimeError, Undecodable):  # It fails in its turn.
            image = page(index)
            spans.append(limits(np.asarray(image), getattr(image, "missing", math.nan)))
    return min(low for low, _ in spans), max(high for _, high in spans)


def _layout(series: Any) -> tuple[str, list[int]]:
    """Returns the axes, with S for bands, and the lengths of those that pages lie along."""
    axes, shape = series.axes.replace("C", "S"), series.shape
    if axes == "QYX" and shape[2] < min(*shape[:2], 32):
        axes = "YXS"  # tifffile and scikit-image save an array of bands with a page for each row.
    return axes, [1 if axis in "YXS" else n for axis, n in zip(axes, shape, strict=True)]


def _tiff(file: IO[bytes], name: str, tiff: Any, series: Any, index: int) -> Image.Image:
    page, shape, (axes, stacked) = series.keyframe, series.shape, _layout(series)
    kept, size = [axis for axis in axes if axis in "YXS"], series.size // math.prod(stacked)
    place = zip(axes, np.unravel_index(index, stacked), strict=True)
    chosen = tuple(slice(None) if axis in kept else at for axis, at in place)
    outer = next(i for i in range(len(shape)) if math.prod(shape[i:]) == page.size)
    pages = np.arange(series.size // page.size).reshape(shape[:outer])[chosen[:outer]]
    sides = shape[axes.index("Y")], shape[axes.index("X")]
    require(size <= MAX_VALUES, f"{name} is past the limit of {MAX_VALUES:,} values. Cut it up.")
    require(
        page.compression in tifffile.TIFF.DECOMPRESSORS or page.bitspersample < 8,
        f"{name} has a compression ({page.compression}) that is not read. Save it with LZW.",
        Undecodable,
    )

    def decode() -> Pixels:
        if series.is_truncated:  # Past 4 GB, ImageJ lists one page, and the rest follow it.
            kind, starts = tiff.byteorder + page.dtype.char, pages.ravel() * page.nbytes
            read = functools.partial(tiff.filehandle.read_array, kind, page.size)
            values = np.stack([read(series.dataoffset + int(start)) for start in starts])
        else:
            values = tiff.asarray(pages.ravel().tolist(), series=series)
        values = values.reshape(*pages.shape, *shape[outer:])[..., *chosen[outer:]]
        return np.moveaxis(values, [kept.index("Y"), kept.index("X")], [0, 1]).reshape(*sides, -1)

    # 0 is grey from white, 1 is grey or bands, 2 is RGB and 3 is a palette. Pillow converts the
    # other colour spaces, and undoes premultiplied alpha.
    space, bits, extras = page.photometric, page.bitspersample, page.extrasamples
    plain = space in ((0, 1, 2, 3) if bits > 8 else (1, 2)) and bits >= 8
    if plain and not (bits <= 16 and extras == (1,) and space == 2):
        alpha = any(extras[-1:]) or (space == 2 and page.samplesperpixel == 4 and not extras)
        grey = "L" if bits == 8 and "S" not in axes else "F"
        image: Any = Scan(sides, "RGBA" if alpha else "RGB" if space == 2 else grey, decode)
        image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
        image.missing = page.nodata if "GDAL_NODATA" in page.tags else math.nan
        image.inverted = space == 0
    else:
        image = _at(_pillow(file), series[int(pages.flat[0])].index)
    image.info.update(mapped=tiff.is_geotiff)
    return image


def _dicom(file: IO[bytes], name: str) -> Pages:
    pydicom = _extra("pydicom", "dicom", name)
    data, tools = pydicom.dcmread(file, force=True), pydicom.pixels
    require("Rows" in data, f"{name} is a DICOM file without a picture.", Undecodable)
    data.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    space, frames = data.PhotometricInterpretation, int(data.get("NumberOfFrames") or 1)

    def decode(index: int) -> Pixels:
        syntax = data.file_meta.TransferSyntaxUID
        # pydicom's own plugins for these are under the GPL, or abort on a damaged file.
        if syntax.keyword.startswith(("JPEGL", "JPEGExtended")) and "YBR" not in space:
            codec = imagecodecs.jpegls_decode if "LS" in syntax.keyword else imagecodecs.jpeg_decode
            frame = pydicom.encaps.get_frame(data.PixelData, index, number_of_frames=frames)
            values = codec(frame)
            sign = data.PixelRepresentation << data.BitsStored - 1
            values = (values.astype(np.int32) % (2 * sign) ^ sign) - sign if sign else values
        else:
            try:
                values = tools.pixel_array(data, index=index)
            except RuntimeError:
                fault = f"{name} does not decode as {syntax.name}. Save it uncompressed."
                raise Undecodable(fault) from None
        return tools.apply_color_lut(values, data) if space == "PALETTE COLOR" else values

    def measured(index: int) -> Pixels:
        return tools.apply_modality_lut(decode(index), _frame_tags(data, index))

    span = functools.cache(lambda: _span(measured, frames))

    def window(index: int, values: Pixels) -> Pixels:
        tags = _frame_tags(data, index)
        values = tools.apply_modality_lut(values, tags)
        if tags.get("WindowWidth"):
            black, white = tools.apply_windowing(np.array([-np.inf, np.inf]), tags)
            shares = (tools.apply_windowing(values, tags) - black) / (white - black)
            return (255 * shares + 0.5).astype(np.uint8)
        if "VOILUTSequence" in tags:
            return tools.apply_voi(values.astype(int), tags)
        return levels(values, span=span()) if frames > 1 else values

    def page(index: int) -> Scan:
        scan = Scan((data.Rows, data.Columns), "F", functools.partial(decode, index))
        scan.window = functools.partial(window, index) if "MONO" in space else None
        scan.inverted = space == "MONOCHROME1"
        return scan

    return Pages(lambda: frames, page, 1000 / float(data.get("FrameTime") or math.inf))


def _frame_tags(data: Any, index: int) -> Any:
    """Enhanced CT and MR state the scale and the window in groups, for all frames or for each."""
    tags, own = data[:], data.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
    for group in (*data.get("SharedFunctionalGroupsSequence", []), *own):
        for name in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            tags.update(next(iter(group.get(name, [])), {}))
    tags.file_meta = data.file_meta  # It says in which order a table's bytes are.
    return tags
