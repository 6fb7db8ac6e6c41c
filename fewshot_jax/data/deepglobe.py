"""PATNet's satellite benchmark: DeepGlobe's land cover scenes, cut into tiles."""

import functools
import itertools
import logging
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import patnet, splits
from fewshot_jax.data.fingerprints import fingerprint
from fewshot_jax.data.records import Record, Records, Source, decode_picture
from fewshot_jax.data.splits import Split, SplitName
from fewshot_jax.errors import require

# Red, green and blue count 4, 2 and 1, and black is unknown land. The order is that of PATNet's
# script, which reads its colours as BGR: its first class is yellow, though the list says cyan.
CLASSES = {"agriculture": 6, "urban": 3, "rangeland": 5, "forest": 2, "water": 1, "barren": 7}
SCENES = 803
_CUTS = 6  # Along each side.
_LEAST_SHARE = 0.048  # Every colour of a tile covers more than this.
_QUALITY = 95  # The script saves each tile as a JPEG of its own.
_DOWNLOAD = ("train/[!.]*_mask.png", "[!.]*_mask.png")
_TILES = "1/test/groundtruth"


def open_split(settings: Settings, split: SplitName) -> Split:
    found = patnet.locate(settings, "Deepglobe", _TILES, *_DOWNLOAD)
    if found.is_dir():
        logging.getLogger(__name__).warning(
            "The tiles in %s were cut beforehand, and no published list says which there should "
            "be. Compare the score only with others on these same tiles.",
            found.parents[2],
        )
        records = patnet.prepare(settings, _cut_beforehand(found.parents[2]))
        return patnet.split(records, [*CLASSES], "tiles cut beforehand", whole=False)
    masks = found.parent.glob("[!.]*_mask.png")
    scenes = sorted(path.name.removesuffix("mask.png") + "sat" for path in masks)
    whole = patnet.is_whole(found.parent, len(scenes), SCENES)
    records = _cut(settings, found.parent, scenes)
    require(records.classes, f"No tile of {found.parent} shows two classes. Check data.root.")
    return patnet.split(records, [*CLASSES], "tiles cut from the scenes", whole)


def _cut_beforehand(root: Path) -> dict[str, patnet.Pair]:
    """Reads the layout of PATNet's code, where a mask has its tile's name, or IFA's for it."""
    pairs = {}
    for class_id in range(len(CLASSES)):
        folder = root / str(class_id + 1) / "test"
        tiles = sorted(folder.glob("origin/[!.]*.jpg"))
        require(tiles, f"{folder / 'origin'} has no .jpg tiles. Restore them.")
        for tile in tiles:
            mask = folder / "groundtruth" / f"{tile.stem}.png"
            other = mask.with_name(mask.name.replace("_sat_", "_mask_"))
            pair = patnet.Pair(tile, other if other.exists() else mask, class_id)
            pairs[f"{class_id + 1}/{tile.stem}"] = pair
    return pairs


def _cut(settings: Settings, folder: Path, scenes: list[str]) -> Records:
    places = itertools.product(scenes, range(_CUTS), range(_CUTS))
    tiles = {f"{scene}_{row}{column}": (scene, row, column) for scene, row, column in places}

    def paths(scene: str) -> tuple[Path, Path]:
        return folder / f"{scene}.jpg", folder / f"{scene.removesuffix('sat')}mask.png"

    @functools.lru_cache(maxsize=1)
    def load(scene: str) -> tuple[UInt8[np.ndarray, "h w 3"], UInt8[np.ndarray, "h w"]]:
        picture, mask = (decode_picture(path.read_bytes()) for path in paths(scene))
        require(
            picture.shape == mask.shape,
            f"its picture is {picture.shape[:2]} and its mask {mask.shape[:2]}",
        )
        red, green, blue = np.moveaxis(mask >> 7, -1, 0)
        return picture, 4 * red + 2 * green + blue

    def read(id_: str) -> Record | None:
        scene, *place = tiles[id_]
        picture, colours = load(scene)
        rows, columns = (
            slice(i * side // _CUTS, (i + 1) * side // _CUTS)
            for i, side in zip(place, colours.shape, strict=True)
        )
        return _tile(picture[rows, columns], colours[rows, columns])

    stamp = fingerprint(path for scene in scenes for path in paths(scene))
    source = Source("deepglobe", [*tiles], read, stamp, lambda id_: paths(tiles[id_][0]))
    return splits.prepare(settings, source)


def _tile(picture: UInt8[np.ndarray, "h w 3"], colours: UInt8[np.ndarray, "h w"]) -> Record | None:
    counts = np.bincount(colours.ravel(), minlength=8)
    shares = counts[counts > 0] / colours.size
    masks = {c: colours == colour for c, colour in enumerate(CLASSES.values()) if counts[colour]}
    if len(shares) < 2 or shares.min() <= _LEAST_SHARE:
        return None
    _, encoded = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])
    return Record(encoded.tobytes(), masks, np.zeros(colours.shape, bool))
