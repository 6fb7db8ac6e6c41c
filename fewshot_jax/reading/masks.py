"""Reads a mask of any kind. docs/masks.md prints the table that chooses the kind."""

import contextlib
import logging
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Shaped, UInt8
from numpy.typing import ArrayLike
from PIL import Image

from fewshot_jax.errors import InputError, require
from fewshot_jax.reading import paints, patterns, pictures
from fewshot_jax.reading.fitting import fit
from fewshot_jax.reading.paints import BLACK, GREY, WHITE, Codes
from fewshot_jax.reading.prompts import Prompts, fit_prompts

Mask = Bool[np.ndarray, "h w"]
Colour = tuple[int, int, int]
Key = int | Colour | str

KINDS = ("auto", "binary", "ids", "colours", "trimap")
LOSSY = ("JPEG", "MPO")
MAX_MASK_PIXELS = 2_000_000_000  # Over all classes, at a byte each.
MAX_OUTLINE = 10_000_000  # In pixels. pycocotools takes 40 bytes for each.
BLUR = 16  # How far compression or a soft brush moves a flat colour.
WRITER = "fewshot-jax"  # Marks our own results, which are of the upright picture.

_LOG = logging.getLogger(__name__)
_VOID_COLOUR = 0xE0E0C0  # VOC's.
_VOID_IDS = (255, 65535)
_NUMBERED = "%s may number %s objects, and is read as %s. If that is wrong, its mask kind is %s."
_MANY = 33  # Compact areas that each have a value of their own are objects, from this many on.
_SAMPLES = 12  # Of a data set's masks, from the largest file to the smallest.
_CLEAR = -1  # The code of a transparent pixel.


class Photo(InputError):
    """A photo where a mask should be."""


class Labels(NamedTuple):
    masks: dict[Key, Mask]  # By 1, id, colour or name.
    void: Mask
    kind: str = "names"
    paint: Key | None = None  # The id or colour of a lone class, if it is exact. White counts as 1.
    blurred: bool = False  # Whether colours may be a few levels off.
    prompts: Prompts = ()  # Objects that are only pointed at, and are not in `masks`.

    @property
    def keys(self) -> list[Key]:
        return [*{**self.masks, **dict(self.prompts)}]


class Frame(NamedTuple):
    """The picture that masks must fit."""

    shape: tuple[int, int]  # When upright.
    orientation: int = 1
    drawn_on: str = "auto"  # What the user says, for labels whose tool is not known.
    prompted: tuple[str, ...] = ()  # The kinds of hint to make prompts of. Training takes none.

    def read(self, path: Path, kind: str, **options: Any) -> Labels:
        options |= {"orientation": self.orientation, "drawn_on": self.drawn_on}
        return read_mask(path, self.shape, kind, **options)

    def fit(self, drawn: Labels, name: str) -> Labels:
        if (drawn.void.shape, self.orientation) == (self.shape, 1):
            return drawn
        layers = np.dstack([drawn.void, *drawn.masks.values()])
        fitted = fit(layers, self.shape, name, self.orientation, self.drawn_on)
        void, *masks = np.moveaxis(fitted, -1, 0).copy()
        sizes = (len(layers), layers.shape[1]), self.shape
        prompts = fit_prompts(drawn.prompts, *sizes, name, self.orientation, self.drawn_on)
        return Labels(dict(zip(drawn.masks, masks, strict=True)), void, prompts=prompts)


class _Request(NamedTuple):
    name: str
    kind: str
    background: int  # The code of its colour.
    warn: Callable[..., None] = _LOG.warning


class _Reading(NamedTuple):
    kind: str  # Also `objects`, if they are numbered. Those and a trimap are one class.
    codes: Codes
    background: Collection[int] = (0,)
    void: Collection[int] = ()
    exact: str | None = None  # Whether codes are the file's own `ids` or `colours`.
    blurred: bool = False


def read_mask(
    source: Path | Image.Image | np.ndarray,
    shape: tuple[int, int],
    kind: str = "auto",
    *,
    background: tuple[int, ...] = (0, 0, 0),
    orientation: int = 1,
    drawn_on: str = "auto",
) -> Labels:
    """Returns a mask for each class, at the upright picture's `shape`.

    `background` goes with the kind `colours`. `orientation` is the picture's, from
    `picture_orientation`, and `drawn_on` says whether the mask's maker applied it.
    """
    require(kind in KINDS, f"{kind!r} is no mask kind. Use {', '.join(KINDS)}.")
    code = int(paints.pack(np.array(background)))
    request = _Request(pictures.describe(source, "mask"), kind, code)
    reading, upright = _read(source, request)
    codes = fit(reading.codes, shape, request.name, orientation, "upright" if upright else drawn_on)
    if kind in ("auto", "trimap"):
        kind = reading.kind if reading.kind in ("ids", "colours") else "binary"
    classes = _classes(reading._replace(codes=codes))
    masks: dict[Key, Mask]
    if kind == "binary":
        masks = {1: np.isin(codes, classes)} if classes else {}
    else:
        check_classes(len(classes), shape, request.name)
        masks = {_colour(c) if kind == "colours" else c: codes == c for c in classes}
    ignored = np.isin(codes, list(reading.void))
    return Labels(masks, ignored, kind, _paint(reading, classes), reading.blurred)


def kind_of_set(paths: Iterable[Path]) -> str:
    """Returns the kind to read a data set's masks as, where together they tell more than one."""
    ordered = sorted(filter(Path.is_file, paths), key=lambda path: -path.stat().st_size)
    kinds, rows, doubts = [], [], set[str]()
    for path in ordered[:: len(ordered) // _SAMPLES + 1]:
        with contextlib.suppress(InputError):  # Reading it for use will name the fault.
            reading, _ = _read(path, _Request("", "auto", BLACK, lambda text, *_: doubts.add(text)))
            ids = _classes(reading)
            in_row = reading.exact == "ids" and ids == [*range(1, len(ids) + 1)]
            rows += [len(ids)] * (in_row and bool(ids))
            kinds += [reading.kind] * (not in_row and bool(ids))
    # Pictures show ever other numbers of objects. They would not show just the first few classes.
    counted = not kinds and len({*rows}) > 2 and max(rows) > 4
    half, joined = (len(kinds) + len(rows)) / 2, kinds.count("objects")
    if counted or (joined and joined + len(rows) > half):
        _LOG.warning(_NUMBERED, f"The set of {ordered[0]}", "its", "one class", "ids or colours")
        return "binary"
    usual = (kind for kind in ("ids", "trimap") if kinds.count(kind) > half)
    return "auto" if _NUMBERED in doubts else next(usual, "auto")


def _classes(reading: _Reading) -> list[int]:
    return np.setdiff1d(np.unique(reading.codes), [*reading.background, *reading.void]).tolist()


def _paint(reading: _Reading, classes: list[int]) -> Key | None:
    if len(classes) != 1 or not reading.exact:
        return None
    if reading.exact == "ids":
        return 1 if classes[0] in _VOID_IDS else classes[0]
    return 1 if classes[0] == WHITE else _colour(classes[0])


def check_classes(count: int, shape: tuple[int, int], name: str) -> None:
    require(
        count * shape[0] * shape[1] <= MAX_MASK_PIXELS,
        f"{name} has {count} classes of {shape[1]} × {shape[0]}, past the limit of "
        f"{MAX_MASK_PIXELS:,} pixels in all. Label classes, not instances, or scale it down.",
    )


def check_outline(points: ArrayLike, farthest: int) -> None:
    """Takes x, y, x, y, …, flat or in pairs. Drawing costs as much outside the picture as in it."""
    corners = np.reshape(points, (-1, 2))
    require(np.all(np.abs(corners) < farthest), "a point is NaN or far outside the picture")
    length = np.hypot(*(corners - np.roll(corners, 1, 0)).T).sum()
    require(length <= MAX_OUTLINE, f"an outline is longer than the limit of {MAX_OUTLINE:,} pixels")


def _read(source: Path | Image.Image | np.ndarray, request: _Request) -> tuple[_Reading, bool]:
    """Also says whether the file claims to be of the picture as shown."""
    if isinstance(source, np.ndarray):
        return _pixels(source, request), False
    with pictures.opened(source, request.name) as image:
        upright = pictures.picture_orientation(image) != 1 or image.info.get("Software") == WRITER
        pixels, lossy = pictures.read_pixels(image, request.name), image.format in LOSSY
        indexed = _indices(image, request) if image.mode == "P" else None
    return indexed or _pixels(pixels, request, lossy), upright


def _indices(image: Image.Image, request: _Request) -> _Reading | None:
    """Returns None where the classes are a palette's colours, and not its indices."""
    if request.kind == "colours":
        return None
    indices = pictures.upright(np.asarray(image), pictures.pending_turn(image))
    found = paints.census(indices)
    entries = _palette(image)[found.values]
    unshown = request.kind == "ids" or (len(entries) > 1 and (entries == entries[0]).all())
    holds_ids = not found.blurred and _holds_ids(found.values, entries)
    if unshown or (holds_ids and (request.kind == "trimap" or len(entries) > _MANY)):
        return _greys(indices.astype(np.int32), request, lossy=False)
    return _ids(indices, found) if holds_ids else None


def _palette(image: Image.Image) -> UInt8[np.ndarray, "256 channels"]:
    """Returns what each index shows, by whichever means the file marks transparency."""
    strip = image.crop((0, 0, 256, 1))
    strip.putdata(range(256))
    return pictures.shown(strip)[0]


def _holds_ids(used: paints.Values, entries: UInt8[np.ndarray, "values channels"]) -> bool:
    """Programs that shrink files write palettes too, with the background at any index."""
    colours = paints.pack(entries[:, :3])
    if used[-1] == 255 and set(used) <= {0, 255}:
        return bool(colours[-1] == _VOID_COLOUR)
    if used[-1] <= 1 and WHITE in colours and set(colours) <= {BLACK, WHITE}:
        return False
    for empty in ((entries[:, 3:] == 0).any(-1), colours == BLACK, colours == WHITE):
        if (indices := used[empty & (used != 255)]).size:
            return bool(indices[0] == 0)
    return patterns.map_start(colours, slack=0) in (None, colours[0])


def _pixels(array: np.ndarray, request: _Request, lossy: bool = False) -> _Reading:
    pixels = pictures.channels_last(array, request.name)
    require(
        np.isfinite(pixels).all(), f"{request.name} holds NaN or infinity. Replace those values."
    )
    if pixels.dtype.kind == "f" and (pixels % 1).any():
        return _fractions(pixels, request)
    if pixels.shape[2] > 1 and pixels.dtype.kind in "bf":
        pixels = pictures.eight_bits(pixels, request.name)
    colour, alpha = pictures.split_alpha(pixels)
    if alpha is not None and alpha.min() <= alpha.max() / 2 and request.kind != "ids":
        return _layer(_codes(colour, request), alpha > alpha.max() / 2, request)
    if request.kind == "colours":
        require(
            pixels.shape[2] > 1 or pixels.dtype.kind != "u" or pixels.itemsize == 1,
            f"{request.name} holds 16-bit ids, not colours. Set data.mask_kind to ids or auto.",
        )
        return _colours(_codes(colour, request), request, lossy)
    if colour.min() >= 0 and colour.max() <= 1:
        colour = colour.max(-1, keepdims=True)  # Channels that were rounded apart still mean 1.
    if (colour == colour[..., :1]).all():
        grey = colour[..., 0].astype(np.int32 if colour.itemsize < 4 else np.int64)
        return _greys(grey, request, lossy, deep=colour.itemsize > 1)
    reading = _colours(_codes(colour, request), request, lossy)  # Names a photo as such.
    require(
        request.kind not in ("ids", "trimap"),
        f"{request.name} holds colours, not ids. Set data.mask_kind to colours or auto.",
    )
    return reading


def _fractions(pixels: Shaped[np.ndarray, "h w channels"], request: _Request) -> _Reading:
    require(
        request.kind != "ids",
        f"{request.name} holds fractions, not ids. Resize ids with nearest-neighbour sampling.",
    )
    scaled = pictures.eight_bits(pixels, request.name)
    if pixels.shape[2] > 1 or request.kind in ("colours", "trimap"):
        return _pixels(scaled, request)
    require(
        not 1.5 <= pixels.max() < 128,
        f"{request.name} is ambiguous: it holds fractions up to {pixels.max():g}, which are "
        "neither ids nor probabilities. Give whole ids, or values from 0 to 1.",
    )
    undecided = scaled[(scaled > 51) & (scaled < 204)]
    require(
        request.kind == "binary"
        or undecided.size < scaled.size / 3
        or np.unique(undecided).size < 32,
        f"{request.name} looks like a photo, not a mask: much of it is mid-grey. Check that the "
        "picture and the mask are not swapped, or set data.mask_kind to binary to cut it at 0.5.",
        Photo,
    )
    return _binary(scaled[..., 0] >= 128)


def _layer(codes: Codes, painted: Mask, request: _Request) -> _Reading:
    """Transparency is the background here, so that black can be a paint."""
    codes = np.where(painted, codes, _CLEAR)
    found = paints.census(codes)
    found = paints.Census(*(column[found.values != _CLEAR] for column in found))
    cut_from_photo = found.blurred and found.counts[found.solid].sum() < painted.sum() / 2
    require(
        request.kind != "colours" or not cut_from_photo,
        f"{request.name} is cut from a photo, not painted. Set data.mask_kind to binary or auto.",
    )
    if request.kind == "binary" or cut_from_photo or not painted.any():
        return _binary(painted)
    among = paints.paints(found, lossy=False)
    if request.kind == "auto":
        if len(among) == 1:
            return _binary(painted)
        require(
            BLACK not in among,
            f"{request.name} is ambiguous: beside transparency and other colours, black may be "
            "a class or the background. Repaint it, or set data.mask_kind to colours if it is "
            "background.",
        )
    filled = np.where(painted, codes, among[0])
    codes = np.where(painted, paints.sharpen(filled, found, among), _CLEAR)
    return _Reading("colours", codes, (_CLEAR, request.background), (_VOID_COLOUR,))


def _greys(grey: Codes, request: _Request, lossy: bool, deep: bool = False) -> _Reading:
    found = paints.census(grey)
    values, free = found.values, request.kind != "ids" and not lossy
    if free and (objects := _objects(grey, found, request, 8 if deep else _MANY)):
        return objects
    stated = request.kind == "trimap" and not found.blurred
    if free and (stated or patterns.is_trimap(grey, found)):
        return _trimap(grey, found, request)
    if request.kind == "ids" and not lossy and (len(values) <= 32 or not found.blurred):
        return _ids(grey, found)
    if not lossy and patterns.are_strokes(grey, found):
        return _ids(grey, found)
    if lossy or found.blurred:
        return _blurred_greys(grey, request, lossy)
    if values.tolist() == [0, 255] or _soft(found):
        return _colours(_codes(grey[..., None], request), request, lossy)
    if values[0] >= 0 and np.count_nonzero(values) <= 1:
        return _Reading("binary", grey, exact="ids")
    if values[-1] == 255 and _evenly_spaced(values):
        require(
            request.kind == "binary",
            f"{request.name} is ambiguous: it has the greys {', '.join(map(str, values))}. Set "
            "data.mask_kind to ids if white is void, to colours if each grey is a class, to "
            "trimap if grey is void, or to binary if the bright half is one object.",
        )
        return _binary(grey >= 128)
    return _ids(grey, found)


def _blurred_greys(grey: Codes, request: _Request, lossy: bool) -> _Reading:
    """One bright object survives blurring. Ids do not."""
    codes = _codes(grey[..., None].clip(0, 65535), request)
    reading = _colours(codes, request, lossy)
    if not grey.any():
        return reading
    require(
        request.kind not in ("ids", "trimap") and codes.max() > 32 * GREY,
        f"{request.name} has values that JPEG or resizing has blurred, so they are no longer "
        "ids. Export it again as PNG, resized by nearest neighbour if at all.",
    )
    require(
        "binary" in (request.kind, reading.kind),
        f"{request.name} is ambiguous: it has several greys with blurred edges. Set "
        "data.mask_kind to colours if each is a class, or to binary if they are one object.",
    )
    return reading


def _soft(found: paints.Census) -> bool:
    """Whether the greys below the brightest are only its edge, rather than thin classes."""
    values, counts, _ = found
    bright = 64 <= values[-1] <= 255 or values[-1] == 65535
    if len(values) < 3 or values[0] != 0 or not bright or found.solid[1:-1].any():
        return False
    return bool(values[-2] > values[-1] / 4 or counts[1:-1].sum() < counts[-1] / 100)


def _evenly_spaced(values: paints.Values) -> bool:
    steps = np.diff(np.union1d(values, [0]))
    return bool(values[0] >= 0 and 1 < len(steps) < 9 and np.ptp(steps) <= 2)


def _binary(mask: Mask, void: Mask | bool = False, kind: str = "binary") -> _Reading:
    return _Reading(kind, np.where(void, -1, mask.astype(np.int32)), void=(-1,))


def _objects(ids: Codes, found: paints.Census, request: _Request, least: int) -> _Reading | None:
    """Joins numbered objects into one class. Fewer than `least` may as well be classes."""
    if not patterns.numbers_objects(ids, found):
        return None
    count, used = np.count_nonzero(found.values > 0), set(found.values.tolist())
    if request.kind == "auto":
        way, other = ("one class", "ids or colours") if count >= least else ("classes", "binary")
        request.warn(_NUMBERED, request.name, count, way, other)
    void = [v for v in _VOID_IDS if not {v - 1, v + 1} & used]  # Unless the numbers reach it.
    joined = count >= least or request.kind == "binary"
    return _binary(ids > 0, np.isin(ids, void) | (ids < 0), "objects") if joined else None


def _trimap(grey: Codes, found: paints.Census, request: _Request) -> _Reading:
    values = set(found.values.tolist())
    if values <= {1, 2, 3}:
        return _binary(grey == 1, grey == 3, "trimap")
    require(
        not values & {1, 2, 3} and len(values - {0, 255}) <= 1,
        f"{request.name} is no trimap, which has 1, 2 and 3, or black, one grey and white.",
    )
    return _binary(grey == 255, grey % 255 > 0)


def _ids(ids: Codes, found: paints.Census) -> _Reading:
    negative = found.values[found.values < 0].tolist()  # PyTorch's habit.
    return _Reading("ids", ids, void={*_VOID_IDS, *negative}, exact="ids")


def _colours(codes: Codes, request: _Request, lossy: bool) -> _Reading:
    found = paints.census(codes)
    crisp = not (lossy or found.blurred)
    among = found.values if crisp and request.kind == "colours" else paints.paints(found, lossy)
    require(
        not paints.is_photo(codes, found, among),
        f"{request.name} looks like a photo, not a mask: it has {len(found.values):,} shades. "
        "Check that the picture and the mask are not swapped. If it is a mask, export it again "
        "as PNG with hard edges.",
        Photo,
    )
    require(
        crisp or request.kind == "binary" or not paints.leaves_out(found, among),
        f"{request.name} has a colour in areas too small or thin to tell from its blurred edges. "
        "Export it again as PNG with hard edges, or set data.mask_kind to binary if it has only "
        "one class.",
    )
    codes = paints.sharpen(codes, found, among)
    background = _background(codes, among, request, slack=0 if crisp else 8)
    if crisp and request.kind == "auto" and len(among) > _MANY:
        ids = np.where(codes == background, 0, codes + 65537)  # Clear of the void ids.
        if objects := _objects(ids, paints.census(ids), request, _MANY):
            return objects
    void = {_VOID_COLOUR} - {background}
    kind = "binary" if len(set(among.tolist()) - {background} - void) <= 1 else "colours"
    if kind == "colours" and not crisp:
        request.warn("%s has blurred colours, so small or thin classes may be lost.", request.name)
    exact = crisp and len(among) == len(found.values)
    return _Reading(kind, codes, (background,), void, "colours" if exact else None, not crisp)


def _background(codes: Codes, among: paints.Paints, request: _Request, slack: int) -> int:
    if request.kind == "colours":
        return paints.match(among, request.background, slack)
    black, white = paints.match(among, BLACK, slack), paints.match(among, WHITE, slack)
    plain = black in among or (slack and white in among)
    if not plain and (start := patterns.map_start(among, slack)) is not None:
        return start
    if len(among) == 1:
        return black
    border = np.unique(np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]])).tolist()
    if black not in among:
        return border[0] if len(border) == 1 else white
    if border != [white]:
        return black
    if len(among) > 2:
        return white
    require(
        request.kind == "binary",
        f"{request.name} is ambiguous: white surrounds black, so either may be the object. "
        "Invert it if the object is black, or set data.mask_kind to binary if it is white.",
    )
    return black


def _codes(colour: Shaped[np.ndarray, "h w channels"], request: _Request) -> Codes:
    colour = pictures.eight_bits(colour, request.name)
    return paints.pack(np.broadcast_to(colour, (*colour.shape[:2], 3)))


def _colour(code: int) -> Colour:
    return code >> 16, code >> 8 & 255, code & 255
