"""Times the labelling page in Chromium, against the real command and models.

python -m benchmarks.page [--only opening rounds large]

The pictures are crops of the project's examples. Run it on a machine that does nothing else.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page

from benchmarks.browser import command, launched, spot
from fewshot_jax.commands.page import examples

PHOTO, SIZE = Path(__file__).parents[1] / "examples/photos/coffee.jpg", (600, 400)
CUP = 0.48, 0.36
_LOADED = """() => {
  const cards = [...document.querySelectorAll(".card")];
  return cards.length && cards.every((card) => "shown" in card.dataset);
}"""
_UP_TO_DATE = """(old) => {
  const { model, pictures } = known;
  const shown = ({ title, dataset }) =>
    pictures.get(title).task === model.task && pictures.get(title).revision === dataset.shown;
  return model.task !== old && [...document.querySelectorAll(".card")].filter(shown).length >= 24;
}"""
_FRAMES = """async (action) => {
  const { zoom, pan } = await import("./view.js");
  const steps = {
    scroll: () => { document.getElementById("grid").scrollTop += 60; },
    zoom: (i) => { zoom(i < 90 ? 1.03 : 1 / 1.03); pan(3, 2); },
  };
  const times = [];
  for (let i = 0; i < 180; i += 1) {
    steps[action](i);
    times.push(await new Promise(requestAnimationFrame));
  }
  return times.slice(1).map((time, i) => time - times[i]);
}"""
_WATCH = """async () => {
  window.known = (await import("./server.js")).known;
  const { queue } = await import("./tools.js");
  addEventListener("pointerdown", ({ timeStamp }) => {
    const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    window.answered = queue.last.then(drawn).then(() => performance.now() - timeStamp);
  });
}"""


def fill(folder: Path, count: int, size: tuple[int, int] = SIZE) -> None:
    """Past the first 200, the files are links to those."""
    photo, random = Image.open(PHOTO), np.random.RandomState(0)
    for number in range(count):
        path = folder / f"{number:04}.jpg"
        if number < 200:
            left, top, right, bottom = random.randint(0, 60, 4)
            box = left, top, photo.width - right, photo.height - bottom
            photo.resize(size, box=box).save(path)
        else:
            path.hardlink_to(folder / f"{number % 200:04}.jpg")


def frames(page: Page, action: str) -> str:
    times = page.evaluate(_FRAMES, action)
    return f"{np.median(times):.0f} ms a frame, and {np.percentile(times, 95):.0f} ms at the 95th"


def edit(page: Page) -> None:
    page.keyboard.press("Enter")
    page.locator("#nothing:enabled").wait_for()
    page.locator("#working").wait_for(state="hidden")


def click(page: Page) -> float:
    """Returns the seconds from the button to the drawn mask."""
    page.mouse.click(*spot(page, *CUP))
    return page.evaluate("answered") / 1000


def clicks(page: Page, when: str) -> None:
    times = []
    for _ in range(20):
        page.wait_for_timeout(400)
        times.append(click(page))
    print(f"A click {when}: {statistics.median(times):.2f} s, and {max(times):.2f} s at most")


def confirm(page: Page, what: str) -> None:
    """Confirms the open picture, and times the new overlays of 24 others in the gallery."""
    old, start = page.evaluate("known.model.task"), time.perf_counter()
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    page.wait_for_function(_UP_TO_DATE, arg=old, polling=100)
    print(f"24 pictures after {what}: {time.perf_counter() - start:.1f} s")


def correct(page: Page, what: str) -> None:
    page.get_by_text("Predictions are up to date").wait_for()
    page.keyboard.press("s")
    edit(page)
    click(page)
    confirm(page, what)


def opening(page: Page, folder: Path) -> None:
    fill(folder, 5000)
    start = time.perf_counter()
    with command(folder) as (address, _):
        page.goto(address)
        page.wait_for_function(_LOADED)
        print(f"From the command to a gallery of 5,000: {time.perf_counter() - start:.1f} s")
        print(f"Scrolling it: {frames(page, 'scroll')}")


@contextlib.contextmanager
def begun(page: Page, folder: Path) -> Iterator[None]:
    with command(folder) as (address, _):
        page.goto(address)
        page.evaluate(_WATCH)
        page.wait_for_function(_LOADED)
        edit(page)
        click(page)
        confirm(page, "the first confirmation, with nothing compiled or encoded")
        yield


def rounds(page: Page, folder: Path) -> None:
    fill(folder, 72)
    with begun(page, folder):
        edit(page)
        clicks(page, "while the others are encoded and predicted")
        assert page.evaluate("known.model.phase") == "predicting"
        page.keyboard.press("Escape")
        for number in (2, 3, 4):
            correct(page, f"confirmation {number}")
        page.keyboard.press("Home")
        while not page.evaluate(f"known.model.examples >= {examples.MOST}"):
            page.keyboard.press("a", delay=200)
        correct(page, f"a confirmation beyond {examples.MOST}")


def large(page: Page, folder: Path) -> None:
    fill(folder, 26, (6000, 4000))
    with begun(page, folder):
        correct(page, "confirmation 2, at 24 megapixels")
        page.keyboard.press("s")
        edit(page)
        clicks(page, "on a photo of 24 megapixels")
        print(f"Zooming and panning it: {frames(page, 'zoom')}")


def main() -> None:
    measures = {measure.__name__: measure for measure in (opening, rounds, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=[*measures])
    names = parser.parse_args().only
    with launched() as browser, tempfile.TemporaryDirectory() as scratch:
        for name in names:
            os.environ["FEWSHOT_CACHE"] = f"{scratch}/{name}-cache"
            (folder := Path(scratch, name)).mkdir()
            with browser.new_context(
                viewport={"width": 1280, "height": 720}, bypass_csp=True
            ) as tab:
                tab.set_default_timeout(180_000)
                measures[name](tab.new_page(), folder)


if __name__ == "__main__":
    main()
