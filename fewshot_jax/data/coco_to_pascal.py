"""COCO-20i to PASCAL: the PASCAL classes that a COCO fold holds out of training, as in RePRI."""

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import coco, pascal
from fewshot_jax.data.names import alike
from fewshot_jax.data.splits import Lists, Split, SplitName


def class_names(fold: int) -> dict[int, str]:
    held_out = alike(pascal.CLASSES, coco.class_names(fold, "test").values())
    return {c: name for c, name in enumerate(pascal.CLASSES) if name in held_out}


def published_lists(fold: int, split: SplitName, folder: str | None) -> Lists:
    return pascal.lists_of(class_names(fold), split, folder)


def open_split(settings: Settings, split: SplitName) -> Split:
    return pascal.open_classes(settings, split, class_names(settings.fold))
