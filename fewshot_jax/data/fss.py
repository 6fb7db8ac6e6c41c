"""FSS-1000, and a division by class of any smaller folder in its layout."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import published, roots, splits
from fewshot_jax.data.fingerprints import fingerprint
from fewshot_jax.data.records import Record, Records, Source
from fewshot_jax.data.splits import Line, Lists, Split, SplitName
from fewshot_jax.errors import listing, require

PICTURES = 10  # Of each class.
# Each split's list, and the number of its first class.
_PARTS = {"train": ("trn", 0), "val": ("val", 520), "test": ("test", 760)}
_HELD_OUT = 0.24  # The share of the classes in each of val and test.
# A folder with this many classes is held to the published lists, however many it lacks.
_BENCHMARK_CLASSES = 100


def published_lists(fold: int, split: SplitName, folder: str | None) -> Lists:
    _check_fold(fold)
    part, first = _PARTS[split]
    (content,) = published.read([f"fss/{part}.txt"], folder)
    names = dict(enumerate(sorted(content.decode().splitlines()), first))
    # Supports are drawn by number, but queries follow the files' names: 1, 10, 2, ….
    pools = {c: [f"{name}/{i + 1}" for i in range(PICTURES)] for c, name in names.items()}
    lines = [Line(id_, c) for c, pool in pools.items() for id_ in sorted(pool)]
    return Lists(names, lines, pools, published=True, test_episodes=len(lines))


def open_split(settings: Settings, split: SplitName) -> Split:
    _check_fold(settings.fold)
    root = _unpacked(roots.of_benchmark(settings.data.root, "FSS-1000"))
    folders = sorted(path.name for path in root.glob("[!.]*") if path.is_dir())
    if len(folders) >= _BENCHMARK_CLASSES or settings.data.splits:
        lists = published_lists(settings.fold, split, settings.data.splits)
        records = _prepare(settings, root, lists.lines, as_released=True)
    else:
        names = _own_names(root, folders, split)
        splits.announce_own_lists(root, "FSS-1000", split)
        found = [Line(id_, c) for c, name in names.items() for id_ in _own_ids(root, name)]
        records = _prepare(settings, root, found, as_released=False)
        lines = splits.lists_from_masks(records, names).lines
        lists = Lists(names, lines, splits.pools(lines), test_episodes=len(lines))
    if empty := [f"{id_}.png" for id_, classes in records.classes.items() if not classes]:
        logging.getLogger(__name__).warning(
            "These masks have no grey level of 128 or more, so they are empty:%s", listing(empty)
        )
    return Split(lists, records, "PNG beside each picture")


def _unpacked(root: Path) -> Path:
    """The archive keeps its classes in a folder called `fewshot_data`."""
    return _unpacked(inner) if (inner := root / "fewshot_data").is_dir() else root


def _check_fold(fold: int) -> None:
    require(fold == 0, f"fold is {fold}, and FSS-1000 has no folds. Leave it at 0.")


def _own_names(root: Path, folders: Sequence[str], split: SplitName) -> dict[int, str]:
    """Divides the classes in name order, in the benchmark's proportions."""
    classes = [name for name in folders if _own_ids(root, name)]
    require(
        len(classes) >= 3,
        f"{root} has {len(classes)} folders with .jpg pictures, and training, validation and "
        "testing need a class each. Set data.root to the folder that holds the class folders.",
    )
    n = round(_HELD_OUT * len(classes))
    chosen = {"train": slice(-2 * n), "val": slice(-2 * n, -n), "test": slice(-n, None)}[split]
    return dict(list(enumerate(classes))[chosen])


def _own_ids(root: Path, name: str) -> list[str]:
    """Like the released code, passes over the stray `.jpeg` files, which have no masks."""
    return sorted(f"{name}/{path.stem}" for path in (root / name).glob("[!.]*.jpg"))


def _prepare(settings: Settings, root: Path, lines: Sequence[Line], as_released: bool) -> Records:
    classes = dict(lines)

    def paths(id_: str) -> tuple[Path, Path]:
        return root / f"{id_}.jpg", root / f"{id_}.png"

    def read(id_: str) -> Record:
        picture, path = paths(id_)
        mask = np.asarray(Image.open(path).convert("L")) >= 128
        masks = {classes[id_]: mask} if mask.any() else {}
        return Record(picture.read_bytes(), masks, np.zeros_like(mask))

    # Records hold class numbers, which move when another class is added to a folder.
    stamp = f"{fingerprint(p for id_ in classes for p in paths(id_))} {lines[0].class_id}"
    # The released code squashes a picture and its mask separately, and one pair differs in size.
    source = Source("fss", list(classes), read, stamp, paths, same_size=not as_released)
    return splits.prepare(settings, source)
