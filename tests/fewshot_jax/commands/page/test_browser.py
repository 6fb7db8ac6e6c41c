"""Drives the real page in Chromium, against the real server."""

import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from benchmarks import browser as chromium
from benchmarks.browser import command, spot
from fewshot_jax import Segmenter
from tests.fewshot_jax.commands.page import served
from tests.fewshot_jax.commands.page.served import ids

EXAMPLES = Path(__file__).parents[4] / "examples"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def context():
    """A small window draws faster. Each test's server has an address of its own."""
    if not chromium.CHROMIUM:
        pytest.skip("Chromium is not installed")
    with chromium.launched() as browser:
        yield browser.new_context(viewport={"width": 960, "height": 540}, reduced_motion="reduce")


@pytest.fixture
def tabs(context):
    """Opens tabs, none of which may raise an error or ask another server for anything."""
    errors = []

    def open_(address):
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("request", lambda sent: sent.url.startswith(address) or errors.append(sent.url))
        page.goto(address)
        return page

    yield open_
    for page in context.pages:
        page.close()
    assert not errors


def card(page, name):
    return page.get_by_title(name, exact=True)


def edit(page, name):
    card(page, name).click()
    expect(button(page, "Nothing here")).to_be_enabled()


def button(page, name):
    return page.get_by_role("button", name=name)


def click(page, band, **options):
    page.mouse.click(*spot(page, (band + 0.5) / 4, 0.5), **options)


def drag(page, start, end):
    page.mouse.move(*spot(page, *start))
    page.mouse.down()
    page.mouse.move(*spot(page, *end), steps=3)
    page.mouse.up()


def draft(page, client):
    """Returns what is on disk once the page calls it saved."""
    expect(page.locator("#saved")).to_have_text("Saved")
    return client.on_disk("a", ".fewshot/drafts")


@pytest.mark.slow
def test_label_review_correct_and_export(tabs, client):
    page = tabs(client.address)
    page.get_by_label("Name of class 1").fill("<img src=x> cup")
    button(page, "Label the first picture").click()
    expect(button(page, "Nothing here")).to_be_enabled()
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Nothing is marked")
    click(page, 0)
    page.keyboard.press("Enter")  # It waits for the click's answer.
    expect(page.locator(".card[data-state=predicted]")).to_have_count(3)
    assert (client.on_disk("a") == ids(1, 0, 0, 0)).all()

    expect(page.locator("#selected")).to_have_text("c.png")  # The most uncertain.
    page.keyboard.press("Enter")
    expect(page.locator("#state")).to_have_text("Predicted, not yet checked")
    expect(button(page, "Nothing here")).to_be_enabled()
    page.keyboard.press("n")
    expect(page.locator("#name")).to_have_text("b.png")
    page.keyboard.press("Escape")
    expect(card(page, "b.png")).to_be_visible()
    page.keyboard.press("Home")
    expect(card(page, "b.png")).to_have_attribute("data-shown", re.compile("."))
    page.wait_for_timeout(500)  # A key is ignored just after the cards have sorted themselves.
    page.keyboard.press("a")
    expect(card(page, "b.png")).to_contain_text("Confirmed")
    expect(page.locator("#score")).to_have_text(re.compile(r"(9\d|100)%"))
    assert not client.on_disk("c").any()

    button(page, "Confirmed").click()
    page.get_by_label("Show the pictures with this class").select_option("<img src=x> cup")
    expect(page.locator(".card .name")).to_have_count(2)
    button(page, "Export…").click()
    page.get_by_label("COCO").check()
    with page.expect_download() as download:
        button(page, "Download").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert {"coco.json", "masks/confirmed/b.png"} <= {*archive.namelist()}
    button(page, "Save the task").click()
    expect(page.locator("#task-command")).to_contain_text("fewshot segment --task")


@pytest.mark.slow
def test_each_tool_and_undo(tabs, client):
    page = tabs(client.address)
    button(page, "Add a class").click()
    expect(page.get_by_label("Name of class 2")).to_be_focused()
    page.keyboard.type("box\n")  # Its letters are no shortcuts here.
    edit(page, "a.png")
    press = page.keyboard.press
    click(page, 3)
    press("1")
    click(page, 0)
    assert (draft(page, client) == ids(1, 0, 0, 2)).all()
    page.keyboard.down("Shift")
    click(page, 1)
    page.keyboard.up("Shift")
    assert (draft(page, client) == ids(1, 1, 1, 2)).all()
    click(page, 0, button="right")  # A part of the last object.
    press("x")
    click(page, 3)  # An earlier object.
    assert (draft(page, client) == ids(0, 1, 1, 0)).all()
    for key in ("Control+z", "Control+z", "Control+z", "Control+Shift+z"):
        press(key)
    assert (draft(page, client) == ids(1, 1, 1, 2)).all()

    button(page, "Clear").click()
    press("r")
    drag(page, (0.75, 1.01), (0.25, -0.01))
    assert (draft(page, client) == ids(0, 1, 1, 0)).all()
    press("e")
    drag(page, (0.1, 0.5), (0.9, 0.5))
    erased = draft(page, client)
    assert (erased[32].any(), erased[20, 48], erased[44, 48]) == (False, 1, 1)

    page.mouse.move(*(corner := spot(page, 10.5 / 96, 10.5 / 64)))
    before = page.inner_text("#fit")
    page.mouse.wheel(0, -150)
    expect(page.locator("#fit")).not_to_have_text(before)
    press("h")
    drag(page, (0.5, 0.5), (0.6, 0.5))
    page.get_by_label("Name of class 2").click()  # It chooses the class, and starts no renaming.
    press("b")
    page.mouse.click(corner[0] + spot(page, 0.6, 0)[0] - spot(page, 0.5, 0)[0], corner[1])
    assert np.argwhere(draft(page, client) == 2).mean(0) == pytest.approx([10, 10], abs=0.5)
    press("ArrowRight")
    expect(page.locator("#name")).to_have_text("b.png")


@pytest.mark.slow
def test_an_edit_outlasts_a_full_disk_and_a_stopped_server(tabs, folder, fill_disk, monkeypatch):
    with served.running(folder) as client:
        edit(page := tabs(client.address), "a.png")
        fill_disk()
        click(page, 0)
        expect(page.get_by_role("alert")).to_contain_text("The disk is full")
        page.keyboard.press("Escape")  # It must not leave the edit behind.
        expect(page.locator("#saved")).to_have_text("Not saved")
        monkeypatch.undo()
        button(page, "Try again").click()
        assert (draft(page, client) == ids(1, 0, 0, 0)).all()
    page.keyboard.press("b")
    click(page, 3)
    expect(page.get_by_role("alert")).to_contain_text("The server has stopped")
    expect(page.locator("#saved")).to_have_text("Not saved")
    with served.running(folder) as client:
        button(page, "Try again").click()
        assert draft(page, client)[32, 84] == 1
        expect(page.get_by_role("alert")).to_be_empty()


@pytest.mark.slow
def test_two_tabs_do_not_overwrite_each_other(tabs, client):
    edit(one := tabs(client.address), "a.png")
    edit(two := tabs(client.address), "a.png")
    click(one, 0)
    draft(one, client)
    click(two, 3)
    expect(two.get_by_role("alert")).to_contain_text("changed in another tab")
    assert (draft(one, client) == ids(1, 0, 0, 0)).all()
    button(two, "Replace it with mine").click()
    assert (draft(two, client) == ids(0, 0, 0, 1)).all()
    click(one, 1)
    button(one, "Load the other tab's").click()
    expect(button(one, "Undo")).to_be_disabled()
    expect(button(one, "Nothing here")).to_be_enabled()
    click(one, 0)
    assert (draft(one, client) == ids(1, 0, 0, 1)).all()


@pytest.mark.slow
def test_a_long_gallery_with_an_unreadable_file(tabs, folder):
    for number in range(500):
        shutil.copy(folder / "a.png", folder / f"{number:03}.png")
    (folder / (name := "0 <img src=x>.png")).write_text("torn")
    with served.running(folder) as client:
        page = tabs(client.address)
        button(page, "Unreadable").click()
        expect(card(page, name)).to_contain_text(name)
        card(page, name).click()
        expect(page.locator("#unreadable")).to_contain_text(f"{name} does not decode")
        page.keyboard.press("Escape")
        button(page, "Unlabelled").click()
        page.keyboard.press("End")
        page.keyboard.press("l")
        expect(card(page, "day 2/a.png")).to_be_in_viewport()
        assert page.locator(".card").count() < 20


@pytest.mark.verify
def test_the_real_command_and_models(tabs, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    photo = Image.open(EXAMPLES / "photos/coffee.jpg")
    photo.save(folder / "a.png")
    photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / "b.png")
    with command(folder) as (address, process):
        edit(page := tabs(address), "a.png")
        page.mouse.click(*spot(page, 0.48, 0.36, photo.size))
        page.keyboard.press("Enter")
        expect(card(page, "b.png")).to_have_attribute(
            "data-shown", re.compile("."), timeout=600_000
        )
        card(page, "b.png").hover()
        card(page, "b.png").get_by_text("Accept").click()
        button(page, "Export…").click()
        button(page, "Save the task").click()
        expect(page.locator("#task-command")).to_be_visible(timeout=600_000)
        process.kill()
    out = tmp_path / "photos_labels"
    a, b = (np.asarray(Image.open(out / f"SegmentationClass/{stem}.png")) > 0 for stem in "ab")
    assert 0.02 < a.mean() < 0.5
    assert (a[:, ::-1] & b).sum() / (a[:, ::-1] | b).sum() > 0.8
    found = Segmenter.load().load_task(out / "task").predict(folder / "a.png").labels > 0
    assert (a & found).sum() / (a | found).sum() > 0.8
    with command(folder) as (address, process):
        expect(tabs(address).locator("#count")).to_have_text("2 of 2 pictures confirmed")
        process.terminate()
        assert process.wait() == 0
