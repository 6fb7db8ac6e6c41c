"""The real server, around models whose answers are known by construction."""

import contextlib
import http.client
import json
import threading
import time
import urllib.parse

import cv2
import numpy as np
from PIL import Image

from fewshot_jax.commands.page import masks, serving
from fewshot_jax.commands.page.labels import Labels
from fewshot_jax.commands.page.project import Project, find_pictures
from fewshot_jax.models import locating
from fewshot_jax.reading.pictures import read_picture
from tests.fewshot_jax.inference import fakes
from tests.fewshot_jax.inference.fakes import BLUE, GREY, RED

SHAPE = (64, 96)
BANDS = {
    "a.png": (RED, GREY, GREY, BLUE),
    "b.png": (GREY, RED, RED, GREY),
    "c.png": (GREY, GREY, GREY, GREY),
    "day 2/a.png": (BLUE, GREY, GREY, RED),
}
_SEGMENTER = fakes.segmenter(fakes.Colours(takes_negatives=True, pools=True))


def pictures(folder):
    for name, colours in BANDS.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(fakes.bands(*colours, shape=SHAPE)).save(folder / name)
    return folder


def ids(*values):
    return fakes.bands(*values, shape=SHAPE)


class Models:
    """A click takes the area of its colour, and a box all that is inside."""

    def __init__(self):
        self.may_load, self.may_click, self.fault = threading.Event(), threading.Event(), None
        self.may_load.set()
        self.may_click.set()
        self.folder = locating.bundled()

    @contextlib.contextmanager
    def segmenter(self, wait):
        self.may_load.wait()
        if self.fault:
            raise self.fault
        yield _SEGMENTER, "colours"

    def outline(self, picture, prompt, bands):
        self.may_click.wait()
        pixels = read_picture(picture, bands)

        def area(x, y):
            same = (pixels == pixels[int(y), int(x)]).all(-1)
            parts = cv2.connectedComponents(same.view(np.uint8))[1]
            return parts == parts[int(y), int(x)]

        mask = np.zeros(pixels.shape[:2], bool)
        left, top, right, bottom = map(round, prompt.box or (0, 0, 0, 0))
        mask[top:bottom, left:right] = True
        for point in prompt.points:
            mask |= area(*point)
        for point in prompt.negatives:
            mask &= ~area(*point)
        return mask


class Client:
    def __init__(self, address, project):
        self.address, self.project, self.out = address, project, project.labels.folder
        self.url = urllib.parse.urlsplit(address)

    def send(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection(self.url.netloc)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def ask(self, action, body=None, method="POST", **query):
        body = json.dumps(body) if isinstance(body, dict) else body
        return self.send(
            method, f"{self.url.path}api/{action}?{urllib.parse.urlencode(query)}", body
        )

    def ok(self, action, body=None, **query):
        status, content = self.ask(action, body, **query)
        assert status == 200, content
        return json.loads(content)

    def save(self, name, mask, seen="", how="confirmed"):
        return self.ok("save", masks.to_runs(mask), name=name, seen=seen, **{"as": how})["revision"]

    def sync(self, screen=()):
        state = self.ok("sync", {"cursor": "", "screen": [*screen]})
        return state | {"pictures": {entry["name"]: entry for entry in state["pictures"]}}

    def settled(self):
        for _ in range(3000):
            model = (state := self.sync())["model"]
            done = model["done"] == model["total"] or not model["examples"]
            if model["phase"] == "failed" or (model["phase"] == "idle" and done):
                return state
            time.sleep(0.02)
        raise TimeoutError(model)

    def states(self):
        return {name: entry["state"] for name, entry in self.settled()["pictures"].items()}

    def on_disk(self, stem, folder="SegmentationClass"):
        return np.asarray(Image.open(self.out / folder / f"{stem}.png"))


@contextlib.contextmanager
def running(folder, models=None, bands=()):
    out = folder.with_name("labels")
    with (
        Labels(out) as labels,
        Project(folder.name, find_pictures(folder, out), labels, bands) as project,
        serving.running(project, models or Models()) as (address, _),
    ):
        yield Client(address, project)
