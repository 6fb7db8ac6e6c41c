"""Where an evaluation's model and data lay, so that some of its episodes can be drawn again.

A report holds no paths, since it gets published. They are kept apart, in the workdir's `sources/`.
"""

import json
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from fewshot_jax.config.settings import Settings
from fewshot_jax.errors import InputError, require
from fewshot_jax.experiment import workdir as workdirs
from fewshot_jax.models import methods
from fewshot_jax.runtime import files
from fewshot_jax.runtime.files import Location

FORMAT_VERSION = 1


class Source(NamedTuple):
    settings: Settings
    model: Location | None  # None for a method without training.
    directory: Path  # In which the settings' relative paths hold.


def write(
    workdir: Location, report: dict[str, Any], settings: Settings, model: Location | None
) -> None:
    content = {
        "config": settings.to_dict(),
        "model": model and str(files.resolved(model)),
        "directory": str(Path.cwd()),
    }
    # A path's stray bytes survive only as escapes, which `files.write_json` does not use.
    document = {"format": "source", "format_version": FORMAT_VERSION, **content}
    files.write(_path(workdir, report), json.dumps(document, indent=2))


def read(workdir: Location, report: dict[str, Any]) -> Source:
    """An evaluation of the first release has only its run's `config.json` to go by."""
    path, kind, version = _path(workdir, report), "source", FORMAT_VERSION
    if not path.exists():
        path, kind, version = workdir / "config.json", "run", workdirs.FORMAT_VERSION
    require(path.exists(), f"{workdir} does not say where its model and data lie. Evaluate again.")
    saved, own = files.read_json(path, kind, version), files.resolved(workdir / "model")
    try:
        model = own if own.exists() else saved.get("model") and files.location(saved["model"])
        directory = Path(saved.get("directory", "."))
        settings = methods.saved_config(saved["config"], path)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Evaluate again.") from None
    return Source(settings, model, directory if directory.is_dir() else Path())


def _path(workdir: Location, report: dict[str, Any]) -> Location:
    return workdir / "sources" / f"{PurePosixPath(report['rows']).stem}.json"
