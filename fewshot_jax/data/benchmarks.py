"""The data sets that `data.name` can choose."""

import dataclasses

from fewshot_jax.config import keys
from fewshot_jax.config.settings import Settings
from fewshot_jax.data import coco, copies, custom, fss, pascal, scenes
from fewshot_jax.data.records import DamagedFiles
from fewshot_jax.data.splits import Split, SplitName

BENCHMARKS = {"pascal": pascal, "coco": coco, "fss": fss, "scenes": scenes}


def open_split(settings: Settings, name: SplitName) -> Split:
    """Returns a split's lists and records, and prepares the records if they are new."""
    return open_splits(settings, name)[0]


def open_splits(settings: Settings, *names: SplitName) -> list[Split]:
    """Opens several splits, and names the damaged files of them all in one summary."""
    keys.check("data.name", settings.data.name, [*BENCHMARKS, "custom"])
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
    return opened


def _open_benchmark(settings: Settings, name: SplitName) -> Split:
    split: Split = BENCHMARKS[settings.data.name].open_split(settings, name)
    lists, shown = split.lists, split.records.classes
    if not lists.published:  # Published episodes stay as they are, with any duplicates.
        lists = dataclasses.replace(lists, originals=copies.originals(split.records, {}))
    if name == "train" and settings.data.drop_test_classes:
        # Training would learn a held-out class as background.
        lists = lists.keeping(x for x in lists.lines if lists.names.keys() >= {*shown[x.id]})
    return split._replace(lists=lists)
