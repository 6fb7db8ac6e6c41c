"""Times the labelling page in Chromium, against the real command and models.

python -m benchmarks.page [--only opening rounds large]

The pictures are crops of the project's examples. Run it on a machine that does nothing else.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page

from benchmarks.browser import command, launched, spot

PHOTO, SIZE = Path(__file__).parents[1] / "examples/photos/coffee.jpg", (600, 400)
CUP = 0.48, 0.36
_LOADED = """() => {
  const cards = [...document.querySelectorAll(".card")];
  return cards.length && cards.every((card) => "shown" in card.dataset);
}"""
_UP_TO_DATE = """(old) => {
  const { model, screen, pictures } = known;
  const done = (name) => pictures.get(name).confirmed || pictures.get(name).task === model.task;
  return model.task !== old && screen.length >= 24 && screen.every(done) && model.task;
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


def edit(page: Page, selector: str) -> None:
    page.locator(selector).first.click()
    page.locator("#nothing:enabled").wait_for()
    page.locator("#working").wait_for(state="hidden")


def click(page: Page, pause: int = 0) -> float:
    """Returns the seconds from the button to the drawn mask. The pointer takes 0.5 s to come."""
    page.wait_for_timeout(pause)
    x, y = spot(page, *CUP)
    for away in range(10, -1, -1):
        page.mouse.move(x + 10 * away, y)
        page.wait_for_timeout(50)
    page.mouse.click(x, y)
    return page.evaluate("answered") / 1000


def clicks(page: Page, when: str, pause: int) -> None:
    times = [click(page, pause) for _ in range(10)]
    print(f"A click {when}: {statistics.median(times):.2f} s, and {max(times):.2f} s at most")


def opening(page: Page, folder: Path) -> None:
    fill(folder, 5000)
    start = time.perf_counter()
    with command(folder) as (address, _):
        page.goto(address)
        page.wait_for_function(_LOADED)
        print(f"From the command to a gallery of 5,000: {time.perf_counter() - start:.1f} s")
        print(f"Scrolling it: {frames(page, 'scroll')}")


def rounds(page: Page, folder: Path) -> None:
    fill(folder, 80)
    with command(folder) as (address, _):
        page.goto(address)
        page.evaluate(_WATCH)
        task = ""
        for number in range(1, 5):
            edit(page, ".card:not([data-state=confirmed])")
            click(page)
            start = time.perf_counter()
            page.keyboard.press("Enter")
            page.keyboard.press("Escape")
            page.locator("#grid").wait_for()
            page.keyboard.press("Home")  # The cards then keep their places.
            task = page.wait_for_function(_UP_TO_DATE, arg=task, polling=100).json_value()
            print(f"24 pictures after confirmation {number}: {time.perf_counter() - start:.1f} s")
            if number == 1:  # It has compiled the model, and now encodes the other pictures.
                edit(page, ".card:not([data-state=confirmed])")
                clicks(page, "while predictions run", pause=2500)
                page.keyboard.press("Escape")
                page.get_by_text("Predictions are up to date").wait_for()


def large(page: Page, folder: Path) -> None:
    fill(folder, 1, (6000, 4000))
    with command(folder) as (address, _):
        page.goto(address)
        page.evaluate(_WATCH)
        edit(page, ".card")
        clicks(page, "on a photo of 24 megapixels", pause=500)
        print(f"Zooming and panning it: {frames(page, 'zoom')}")


def main() -> None:
    measures = {measure.__name__: measure for measure in (opening, rounds, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measures, default=[*measures])
    names = parser.parse_args().only
    with launched() as browser, tempfile.TemporaryDirectory() as scratch:
        os.environ["FEWSHOT_CACHE"] = f"{scratch}/cache"
        for name in names:
            (folder := Path(scratch, name)).mkdir()
            with browser.new_context(
                viewport={"width": 1280, "height": 720}, bypass_csp=True
            ) as tab:
                tab.set_default_timeout(600_000)
                measures[name](tab.new_page(), folder)


if __name__ == "__main__":
    main()
