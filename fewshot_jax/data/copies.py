"""Which pictures are one and the same: exact duplicates, and Roboflow's augmented copies."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from fewshot_jax.data.records import Records
from fewshot_jax.runtime.groups import grouped

_ROBOFLOW = ".rf."  # It exports `my photo.jpg` as `my-photo_jpg.rf.HASH.jpg`.


def originals(records: Records, file_names: Mapping[str, str]) -> dict[str, str]:
    """Returns, for each picture that copies an earlier one, the id of the first of them all."""
    order = {id_: i for i, id_ in enumerate(records.classes)}
    same_pixels = grouped((records.picture_digest(id_), id_) for id_ in order)
    earlier: dict[str, str] = {}

    def first(id_: str) -> str:
        while id_ in earlier:
            id_ = earlier[id_]
        return id_

    names = {id_: name for id_, name in file_names.items() if id_ in order}
    for group in (*same_pixels.values(), *_same_source(names)):
        head, *others = sorted({*map(first, group)}, key=order.__getitem__)
        earlier.update(dict.fromkeys(others, head))
    return {id_: first(id_) for id_ in earlier}


def marks(records: Records, id_: str) -> set[str]:
    """Returns what a picture shares with its copies in other records: its pixels, or its upload."""
    upload, exported, _ = id_.partition(_ROBOFLOW)
    return {records.picture_digest(id_), *([upload] if exported else [])}


def _same_source(names: Mapping[str, str]) -> list[list[str]]:
    """Groups Roboflow's files by their upload, with that file itself if only one can be it."""
    exported = grouped((n.partition(_ROBOFLOW)[0], i) for i, n in names.items() if _ROBOFLOW in n)
    plain = grouped((_as_exported(n), i) for i, n in names.items() if _ROBOFLOW not in n)
    return [ids + plain[n] if len(plain.get(n, ())) == 1 else ids for n, ids in exported.items()]


def _as_exported(name: str) -> str:
    path = PurePosixPath(name)
    return f"{re.sub(r'[^A-Za-z0-9_]+', '-', path.stem)}_{path.suffix[1:]}"
