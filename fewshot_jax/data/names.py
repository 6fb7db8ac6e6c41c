"""When two names are of one class for certain, and when they may be."""

import re
import unicodedata
from collections.abc import Iterable

from fewshot_jax.runtime.text import nfc

# COCO's names for the classes that PASCAL spells otherwise.
_SYNONYMS = {
    "airplane": "aeroplane",
    "couch": "sofa",
    "dining table": "diningtable",
    "motorcycle": "motorbike",
    "potted plant": "pottedplant",
    "tv": "tvmonitor",
}


def tidy(name: str) -> str:
    """Removes the differences that a reader of the name cannot see."""
    return nfc(" ".join(name.split()))


def spelling(name: str) -> str:
    """Is the same for all names of one class."""
    return _SYNONYMS.get(tidy(name), tidy(name))


def alike(names: Iterable[str], others: Iterable[str]) -> list[str]:
    """Returns the names that are among `others`, but for case, accents, gaps or a plural."""
    known = {*map(_key, others)}
    either_number = known.union(*map(_plurals, known))
    return [name for name in names if _key(name) in either_number or known & _plurals(_key(name))]


def _key(name: str) -> str:
    letters = re.sub(r"[\s_.'’\u0300-\u036f-]", "", unicodedata.normalize("NFKD", name).casefold())
    return _SYNONYMS.get(letters) or _SYNONYMS.get(letters.removesuffix("s"), letters)


def _plurals(key: str) -> set[str]:
    return {f"{key}s", f"{key}es", re.sub("y$", "ies", key)}
