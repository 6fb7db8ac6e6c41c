"""Any picture as upright 8-bit RGB, the way a viewer shows it."""

import contextlib
import io
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Shaped, UInt8
from PIL import ExifTags, Image, ImageCms

from fewshot_jax.errors import InputError, require

Source = Path | bytes | Image.Image | np.ndarray

MAX_PIXELS = 80_000_000
# What marks a file as a picture. Where two share a stem, the earlier one has the annotation.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".heic"),
    *(".tif", ".tiff", ".bmp", ".gif", ".png"),
)
_TOO_LARGE = f"past the limit of {MAX_PIXELS:,} pixels. Scale it down, or cut it into tiles."


class Undecodable(InputError):
    """A file that is damaged, or is no picture. Data sets skip it."""


def read_picture(source: Source) -> UInt8[np.ndarray, "h w 3"]:
    name = describe(source, "picture")
    colour, alpha = split_alpha(eight_bits(read_pixels(source, name), name))
    if alpha is not None:
        ink = (255 - colour).astype(np.uint16) * alpha[..., None]
        colour = (255 - (ink + 127) // 255).astype(np.uint8)  # On white.
    return np.broadcast_to(colour, (*colour.shape[:2], 3)).copy()


def read_pixels(source: Source, name: str) -> Shaped[np.ndarray, "h w channels"]:
    """Returns what a source shows, upright, at its own depth and with any alpha."""
    if isinstance(source, np.ndarray):
        return channels_last(source, name)
    with opened(source, name) as image:
        turn = pending_turn(image)
        return channels_last(upright(shown(image), turn), name)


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
    """Pillow decodes lazily, so this also explains what fails inside the block."""
    try:
        with _open(source) as image:
            check_size((image.height, image.width), name)
            yield image
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise InputError(f"{name} is {_TOO_LARGE}") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{name} cannot be opened ({error.strerror}). Check the path.") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise Undecodable(
            f"{name} does not decode: it is damaged, or is not a picture. "
            "Save it again as PNG or JPEG."
        ) from None


def _open(source: Path | bytes | Image.Image) -> contextlib.AbstractContextManager[Image.Image]:
    if isinstance(source, Image.Image):
        return contextlib.nullcontext(source)  # It is the caller's to close.
    Image.init()
    formats = [name for name in Image.ID if name != "EPS"]  # Pillow would run Ghostscript on it.
    return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, "r", formats)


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
    if image.mode.startswith(("I", "F")):  # `convert` would clip these to 255.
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


def channels_last(array: np.ndarray, name: str) -> Shaped[np.ndarray, "h w channels"]:
    require(
        array.dtype.kind in "buif"
        and (array.ndim == 2 or (array.ndim == 3 and 0 < array.shape[2] < 5)),
        f"{name} is an array of {array.dtype} with shape {array.shape}. "
        "Give numbers of shape (height, width), or (height, width, channels) with 1 to 4 channels.",
    )
    check_size(array.shape, name)
    require(
        array.dtype.kind != "f" or np.isfinite(array).all(),
        f"{name} holds NaN or infinity. Replace those values.",
    )
    return np.atleast_3d(array)


def split_alpha(
    pixels: Shaped[np.ndarray, "h w channels"],
) -> tuple[Shaped[np.ndarray, "h w colours"], Shaped[np.ndarray, "h w"] | None]:
    return (pixels, None) if pixels.shape[2] % 2 else (pixels[..., :-1], pixels[..., -1])


def eight_bits(pixels: Shaped[np.ndarray, "*shape"], name: str) -> UInt8[np.ndarray, "*shape"]:
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype.kind in "bf" and high < 1.5:  # Resampling overshoots a little.
        white = 1
    elif (pixels.dtype.kind, pixels.dtype.itemsize) == ("u", 2) or high > 1.5 * 255:
        white = 65535
    else:
        white = 255
    require(
        low >= -0.25 * min(white, high) and high < 1.5 * white,
        f"{name} has values from {low:g} to {high:g}. Scale them to 0–1 or 0–255.",
    )
    return (pixels.astype(np.float32) * (255 / white) + 0.5).clip(0, 255).astype(np.uint8)
