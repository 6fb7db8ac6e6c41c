"""Opens what Pillow cannot, or gets wrong: TIFFs of any depth and layout, DICOM and HEIC."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import IO, Any

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.contrast import Pixels

MAX_VALUES = 1_000_000_000  # Pixels times bands.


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


def open_image(file: IO[bytes], name: str) -> Image.Image:
    """Goes by the content, since names are often wrong. Nothing is decoded yet."""
    head = file.read(132)
    file.seek(0)
    # DICOM's preamble may look like a TIFF. Old files lack it, and start with their group 8.
    if head[128:] == b"DICM" or head[:2] == b"\x08\0":
        return _dicom(file, name)
    if head[4:8] == b"ftyp" and b"hei" in head[8:40]:
        return _extra("pillow_heif", "heic", name).HeifImageFile(file)
    return _tiff(file, name) if head[:2] in (b"II", b"MM") else _pillow(file)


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


def _tiff(file: IO[bytes], name: str) -> Image.Image:
    # Microscopes spread one series over many files, and only this one is meant.
    tiff = tifffile.TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False)
    series = tiff.series[0]
    page, axes, shape = series.keyframe, series.axes.replace("C", "S"), series.shape
    if axes == "QYX" and shape[2] < min(*shape[:2], 32):
        axes = "YXS"  # tifffile and scikit-image save an array of bands with a page for each row.
    kept = [axis for axis in axes if axis in "YXS"]
    size = math.prod(n for axis, n in zip(axes, shape, strict=True) if axis in kept)
    sides = shape[axes.index("Y")], shape[axes.index("X")]
    require(size <= MAX_VALUES, f"{name} is past the limit of {MAX_VALUES:,} values. Cut it up.")
    require(
        page.compression in tifffile.TIFF.DECOMPRESSORS or page.bitspersample < 8,
        f"{name} has a compression ({page.compression}) that is not read. Save it with LZW.",
        Undecodable,
    )

    def decode() -> Pixels:
        first = tuple(slice(None) if axis in kept else 0 for axis in axes)
        outer = next(i for i in range(len(shape)) if math.prod(shape[i:]) == page.size)
        pages = np.arange(series.size // page.size).reshape(shape[:outer])[first[:outer]]
        values = tiff.asarray(pages.ravel().tolist(), series=0)
        values = values.reshape(*pages.shape, *shape[outer:])[..., *first[outer:]]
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
        image, size = _pillow(file), page.size
    alike = (other for other in tiff.series if not other.keyframe.is_reduced or other is series)
    pages = sum(max(1, other.size // size) for other in alike if not other.keyframe.is_mask)
    image.info.update(pages=pages, mapped=tiff.is_geotiff)
    return image


def _dicom(file: IO[bytes], name: str) -> Image.Image:
    pydicom = _extra("pydicom", "dicom", name)
    data, tools = pydicom.dcmread(file, force=True), pydicom.pixels
    require("Rows" in data, f"{name} is a DICOM file without a picture.", Undecodable)
    data.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    space, frames = data.PhotometricInterpretation, int(data.get("NumberOfFrames") or 1)

    def decode() -> Pixels:
        syntax = data.file_meta.TransferSyntaxUID
        # pydicom's own plugins for these are under the GPL, or abort on a damaged file.
        if syntax.keyword.startswith(("JPEGL", "JPEGExtended")) and "YBR" not in space:
            codec = imagecodecs.jpegls_decode if "LS" in syntax.keyword else imagecodecs.jpeg_decode
            frame = pydicom.encaps.get_frame(data.PixelData, 0, number_of_frames=frames)
            values = codec(frame)
            sign = data.PixelRepresentation << data.BitsStored - 1
            values = (values.astype(np.int32) % (2 * sign) ^ sign) - sign if sign else values
        else:
            try:
                values = tools.pixel_array(data, index=0)
            except RuntimeError:
                fault = f"{name} does not decode as {syntax.name}. Save it uncompressed."
                raise Undecodable(fault) from None
        return tools.apply_color_lut(values, data) if space == "PALETTE COLOR" else values

    def window(values: Pixels) -> Pixels:
        values = tools.apply_modality_lut(values, data)
        if not data.get("WindowWidth"):
            return tools.apply_voi(values.astype(int), data) if "VOILUTSequence" in data else values
        black, white = tools.apply_windowing(np.array([-np.inf, np.inf]), data)
        shares = (tools.apply_windowing(values, data) - black) / (white - black)
        return (255 * shares + 0.5).astype(np.uint8)

    scan = Scan((data.Rows, data.Columns), "F", decode)
    scan.window, scan.inverted = window if "MONO" in space else None, space == "MONOCHROME1"
    scan.info["pages"] = frames
    return scan
