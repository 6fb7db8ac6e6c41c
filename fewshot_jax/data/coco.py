"""COCO-20i on COCO 2014, and the same folds on any other folder in COCO's layout."""

import functools
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import published, roots, splits
from fewshot_jax.data.fingerprints import fingerprint
from fewshot_jax.data.records import Record, Records, Source
from fewshot_jax.data.splits import Line, Lists, Split, SplitName
from fewshot_jax.errors import listing, require
from fewshot_jax.reading import instances, voc
from fewshot_jax.reading.pictures import check_size

CLASSES = (
    *("person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck"),
    *("boat", "traffic light", "fire hydrant", "stop sign", "parking meter", "bench", "bird"),
    *("cat", "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", "backpack"),
    *("umbrella", "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard", "sports ball"),
    *("kite", "baseball bat", "baseball glove", "skateboard", "surfboard", "tennis racket"),
    *("bottle", "wine glass", "cup", "fork", "knife", "spoon", "bowl", "banana", "apple"),
    *("sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut", "cake", "chair"),
    *("couch", "potted plant", "bed", "dining table", "toilet", "tv", "laptop", "mouse"),
    *("remote", "keyboard", "cell phone", "microwave", "oven", "toaster", "sink", "refrigerator"),
    *("book", "clock", "vase", "scissors", "teddy bear", "hair drier", "toothbrush"),
)
FOLDS = 4
_YEARS = ("2014", "2017", "")  # What may follow `train` and `val` in a folder's name.


def class_names(fold: int, split: SplitName, classes: Sequence[str] = CLASSES) -> dict[int, str]:
    """Fold f tests on classes f, f + 4, …. There are no separate validation classes."""
    splits.check_fold(fold, FOLDS)
    return {c: name for c, name in enumerate(classes) if (c % FOLDS == fold) != (split == "train")}


def published_lists(fold: int, split: SplitName, folder: str | None) -> Lists:
    names = class_names(fold, split)
    (pools,) = _published_pools([fold], split, folder)
    lines = [Line(id_, c) for c in names for id_ in pools[c]]
    return Lists(names, lines, splits.pools(lines), published=True, class_first=True)


def open_split(settings: Settings, split: SplitName) -> Split:
    splits.check_fold(settings.fold, FOLDS)
    root = roots.of_benchmark(settings.data.root, "COCO2014")
    is_coco2014 = any((root / f"{part}2014").is_dir() for part in ("train", "val"))
    if is_coco2014 or settings.data.splits:
        pictures, masks = _locate(root, split, years=("2014",))
        records = _prepare_all(settings, pictures, masks, split)
        lists = published_lists(settings.fold, split, settings.data.splits)
        classes: Sequence[str] = CLASSES
    else:
        pictures, masks = _locate(root, split)
        source, classes = _own_source(pictures, masks)
        require(source.ids, f"{masks} gives no {split} pictures. Check data.root.")
        if split == "train":
            _check_same_classes(classes, masks, _locate(root, "test")[1])
        splits.announce_own_lists(root, "COCO 2014", split)
        records = splits.prepare(settings, source)
        names = class_names(settings.fold, split, classes)
        lists = splits.lists_from_masks(records, names, class_first=True)
    return Split(lists, records, f"annotations/{masks.name}", all_classes=dict(enumerate(classes)))


def _published_pools(
    folds: Sequence[int], split: SplitName, folder: str | None
) -> list[dict[int, list[str]]]:
    part = "trn" if split == "train" else "val"
    # `read` returns only what has the published hash, so these pickles are known ones.
    contents = published.read([f"coco/{part}/fold{fold}.pkl" for fold in folds], folder)
    return [
        {c: [path.rpartition("/")[2].removesuffix(".jpg") for path in paths] for c, paths in pools}
        for pools in (pickle.loads(content).items() for content in contents)
    ]


def _prepare_all(settings: Settings, pictures: Path, masks: Path, split: SplitName) -> Records:
    # The folds share most pictures, so one set of records serves them all.
    folds = _published_pools(range(FOLDS), split, settings.data.splits)
    ids = sorted({id_ for pools in folds for pool in pools.values() for id_ in pool})

    @functools.cache
    def annotated() -> dict[str, instances.Picture]:
        content = instances.load(masks)
        require(tuple(content.names) == CLASSES, f"{masks} lacks COCO's 80 categories. Restore it.")
        return _by_id(content, masks)

    if masks.is_dir():
        source = _png_source(pictures, masks, ids)
    else:
        source = _json_source(masks, ids, lambda id_: pictures / f"{id_}.jpg", annotated)
    records = splits.prepare(settings, source)
    annotated.cache_clear()  # Hundreds of megabytes, which training does not need.
    return records


def _own_source(pictures: Path, masks: Path) -> tuple[Source, Sequence[str]]:
    """Returns every picture that has masks, and the names of the classes."""
    if masks.is_dir():
        ids = sorted(path.stem for path in masks.glob("[!.]*.png"))
        return _png_source(pictures, masks, ids), CLASSES
    content = instances.load(masks)
    found = _by_id(content, masks)
    paths = {id_: pictures / _file_name(picture) for id_, picture in found.items()}
    return _json_source(masks, sorted(found), paths.__getitem__, lambda: found), content.names


def _locate(root: Path, split: SplitName, years: Sequence[str] = _YEARS) -> tuple[Path, Path]:
    """Returns one part's pictures and masks. The PNGs win: the published scores rest on them."""
    parts = [f"{'train' if split == 'train' else 'val'}{year}" for year in years]
    part = next((part for part in parts if (root / part).is_dir()), None)
    require(
        part,
        f"{root} has no {' or '.join(parts)} folder of pictures. Unpack it there, or set data.root "
        "to the folder that holds it. docs/data.md shows the layout.",
    )
    pngs, json = root / f"annotations/{part}", root / f"annotations/instances_{part}.json"
    require(
        pngs.is_dir() or json.is_file(),
        f"There is neither {pngs} with PNG masks nor {json}. Unpack one of them there.",
    )
    return root / str(part), pngs if pngs.is_dir() else json


def _check_same_classes(classes: Sequence[str], masks: Path, test_masks: Path) -> None:
    """Folds go by position, so another list of categories would put test classes into training."""
    others = CLASSES if test_masks.is_dir() else instances.load(test_masks).names
    require(
        list(classes) == list(others),
        f"{masks} and {test_masks} have different categories. Give both the same, in one order.",
    )


def _file_name(picture: instances.Picture) -> str:
    """Drops any folders, which tools write as they were on the labeller's machine."""
    return PureWindowsPath(picture.file_name).name


def _by_id(content: instances.Instances, path: Path) -> dict[str, instances.Picture]:
    found: dict[str, instances.Picture] = {}
    twins = [
        picture.file_name
        for picture in content.pictures
        if found.setdefault(Path(_file_name(picture)).stem, picture) is not picture
    ]
    require(not twins, f"{path} has several pictures of one name:{listing(twins)}\nRename them.")
    return found


def _png_source(pictures: Path, masks: Path, ids: Sequence[str]) -> Source:
    def paths(id_: str) -> tuple[Path, Path]:
        return pictures / f"{id_}.jpg", masks / f"{id_}.png"

    def read(id_: str) -> Record:
        picture, mask = paths(id_)
        by_class, void = voc.read(mask, len(CLASSES))
        return Record(picture.read_bytes(), by_class, np.zeros_like(void))  # COCO has no void.

    return Source("coco", ids, read, fingerprint(p for id_ in ids for p in paths(id_)), paths)


def _json_source(
    json: Path,
    ids: Sequence[str],
    path: Callable[[str], Path],
    annotated: Callable[[], dict[str, instances.Picture]],
) -> Source:
    def read(id_: str) -> Record:
        require(id_ in annotated(), f"{json} does not list it")
        picture = annotated()[id_]
        check_size(picture.size, "its entry")
        void = np.zeros(picture.size, bool)
        return Record(path(id_).read_bytes(), instances.masks(picture), void)

    stamp = fingerprint([json]) + fingerprint(map(path, ids))
    return Source("coco", ids, read, stamp, lambda id_: [path(id_)], start=annotated)
