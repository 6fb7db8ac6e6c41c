"""Writes the masks as a ZIP file, in the formats of `fewshot segment`."""

import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from fewshot_jax import exports
from fewshot_jax.commands.page import classes, masks
from fewshot_jax.commands.page.labels import with_stems
from fewshot_jax.commands.page.project import Project, Shown
from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import drawing
from fewshot_jax.runtime import files, spreadsheets
from fewshot_jax.runtime.files import Content

FORMATS = ("masks", "overlays", *exports.FORMATS)
_WITH_PIXELS = {"overlays", "yolo", "labelme"}


class Export:
    """Without `everything`, it holds only what is confirmed."""

    def __init__(self, project: Project, formats: Collection[str], everything: bool) -> None:
        require(formats and {*formats} <= {*FORMATS}, "Choose at least one format.")
        self._project, self._formats, self._everything = project, {*formats}, everything
        self._classes = project.labels.classes
        self.names = [n for n in project.paths if everything or n in project.labels.confirmed]
        self.done = self.written = 0

    def write(self, path: Path) -> None:
        with files.staged({path: b""}) as (partial,):
            with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for name, content in self._files():
                    with archive.open(name, "w", force_zip64=True) as file:
                        file.writelines([content] if isinstance(content, bytes) else content)
            partial.replace(path)

    def _files(self) -> Iterator[tuple[str, Content]]:
        stems, pictures = with_stems(self._project.labels.stems, self.names), []
        rows = [["picture", "stem", "state"]]
        for name in self.names:
            stem = stems[name]
            try:
                shown = self._project.shown(name, confirmed=not self._everything)
                state = shown.state
                if shown.ids is not None and (self._everything or state == "confirmed"):
                    picture, own = self._one(name, stem, shown, shown.ids)
                    pictures.append(picture)
                    self.written += 1
                    yield from own.items()
            except InputError:
                state = "unreadable"
            rows.append([name, stem, state])
            self.done += 1
        require(pictures, "There is no mask to export yet. Confirm a picture first.")
        called = classes.names(self._classes)
        yield from exports.shared_files(self._formats - {"coco"}, called, pictures).items()
        if "coco" in self._formats:
            about = "Labelled with fewshot label. Only predicted masks have a score."
            yield "coco.json", exports.coco.document(called, pictures, about)
        yield "class_names.txt", classes.listing(self._classes).encode()
        yield "states.csv", spreadsheets.lines(rows)

    def _one(
        self, name: str, stem: str, shown: Shown, ids: masks.Ids
    ) -> tuple[exports.Picture, dict[str, Content]]:
        called, legend = classes.names(self._classes), classes.legend(self._classes)
        scores = {id_: shown.scores.get(id_) for id_ in masks.present(ids) if id_ in called}
        picture = exports.Picture(name, ids.shape, exports.by_class(ids, scores))
        own: dict[str, Content] = {}
        if "masks" in self._formats:
            own[f"masks/{shown.state}/{stem}.png"] = masks.to_png(ids, legend)
        if self._formats & _WITH_PIXELS:
            path, pixels = self._project.path(name), self._project.pixels(name)
            own |= exports.own_files(self._formats, called, picture, stem, path, pixels)
            if "overlays" in self._formats:
                overlay = drawing.encode(drawing.overlay(pixels, ids, legend), "JPEG")
                own[f"overlays/{shown.state}/{stem}.jpg"] = overlay
        return picture, own
