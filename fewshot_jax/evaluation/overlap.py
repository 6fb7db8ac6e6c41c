"""What a model is known to have seen of a test split. Without evidence, the answer is unknown."""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from fewshot_jax.data.names import alike
from fewshot_jax.models.model_folder import UNKNOWN, ModelCard

# A number or a colour in place of a name. It says nothing outside its own data set.
_NAMELESS = re.compile(r"\d+|(.* )?(class[ _]?\d+|#[0-9a-f]{6})", re.IGNORECASE)


class Overlap(NamedTuple):
    classes: list[str]  # The test classes that the model trained on.
    pictures: int  # How many test pictures it trained on.
    tested: int  # How many there are.
    # Whether it is known to have seen no others.
    all_classes: bool
    all_pictures: bool

    def stated(self) -> dict[str, Any]:
        return {
            "classes": _verdict("classes", bool(self.classes), self.all_classes),
            "seen_classes": self.classes,
            "pictures": _verdict("pictures", bool(self.pictures), self.all_pictures),
            "seen_pictures": self.pictures,
        }

    def about_pictures(self) -> str:
        return f"the model was trained on {self.pictures} of the {self.tested} test pictures"


def find(
    card: ModelCard,
    classes: Sequence[str],
    pictures: Sequence[Collection[str]],
    data_set: Collection[str],
    unnamed: Mapping[str, Collection[str]] | None = None,
) -> Overlap:
    """Takes each test picture as the digests of its copies, and `data_set` as all the digests.

    An `unnamed` class is merely called after a folder, so it is known by the pictures that show it.
    """
    trained, unnamed = card.training_pictures, unnamed or {}
    here, only_here = not trained.isdisjoint(data_set), trained.issubset(data_set)
    listed = {*card.training_classes} - {UNKNOWN}
    shown = {name for name, digests in unnamed.items() if not trained.isdisjoint(digests)}
    shown.update(alike(classes, (name for name in listed if here or not _NAMELESS.fullmatch(name))))
    named = not any(name in unnamed or _NAMELESS.fullmatch(name) for name in [*classes, *listed])
    return Overlap(
        classes=[name for name in classes if name in shown],
        pictures=sum(not trained.isdisjoint(copies) for copies in pictures),
        tested=len(pictures),
        all_classes=knows_classes(card) and (named or only_here),
        all_pictures=UNKNOWN not in trained,
    )


def knows_classes(card: ModelCard) -> bool:
    listed = bool(card.training_classes) and UNKNOWN not in card.training_classes
    return listed or card.step == 0


def warn(seen: Sequence[str]) -> None:
    """Speaks up before the time is spent on scoring."""
    if seen:
        message = "The model was trained on these test classes: %s"
        logging.getLogger(__name__).warning(message, ", ".join(seen))


def _verdict(what: str, seen: bool, complete: bool) -> str:
    return f"seen {what}" if seen else f"unseen {what}" if complete else "unknown"
