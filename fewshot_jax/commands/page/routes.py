"""What the page may ask for. A picture is looked up by its name, which is never used as a path."""

import shlex
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from fewshot_jax.commands.page import classes, faults, masks, showing
from fewshot_jax.commands.page.clicking import Clicks
from fewshot_jax.commands.page.exporting import Export
from fewshot_jax.commands.page.labels import HIDDEN, Conflict
from fewshot_jax.commands.page.project import Project
from fewshot_jax.commands.page.spreading import Spreader
from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.prompts import Prompt
from fewshot_jax.runtime import documents
from fewshot_jax.runtime.text import encodable

STATIC = Path(__file__).parent / "static"
# Windows may list .js as plain text, which a browser does not run.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class Asked:
    """One request, which has been received whole."""

    def __init__(self, request: Request, body: bytes, project: Project) -> None:
        self.query, self.body, self._project = request.query_params, body, project

    @property
    def name(self) -> str:
        name = self.query.get("name", "")
        require(name in self._project.paths, f"There is no picture {name}. Reload the page.")
        return name

    @property
    def seen(self) -> str:
        """The revision that the page has."""
        return self.query.get("seen", "")

    def fields(self, **kinds: type) -> list[Any]:
        sent = documents.parse_json(self.body, "The request", "Reload the page.")
        require(
            isinstance(sent, dict) and all(isinstance(sent.get(k), t) for k, t in kinds.items()),
            f"The request needs {', '.join(kinds)}. Reload the page.",
        )
        return [sent[key] for key in kinds]


class Handlers:
    """Each runs in a thread of its own, and returns a response or what goes into one as JSON."""

    def __init__(self, project: Project, spreader: Spreader, clicks: Clicks) -> None:
        self._project, self._spreader, self._clicks = project, spreader, clicks
        self._export: Export | None = None
        self._exporting, self._archive = threading.Lock(), project.labels.folder / HIDDEN / "export"

    def sync(self, asked: Asked) -> dict[str, Any]:
        cursor, on_screen = asked.fields(cursor=str, screen=list)
        self._spreader.look_at([*map(str, on_screen)])
        status, export = self._spreader.status(), self._export
        cursor, pictures = self._project.news(cursor)
        return {
            "cursor": cursor,
            "pictures": pictures,
            "title": self._project.title,
            "training": _training(self._project),
            "classes": classes.as_json(self._project.labels.classes),
            "model": status,
            "clicksLoaded": self._clicks.loaded,
            "exported": export and export.done / max(len(export.names), 1),
        }

    def picture(self, asked: Asked) -> Response:
        content, kind = showing.whole(self._project, asked.name)
        return Response(content, media_type=kind)

    def thumbnail(self, asked: Asked) -> Response:
        content = showing.thumbnail(self._project, asked.name, asked.seen)
        return Response(content, 200, {"Cache-Control": "private, max-age=600"}, "image/jpeg")

    def mask(self, asked: Asked) -> Response:
        self._project.retry(asked.name)
        state, revision, ids, _ = self._project.shown(asked.name)
        ids = np.zeros(self._project.shape(asked.name), np.uint8) if ids is None else ids
        return Response(masks.to_runs(ids), 200, {"State": state, "Revision": revision})

    def save(self, asked: Asked) -> dict[str, Any]:
        ids = masks.from_runs(asked.body, self._project.shape(asked.name))
        how = asked.query.get("as")
        require(how in ("draft", "confirmed", "accepted"), "Say how to save the mask.")
        return self._saved(
            asked,
            self._project.save(asked.name, ids, asked.seen, how != "draft", how == "accepted"),
        )

    def accept(self, asked: Asked) -> dict[str, Any]:
        return self._saved(asked, self._project.accept(asked.name, asked.seen))

    def discard(self, asked: Asked) -> dict[str, Any]:
        with self._project.editing(asked.name):
            return self._saved(asked, self._project.labels.discard(asked.name, asked.seen))

    def unconfirm(self, asked: Asked) -> dict[str, Any]:
        with self._project.editing(asked.name):
            return self._saved(asked, self._project.labels.unconfirm(asked.name, asked.seen))

    def _saved(self, asked: Asked, revision: str) -> dict[str, Any]:
        """The entry may already be of another tab's change, which this page has not seen."""
        return {"revision": revision, "entry": self._project.entry(asked.name)}

    def classes(self, asked: Asked) -> list[dict[str, Any]]:
        new, seen = map(classes.parse, asked.fields(classes=list, seen=list))
        require(new, "Keep at least one class.")
        self._project.set_classes(new, seen)
        return classes.as_json(new)

    def warm(self, asked: Asked) -> None:
        self._clicks.warm(self._project.path(asked.name))

    def outline(self, asked: Asked) -> Response:
        points, negatives, box = asked.fields(points=list, negatives=list, box=list)
        prompt = Prompt(points, negatives, box or None)
        mask = self._clicks.outline(self._project.path(asked.name), prompt)
        return Response(masks.to_runs(mask.view(np.uint8)))

    def retry(self, asked: Asked) -> None:
        self._spreader.retry()

    def export(self, asked: Asked) -> dict[str, Any]:
        formats, everything = asked.fields(formats=list, everything=bool)
        with self._exporting:
            self._export = export = Export(self._project, [*map(str, formats)], everything)
            export.write(self._archive)
        return {"written": export.written, "left": len(export.names) - export.written}

    def download(self, asked: Asked) -> Response:
        require(self._archive.exists(), "Export the masks first.")
        return FileResponse(self._archive, media_type="application/zip")

    def task(self, asked: Asked) -> dict[str, Any]:
        flags = self._spreader.save_task(self._project.labels.folder / "task")
        return {"command": _line("fewshot", "segment", *flags, "--out", "results", "PICTURES")}


def _training(project: Project) -> str:
    keys = {"root": project.labels.folder, "bands": ",".join(map(str, project.bands))}
    flags = (f"--config.data.{key}={value}" for key, value in keys.items() if value)
    return _line("python", "-m", "vat_jax.main", "--config=custom", *flags)


def _line(*words: str) -> str:
    return encodable(shlex.join(words))


def application(project: Project, spreader: Spreader, clicks: Clicks, token: str) -> Starlette:
    on = Handlers(project, spreader, clicks)
    reads = on.picture, on.thumbnail, on.mask, on.download
    edits = on.save, on.accept, on.discard, on.unconfirm, on.classes
    others = on.sync, on.warm, on.outline, on.retry, on.export, on.task
    routes = [
        *(_route(handler, "GET", project) for handler in reads),
        *(_route(handler, "POST", project) for handler in (*edits, *others)),
        *(_file(f"/{path.name}", path) for path in STATIC.iterdir() if path.suffix in _TYPES),
        _file("/", STATIC / "index.html"),
    ]
    return Starlette(routes=[Mount(f"/{token}", routes=routes)])


def _file(address: str, path: Path) -> Route:
    return Route(address, lambda _: FileResponse(path, media_type=_TYPES[path.suffix]))


def _route(handler: Callable[[Asked], Any], method: str, project: Project) -> Route:
    async def answer(request: Request) -> Response:
        try:
            result = await run_in_threadpool(handler, Asked(request, await request.body(), project))
        except ClientDisconnect:
            return Response(status_code=400)
        except faults.EXPECTED as error:
            refused = 409 if isinstance(error, Conflict) else 400
            status = refused if isinstance(error, InputError) else 500
            return PlainTextResponse(faults.explain(error), status)
        return result if isinstance(result, Response) else JSONResponse(result)

    return Route(f"/api/{handler.__name__}", answer, methods=[method])
