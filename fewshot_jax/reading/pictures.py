"""Any picture as upright 8-bit RGB, the way a viewer shows it."""

import contextlib
import io
import logging
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path

import imagecodecs
import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import ExifTags, Image, ImageCms

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import frames
from fewshot_jax.reading.contrast import Pixels, eight_bits, levels, limits
from fewshot_jax.reading.scans import Scan, Undecodable, open_pages

Source = Path | bytes | Image.Image | np.ndarray
Bands = Sequence[int] | str | None

MAX_PIXELS = 80_000_000
# What marks a file as a picture. Where two share a stem, the earlier one has the annotation.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".heic", ".heif", ".dcm", ".dicom", ".jp2"),
    *(".ppm", ".tif", ".tiff", ".bmp", ".pgm", ".gif", ".png"),
)
_TOO_LARGE = f"past the limit of {MAX_PIXELS:,} pixels. Scale it down, or cut it into tiles."
_CHOOSE = "with --bands, or with data.bands in training"
_NUMBER = "To choose one, put # and its number after the name."
_LOG = logging.getLogger(__name__)


def read_picture(source: Source, bands: Bands = None, name: str = "") -> UInt8[np.ndarray, "h w 3"]:
    """`bands` are those to show as red, green and blue, or the one to show as grey, from 1."""
    name, chosen = name or describe(source, "picture"), check_bands(bands)
    if isinstance(source, np.ndarray):
        return _rgb(channels_last(source, name, many=True), chosen, name, None)
    with opened(source, name) as image:
        return _rgb(_decoded(image, name), chosen, name, image)


def check_bands(bands: Bands) -> tuple[int, ...]:
    """Takes numbers, or text such as `5,3,2`. None and nothing mean the usual bands."""
    text = bands if isinstance(bands, str) else ",".join(map(str, np.array(bands).flat))
    words = text.replace(" ", "").split(",") if text and bands is not None else []
    require(
        len(words) <= 3 and all(word.isdecimal() and int(word) > 0 for word in words),
        f"The bands {bands!r} are not one to three numbers from 1 up, such as 5,3,2.",
    )
    return tuple(map(int, words))


def _rgb(
    pixels: Pixels, bands: tuple[int, ...], name: str, image: Image.Image | None
) -> UInt8[np.ndarray, "h w 3"]:
    count, last = pixels.shape[2], max(bands, default=0)
    require(last <= count, f"{name} has no band {last}, as it has {count}. Choose {_CHOOSE}.")
    alpha = None
    if bands:
        pixels = pixels[..., np.subtract(bands, 1)]
    elif _ends_in_alpha(pixels, image):
        pixels, alpha = pixels[..., :-1], eight_bits(pixels[..., -1].astype(np.float32), name)
    if pixels.shape[2] > 3:
        _LOG.warning("%s has %d bands, and 1, 2 and 3 are read. Choose %s.", name, count, _CHOOSE)
    colour = pixels[..., :3]
    if isinstance(image, Scan):
        colour = levels(image.window(colour) if image.window else colour, image.missing)
        colour = 255 - colour if image.inverted else colour
    colour = levels(colour)
    if colour.shape[2] == 2:
        colour = np.pad(colour, [(0, 0), (0, 0), (0, 1)])
    if alpha is not None:
        ink = (255 - colour).astype(np.uint16) * alpha[..., None]
        colour = (255 - (ink + 127) // 255).astype(np.uint8)  # On white.
    return np.broadcast_to(colour, (*colour.shape[:2], 3)).copy()


def _ends_in_alpha(pixels: Pixels, image: Image.Image | None) -> bool:
    """Programs call any fourth band alpha. In maps and measurements it must also look like it."""
    count, last = pixels.shape[2], pixels[..., -1]
    if count == 1 or not (image.has_transparency_data if image else count in (2, 4)):
        return False
    if last.max() in (1, 255, 65535) and (last == last.max()).sum() > np.count_nonzero(last) / 2:
        return True
    measured = (image and image.info.get("mapped")) or not np.isfinite(last).all()
    return not measured and limits(pixels[..., :-1]) in ((0, 1), (0, 255), (0, 65535))


def read_pixels(source: Source, name: str) -> Shaped[np.ndarray, "h w channels"]:
    """Returns a mask's grey or RGB, upright, at its own depth and with any alpha."""
    if isinstance(source, np.ndarray):
        return channels_last(source, name)
    with opened(source, name) as image:
        pixels = _decoded(image, name)
        require(
            pixels.shape[2] in (1, 3) or image.mode != "F",
            f"{name} has {pixels.shape[2]} bands. Give a mask as one band of ids, or as RGB.",
        )
        return channels_last(pixels[..., :3] if image.mode == "RGB" else pixels, name)


def _decoded(image: Image.Image, name: str) -> Shaped[np.ndarray, "h w channels"]:
    if image.info.get("others"):
        _LOG.warning("%s has several frames, and only the first is read. %s", name, _NUMBER)
    turn = pending_turn(image)
    pixels = np.atleast_3d(upright(shown(image), turn))
    require(pixels.dtype.kind in "buif", f"{name} holds {pixels.dtype} values. Give real ones.")
    deep_colour = pixels.dtype == np.uint16 and pixels.shape[2] > 1 and image.mode != "F"
    missing = getattr(image, "missing", np.nan)
    if deep_colour and limits(split_alpha(pixels)[0], missing) == (0, 65535):
        return (pixels >> 8).astype(np.uint8)  # Exactly what Pillow shows.
    return pixels


def picture_shape(path: Path | bytes, name: str = "") -> tuple[int, int]:
    """Returns the upright height and width without decoding the pixels."""
    with opened(path, name or describe(path, "picture")) as image:
        sideways = pending_turn(image) > 4
        return (image.width, image.height) if sideways else (image.height, image.width)


def picture_orientation(source: Source) -> int:
    """Returns the EXIF orientation, which `read_mask` needs to turn a mask with its picture."""
    if isinstance(source, np.ndarray):
        return 1
    with opened(source, describe(source, "picture")) as image:
        return _orientation(image)


def describe(source: Source, role: str) -> str:
    """Returns what messages call the source."""
    if isinstance(source, Path):
        return str(source)
    return str(getattr(source, "filename", "") or f"The {role}")


def check_size(shape: tuple[int, ...], name: str) -> None:
    height, width = shape[:2]
    require(height > 0 and width > 0, f"{name} has no pixels. Check how it was made.")
    require(height * width <= MAX_PIXELS, f"{name} is {width} × {height}, {_TOO_LARGE}")


@contextlib.contextmanager
def opened(source: Path | bytes | Image.Image, name: str) -> Iterator[Image.Image]:
    """Decoding is lazy, so this also explains what fails inside the block."""
    with explained(name), contextlib.ExitStack() as stack:  # An image is the caller's to close.
        if isinstance(source, bytes):
            source = frames.pick(open_pages(io.BytesIO(source), name), Path(), None)
        elif isinstance(source, Path):
            path, number = frames.split(source)
            source = frames.pick(stack.enter_context(frames.pages(path, name)), path, number)
        check_size((source.height, source.width), name)
        yield source


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"{name} is {_TOO_LARGE}") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{name} cannot be opened ({error.strerror}). Check the path.") from None
    except Exception as error:  # Given a damaged file, the decoders raise every kind.
        foreign = isinstance(error, Image.UnidentifiedImageError) and Path(name).suffix.lower()
        cause = "it is damaged, or is not a picture"
        if foreign and foreign not in SUFFIXES:
            cause = "its format is not one of those in docs/formats.md"
        raise Undecodable(
            f"{name} does not decode: {cause}. Save it again as PNG or JPEG."
        ) from error


def _orientation(image: Image.Image) -> int:
    try:
        # PNG's own `getexif` would decode the pixels.
        value = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, struct.error):
        return 1  # Viewers ignore damaged EXIF too.
    return int(value) if value in range(1, 9) else 1


def pending_turn(image: Image.Image) -> int:
    return 1 if image.format == "TIFF" else _orientation(image)  # Pillow turns a TIFF itself.


def upright(pixels: Shaped[np.ndarray, "..."], orientation: int) -> Shaped[np.ndarray, "..."]:
    """EXIF's orientations from 5 to 8 lie sideways, and then each has its own pair of flips."""
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return (pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::rows, ::columns]


def shown(image: Image.Image) -> Shaped[np.ndarray, "h w *channels"]:
    """Returns grey or RGB at the file's own depth, with alpha if it has any."""
    file, tiles = getattr(image, "fp", None), getattr(image, "tile", ())
    wide = image.format == "PNG" and tiles and tiles[0].args[:-4] in ("LA", "RGB", "RGBA")
    if file and (wide or (image.format == "JPEG2000" and image.mode in ("RGB", "RGBA"))):
        file.seek(0)  # Of 16-bit colour, Pillow would drop the lower half.
        pixels = (imagecodecs.png_decode if wide else imagecodecs.jpeg2k_decode)(file.read())
        if pixels.itemsize > 1:
            return pixels
    if file and tiles and (image.format, image.mode) == ("PPM", "RGB") and tiles[0][0] == "ppm":
        file.seek(tiles[0].offset)
        if (most := tiles[0].args[-1]) > 255:
            values = np.frombuffer(file.read(6 * image.height * image.width), ">u2")
            pixels = (values.clip(0, most) * (65535 / most) + 0.5).astype(np.uint16)
            if limits(pixels := pixels.reshape(image.height, image.width, 3)) != (0, 65535):
                return pixels
    if isinstance(image, Scan) or image.mode.startswith(("I", "F")):  # `convert` would clip these.
        return np.asarray(image)
    if image.has_transparency_data:
        return np.asarray(image.convert("RGBA"))
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        with contextlib.suppress(ImageCms.PyCMSError):  # Viewers ignore a damaged profile too.
            srgb = ImageCms.createProfile("sRGB")
            return np.asarray(
                ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB")
            )
    return np.asarray(image if image.mode in ("1", "L", "RGB") else image.convert("RGB"))


def channels_last(
    array: np.ndarray, name: str, many: bool = False
) -> Shaped[np.ndarray, "h w channels"]:
    """With `many`, it takes any number of bands that cannot be a channels-first width."""
    most = max(4, min(array.shape[:2], default=0) - 1) if many else 4
    require(
        array.dtype.kind in "buif"
        and (array.ndim == 2 or (array.ndim == 3 and 0 < array.shape[2] <= most)),
        f"{name} is an array of {array.dtype} with shape {array.shape}. "
        "Give numbers of shape (height, width), or (height, width, channels) with channels last.",
    )
    check_size(array.shape, name)
    return np.atleast_3d(array)


def split_alpha(
    pixels: Shaped[np.ndarray, "h w channels"],
) -> tuple[Shaped[np.ndarray, "h w colours"], Shaped[np.ndarray, "h w"] | None]:
    return (pixels, None) if pixels.shape[2] % 2 else (pixels[..., :-1], pixels[..., -1])
