"""Prepares records once for all hosts, on a common disk or in a bucket."""

from pathlib import Path

from fewshot_jax.data import records
from fewshot_jax.data.records import DamagedFiles, Records, Source
from fewshot_jax.runtime import files, hosts
from fewshot_jax.runtime.files import Location

_SET = f"{records.LabelledPictures.name}/{records.FORMAT_VERSION}"  # Where TFDS puts the files.
_LAST = "dataset_info.json"  # A set in a bucket is whole once it has this file.


def local_folder() -> Path:
    return files.cache_directory() / "records"


def prepare(source: Source, directory: Location) -> Records:
    """The first host prepares. One that cannot see its records prepares its own."""
    hosts.gather(None)  # Another host's fault should not have to wait for this work.
    opened, damage = None, None
    try:
        opened = _open(source, directory) if hosts.is_first() else None
    except DamagedFiles as error:  # The caller goes on to the next split, so every host must.
        damage = str(error)
    if damage := hosts.gather(damage)[0]:
        raise DamagedFiles(damage)
    return opened or _open(source, directory)


def _has(directory: Location, source: Source) -> bool:
    return (directory / records.folder_name(source) / _SET / _LAST).exists()


def _open(source: Source, directory: Location) -> Records:
    """A bucket's records are read from a local copy: training reads them at random, many times."""
    if isinstance(directory, Path):
        return Records(source, directory.absolute())
    name, local = records.folder_name(source), local_folder().absolute()
    if uploaded := _has(directory, source):
        with records.preparing(local / name):
            if not _has(local, source):
                partial = (local / name / _SET).with_name("incomplete.download")
                _copy(directory / name / _SET, partial)
                partial.rename(local / name / _SET)
    opened = Records(source, local)
    if not uploaded:
        _copy(local / name / _SET, directory / name / _SET)
    return opened


def _copy(source: Location, target: Location) -> None:
    for path in sorted(source.iterdir(), key=lambda path: path.name == _LAST):
        files.write(target / path.name, path.read_bytes())
