"""Where files live, and how they are written and versioned."""

import contextlib
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from etils import epath

from fewshot_jax.errors import InputError, require
from fewshot_jax.runtime import documents

Location: TypeAlias = Path | epath.Path  # The second only in a bucket.
Content = bytes | Iterable[bytes]  # The second for what is too large to hold whole.

PARTIAL = ".fewshot-partial"  # Begins the name of a file that is still being written.
_COMMENT = re.compile(r"#(?!\d|[0-9a-f]{6}$)")  # Classes are called #1, or #ff0000.


def location(text: str | os.PathLike[str]) -> Location:
    """Reads the path of a workdir, a model folder or prepared data."""
    if str(text).startswith("gs://"):
        return epath.Path(text)
    require("://" not in str(text), f"{text} must be a local path, or begin with gs://.")
    return user_path(text)


def resolved(path: Location) -> Location:
    return path.resolve() if isinstance(path, Path) else path


def user_path(text: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  `Path` fails on a name like ~1.jpg.


def cache_directory() -> Path:
    """Holds what can be made again: prepared records, lists, features, compiled programs."""
    return user_path(os.environ.get("FEWSHOT_CACHE") or "~/.cache/fewshot_jax")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def content_digest(path: Path) -> str | None:
    """Returns None for what cannot be read twice, such as a pipe, or cannot be read at all."""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def read_text(path: Location) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_lines(path: Location) -> dict[int, str]:
    """Returns the lines of a list by their numbers, stripped, without blank ones and comments."""
    lines = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return {number: line for number, line in lines if line and not _COMMENT.match(line)}


def write(path: Location, content: str | bytes) -> None:
    """Replaces the file in one step, so that an interruption leaves the old one whole."""
    content = content.encode() if isinstance(content, str) else content
    if isinstance(path, Path):
        with staged({path: content}) as (partial,):
            partial.replace(path)
    else:
        path.write_bytes(content)  # An object appears only once it is whole.


@contextlib.contextmanager
def staged(contents: Mapping[Path, Content]) -> Iterator[list[Path]]:
    """Writes each file beside its place, and removes those that the block does not move there."""
    partials = [path.with_name(f"{PARTIAL}{uuid.uuid4().hex}") for path in contents]
    try:
        for partial, content in zip(partials, contents.values(), strict=True):
            partial.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
        yield partials
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)


@contextlib.contextmanager
def together(folder: Location, *names: str) -> Iterator[list[Location]]:
    """Gives places to write files that belong together. They replace the old ones only at the end.

    The last one is away while they change places, so a kill never leaves old and new side by side.
    """
    new = [folder / f".{name}.new" for name in names]
    try:
        yield new
        (folder / names[-1]).unlink(missing_ok=True)
        for name, path in zip(names, new, strict=True):
            path.replace(folder / name)
    finally:
        for path in new:
            path.unlink(missing_ok=True)


def move(source: Location, target: Location) -> None:
    if isinstance(target, Path):
        target.parent.mkdir(exist_ok=True)
    else:
        write(target.parent / ".keep", "")  # A bucket has a folder only once it holds something.
    source.rename(target)


def json_bytes(kind: str, version: int, content: dict[str, Any]) -> bytes:
    document = {"format": kind, "format_version": version, **content}
    return f"{json.dumps(document, indent=2, ensure_ascii=False)}\n".encode()


def write_json(path: Location, kind: str, version: int, content: dict[str, Any]) -> None:
    write(path, json_bytes(kind, version, content))


def read_json(path: Location, kind: str, version: int) -> dict[str, Any]:
    """Reads what `json_bytes` made, at this format version or an earlier one."""
    document = documents.parse_json(read_text(path), path, "It is damaged: restore it from a copy.")
    require(
        isinstance(document, dict) and document.get("format") == kind,
        f"{path} does not describe a {kind} of fewshot-jax. Check the path.",
    )
    require(
        document.get("format_version") in range(1, version + 1),
        f"{path} has format version {document.get('format_version')}, and this release reads up "
        f"to {version}. Upgrade fewshot-jax.",
    )
    return document
