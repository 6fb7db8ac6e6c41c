"""The data sets that `data.name` can choose."""

import dataclasses

from fewshot_jax.config import keys
from fewshot_jax.config.settings import Settings
from fewshot_jax.data import (
    chest_xray,
    coco,
    coco_to_pascal,
    copies,
    custom,
    deepglobe,
    fss,
    isic,
    pascal,
    scenes,
)
from fewshot_jax.data.records import DamagedFiles
from fewshot_jax.data.splits import Split, SplitName
from fewshot_jax.errors import require

BENCHMARKS = {"pascal": pascal, "coco": coco, "fss": fss, "scenes": scenes}
# These score a model that was trained elsewhere.
CROSS_DOMAIN = {
    "deepglobe": deepglobe,
    "isic": isic,
    "chest_xray": chest_xray,
    "coco_to_pascal": coco_to_pascal,
}


def open_splits(settings: Settings, *names: SplitName) -> list[Split]:
    """Prepares any records that are new, and names the damaged files of all splits at once."""
    keys.check("data.name", settings.data.name, [*BENCHMARKS, *CROSS_DOMAIN, "custom"])
    require(
        settings.data.name not in CROSS_DOMAIN or "train" not in names,
        f"{settings.data.name} has nothing to train on. Score a model on it with --mode=eval and "
        "--model. See docs/cross-domain.md.",
    )
    if settings.data.split == "all":
        require(
            settings.data.name == "custom",
            "data.split=all scores a folder of your own. Set data.name=custom too.",
        )
        require(
            "train" not in names,
            "data.split=all tests on every picture, and leaves none to train on. Score a model "
            "with --mode=eval and --model, or choose another data.split.",
        )
    require(
        settings.data.split != "none" or names == ("train",),
        "data.split=none trains on every picture, and leaves none to score. To score other "
        "pictures, give them as data.root, with data.split=all, --model and another --workdir.",
    )
    if settings.data.name == "custom":  # Its splits share their records and their summary.
        return custom.open_splits(settings, *names)
    opened, summaries = [], []
    for name in names:
        try:
            opened.append(_open_benchmark(settings, name))
        except DamagedFiles as error:
            summaries.append(str(error))
    if summaries:
        raise DamagedFiles("\n".join(dict.fromkeys(summaries)))  # val and test may be one.
    held_out = [split for name, split in zip(names, opened, strict=True) if name != "train"]
    return [_apart(s, held_out) if n == "train" else s for n, s in zip(names, opened, strict=True)]


def _open_benchmark(settings: Settings, name: SplitName) -> Split:
    split: Split = (BENCHMARKS | CROSS_DOMAIN)[settings.data.name].open_split(settings, name)
    lists, shown = split.lists, split.records.classes
    if not lists.published:  # Published episodes stay as they are, with any duplicates.
        file_names = {id_: f"{id_}.jpg" for id_ in shown}
        lists = dataclasses.replace(lists, originals=copies.originals(split.records, file_names))
    if name == "train" and settings.data.drop_test_classes:
        # Training would learn a held-out class as background.
        lists = lists.keeping(x for x in lists.lines if lists.names.keys() >= {*shown[x.id]})
    return split._replace(lists=lists)


def _apart(train: Split, held_out: list[Split]) -> Split:
    """Drops the training lines that copy a held-out picture, unless the lists are published."""
    lists = train.lists
    if lists.published:
        return train
    held = {m for s in held_out for id_, _ in s.lists.lines for m in copies.marks(s.records, id_)}
    records = train.records
    leaks = {lists.original(id_) for id_ in records.classes if held & copies.marks(records, id_)}
    kept = lists.keeping(line for line in lists.lines if lists.original(line.id) not in leaks)
    require(
        kept.lines or not lists.lines,
        "Every training picture is also a test picture, so none is left to train on. Check that "
        "the training and validation lists in data.root name different pictures.",
    )
    return train if kept.lines == lists.lines else train._replace(lists=kept, former=lists)
