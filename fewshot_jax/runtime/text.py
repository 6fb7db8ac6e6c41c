"""Users' names for files and classes: how they compare, and how they are shown."""

import re
import unicodedata

# Control characters, line breaks, marks that reorder a line, and a file name's stray bytes.
_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def nfc(text: str) -> str:
    """Gives an accent one of its two spellings."""
    return unicodedata.normalize("NFC", text)


def folded(name: str) -> str:
    """Windows and macOS take names that differ in case, or in how an accent is spelt, for one."""
    return unicodedata.normalize("NFD", name).casefold()


def natural(name: str) -> tuple[str, str]:
    """A key for sorting, which puts `frame 2` before `frame 10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name.casefold()), name


def printable(text: str) -> str:
    """Keeps text on one line, and spells out what a terminal would act on."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(message: object) -> str:
    return "\n".join(map(printable, str(message).split("\n")))


def encodable(value: object) -> str:
    """Spells out the bytes of a file name that is not UTF-8."""
    return str(value).encode(errors="backslashreplace").decode()
