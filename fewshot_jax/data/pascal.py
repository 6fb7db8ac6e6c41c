"""PASCAL-5i on VOC2012, and the same folds on any other folder in the VOC layout."""

import zlib
from collections.abc import Mapping
from pathlib import Path

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import published, roots, splits
from fewshot_jax.data.fingerprints import fingerprint
from fewshot_jax.data.records import Record, Records, Source
from fewshot_jax.data.splits import Line, Lists, Split, SplitName
from fewshot_jax.errors import require
from fewshot_jax.reading import voc
from fewshot_jax.reading.layouts.tree import as_name
from fewshot_jax.reading.voc import CLASSES
from fewshot_jax.runtime import files

_ALL = dict(enumerate(CLASSES))
_EPISODES = 1000


def class_names(fold: int, split: SplitName) -> dict[int, str]:
    """Fold f tests on classes 5f to 5f + 4. There are no separate validation classes."""
    splits.check_fold(fold, 4)
    return {c: name for c, name in enumerate(CLASSES) if (c // 5 == fold) != (split == "train")}


def published_lists(fold: int, split: SplitName, folder: str | None) -> Lists:
    return lists_of(class_names(fold, split), split, folder)


def lists_of(names: Mapping[int, str], split: SplitName, folder: str | None) -> Lists:
    """Returns these classes' lines of the published lists, whichever folds they are in."""
    part = "trn" if split == "train" else "val"
    paths = [f"pascal/{part}/fold{f}.txt" for f in sorted({c // 5 for c in names})]
    pairs = (line.split("__") for line in b"".join(published.read(paths, folder)).decode().split())
    lines = [Line(id_, int(number) - 1) for id_, number in pairs]
    lines = [line for line in lines if line.class_id in names]
    # The folds follow each other, so fewer episodes than lines would leave the last one out.
    count = max(_EPISODES, len(lines))
    return Lists(names, lines, splits.pools(lines), published=True, test_episodes=count)


def open_split(settings: Settings, split: SplitName) -> Split:
    """`data.split=pictures` trains on all twenty classes, as cross-domain papers do."""
    names = class_names(settings.fold, split)
    return open_classes(settings, split, _ALL if settings.data.split == "pictures" else names)


def open_classes(settings: Settings, split: SplitName, names: Mapping[int, str]) -> Split:
    root = roots.of_benchmark(settings.data.root, "VOC2012")
    require(
        (root / "JPEGImages").is_dir(),
        f"{root} has no JPEGImages folder. Set data.root to the folder that holds it.",
    )
    masks = _mask_folder(root, "SegmentationClassAug", "SegmentationClass")
    is_voc2012 = root.resolve().name == "VOC2012" or (root / "JPEGImages/2007_000032.jpg").exists()
    if is_voc2012 or settings.data.splits:
        # VOC's own masks cover every test picture, so scoring does not need SBD.
        sbd = _sbd_folder(root) if split == "train" and masks.name == "SegmentationClass" else None
        lists = lists_of(names, split, settings.data.splits)
        records = _prepare(settings, root, masks, sorted({line.id for line in lists.lines}), sbd)
        source = f"{masks.name} and SBD" if sbd else masks.name
        return Split(lists, records, source, all_classes=_ALL)
    ids = _own_ids(root, masks, split)
    splits.announce_own_lists(root, "VOC2012", split)
    records = _prepare(settings, root, masks, ids)
    return Split(splits.lists_from_masks(records, names), records, masks.name, all_classes=_ALL)


def _sbd_folder(root: Path) -> Path:
    """Looks inside VOC2012, beside it, and beside the VOCdevkit that it unpacks into."""
    places = (root, *root.absolute().parents[:2])
    found = [cls for place in places if (cls := place / "benchmark_RELEASE/dataset/cls").is_dir()]
    require(
        found,
        f"Training on VOC2012 needs more masks than its own. Unpack SegmentationClassAug, or SBD's "
        f"benchmark_RELEASE, into {root}.",
    )
    return found[0]


def _mask_folder(root: Path, *names: str) -> Path:
    found = [root / name for name in names if (root / name).is_dir()]
    require(found, f"{root} has no {' or '.join(names)} folder of masks. See docs/data.md.")
    return found[0]


def _own_ids(root: Path, masks: Path, split: SplitName) -> list[str]:
    """Follows the folder's own division into train and val, or else halves it by name."""
    sets = [root / f"ImageSets/Segmentation/{part}.txt" for part in ("train", "val")]
    if all(path.exists() for path in sets):
        origin = sets[split != "train"]
        names = map(as_name, files.read_lines(origin).values())
        ids = [n.stem if n.suffix.lower() in (".jpg", ".png") else str(n) for n in names]
    else:
        origin = masks
        stems = (path.stem for path in masks.glob("[!.]*.png"))
        ids = [stem for stem in stems if zlib.crc32(stem.encode()) % 2 == (split != "train")]
    require(ids, f"{origin} gives no {split} pictures. Check data.root.")
    return sorted(set(ids))


def _prepare(
    settings: Settings, root: Path, masks: Path, ids: list[str], sbd: Path | None = None
) -> Records:
    """Merges `sbd` in as SegmentationClassAug does: VOC's masks win, as only they mark void."""
    own = {path.stem for path in masks.glob("*.png")} if sbd else set()
    if sbd and (listed := root / "ImageSets/Segmentation/trainval.txt").exists():
        own |= {*files.read_text(listed).split()}  # SBD must not stand in for a lost file.

    def paths(id_: str) -> tuple[Path, Path]:
        mask = sbd / f"{id_}.mat" if sbd and id_ not in own else masks / f"{id_}.png"
        return root / "JPEGImages" / f"{id_}.jpg", mask

    def read(id_: str) -> Record:
        picture, mask = paths(id_)
        by_class, void = voc.read(mask, len(CLASSES))
        return Record(picture.read_bytes(), by_class, void)

    stamp = fingerprint(path for id_ in ids for path in paths(id_))
    return splits.prepare(settings, Source("pascal", ids, read, stamp, paths))
