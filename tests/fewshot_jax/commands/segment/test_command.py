import io
import os
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from fewshot_jax import Segmenter
from fewshot_jax.commands import cli
from fewshot_jax.commands.segment import queries
from fewshot_jax.errors import InputError
from fewshot_jax.models.predictor import Predictor
from fewshot_jax.reading.masks import read_mask
from tests import docs
from tests.fewshot_jax.commands.segment import folders
from tests.fewshot_jax.commands.segment.folders import (
    PALETTE,
    SUPPORT,
    contents,
    labels,
    listed,
    save,
    segment,
)
from tests.fewshot_jax.inference.fakes import BLUE, GREEN, GREY, RED, SURE, bands


@pytest.fixture(autouse=True)
def method(tmp_path, monkeypatch):
    return folders.prepare(tmp_path, monkeypatch)


def test_it_writes_palette_labels_overlays_and_presence(method, capsys):
    Path("photos/notes.txt").touch()
    Path("photos/._a.png").touch()
    segment("photos", *SUPPORT, "--out", "out", "--name", "8=cat", "photos/a.png")

    names = ["a.png", "b.png", "overlays/a.jpg", "overlays/b.jpg", "predictions.json"]
    assert contents("out").keys() == {
        *names,
        "uncertain.jpg",
        "areas.csv",
        ".fewshot/lock",
        ".fewshot/segment.jsonl",
    }
    np.testing.assert_array_equal(labels("out/a.png"), bands(8, 0, 15, 0, shape=(20, 32)))
    assert Image.open("out/a.png").getpalette() == Image.open(SUPPORT[2]).getpalette()
    overlay = labels("out/overlays/b.jpg")
    np.testing.assert_allclose(overlay, bands(np.add(RED, PALETTE[8]) // 2, shape=(64, 48)), atol=3)
    assert capsys.readouterr().out.splitlines() == [
        "photos/a.png: presence of cat 0.98, class 15 0.98",
        "photos/b.BMP: presence of cat 0.98, class 15 0.02",
    ]
    document = listed()
    assert (document["format"], document["format_version"]) == ("predictions", 1)
    assert document["classes"][1] == {"id": 8, "name": "cat", "colour": [64, 0, 0]}
    assert document["queries"][1] == {
        "query": "photos/b.BMP",
        "labels": "b.png",
        "classes": [
            {"id": 8, "presence": pytest.approx(SURE), "pixels": 64 * 48},
            {"id": 15, "presence": pytest.approx(1 - SURE, abs=1e-6), "pixels": 0},
        ],
        "uncertainty": 0,
    }
    assert {precision for _, precision in method.traces} == {"highest"}


def test_probabilities_and_coco_agree_with_the_labels():
    options = ["--probabilities", "--coco", "--name=15=猫", "--model=fake"]
    segment(*SUPPORT, "--out", "out", "photos", *options)
    expected = Segmenter.load().condition([SUPPORT[1:]]).predict("photos/a.png").probabilities
    np.testing.assert_array_equal(np.load("out/probabilities/a.npy"), expected)

    coco = COCO("out/coco.json")
    assert {i: category["name"] for i, category in coco.cats.items()} == {8: "class 8", 15: "猫"}
    assert coco.imgs[2] == {"id": 2, "file_name": "b.BMP", "width": 48, "height": 64}
    for id_, stem in enumerate("ab", 1):
        drawn = sum(coco.annToMask(a) * a["category_id"] for a in coco.imgToAnns[id_])
        np.testing.assert_array_equal(drawn, labels(f"out/{stem}.png"))
    assert [(a["area"], a["bbox"]) for a in coco.imgToAnns[1]][1] == (160, [16, 0, 8, 20])
    assert len(coco.loadRes(coco.dataset["annotations"]).anns) == 3


@pytest.mark.parametrize(("id_", "mode"), [(1, "P"), (254, "P"), (300, "I;16")])
def test_labels_read_back_as_the_same_ids(id_, mode):
    save(SUPPORT[2], bands(0, id_, 2, 0, dtype=np.uint16))
    segment(*SUPPORT, "--out", "out", "photos/a.png")
    assert Image.open("out/a.png").mode == mode
    masks = read_mask(Path("out/a.png"), (20, 32)).masks
    assert {key: mask.sum() for key, mask in masks.items()} == {id_: 160, 2: 160}


def test_a_mask_that_fits_a_turned_picture_either_way_needs_a_word_but_a_result_does_not():
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.open(SUPPORT[1]).save(SUPPORT[1], exif=exif)
    with pytest.raises(SystemExit, match="Set --drawn-on to upright"):
        segment(*SUPPORT, "--out=out", "photos")
    with pytest.raises(InputError, match="Set drawn_on to upright"):
        Segmenter.load().condition([SUPPORT[1:]])
    segment(*SUPPORT, "--out=out", SUPPORT[1], "--drawn-on=stored")
    segment("--support", SUPPORT[1], "out/cat.png", "--out=again", "photos/a.png")
    np.testing.assert_array_equal(labels("again/a.png"), bands(8, 0, 15, 0, shape=(20, 32)))


def test_bad_queries_are_reported_and_the_rest_written(capsys):
    Path("photos/0.jpg").write_text("no picture")
    Path("photos/loop.jpg").symlink_to("loop.jpg")
    with pytest.raises(SystemExit, match="3 of 5 queries failed"):
        segment(*SUPPORT, "--out", "out", "missing.jpg", "photos")
    assert sorted(path.name for path in Path("out").glob("*.png")) == ["a.png", "b.png"]
    assert "photos/0.jpg does not decode" in capsys.readouterr().err
    failed = [Path(entry["query"]).stem for entry in listed()["failed"]]
    assert failed == ["missing", "0", "loop"]


def test_queries_with_one_stem_do_not_share_an_output():
    save("more/A.png", bands(GREEN))
    save("more/a-2.png", bands(GREY))
    segment(*SUPPORT, "--out", "out", "photos/a.png", "more")
    assert [entry["labels"] for entry in listed()["queries"]] == ["a.png", "A-3.png", "a-2.png"]
    assert [labels(f"out/{stem}.png")[0, 0] for stem in ("a", "A-3", "a-2")] == [8, 15, 0]


def test_output_stems_differ_on_every_file_system():
    rng = np.random.default_rng(0)
    for _ in range(100):
        stems = rng.choice(["é", "É", "e\u0301", "é-2", "É-3", "é-2-2"], 8)
        paths = [Path(f"{i}/{stem}.jpg") for i, stem in enumerate(stems)]
        given = [query.stem for query in queries.with_stems(paths, {}, str)]
        assert given[0] == stems[0]
        assert len({stem.lower().replace("e\u0301", "é") for stem in given}) == 8


def test_a_second_run_inside_the_query_folder_ignores_the_first_and_the_supports_masks():
    for _ in range(2):
        segment(*SUPPORT, "--out", "shots/out", "shots")
        assert [entry["query"] for entry in listed("shots/out")["queries"]] == ["shots/cat.png"]


@pytest.mark.parametrize(
    "arguments",
    [
        "--out photos photos",
        "--out photos photos/b.BMP",
        "--out shots photos",
        "--out alias photos",
        "--out photos/new/.. photos",
        "--out photos links",
        "--out links links",
        "--out earlier earlier/overlays",
    ],
)
def test_no_input_lies_where_results_go(arguments):
    Path("alias").symlink_to("photos")
    Path("links").mkdir()
    Path("links/a.png").symlink_to("../photos/a.png")
    save("earlier/overlays/a.jpg", bands(RED))
    before = contents()
    with pytest.raises(SystemExit, match="Give --out a folder that holds no supports or queries"):
        segment(*SUPPORT, *arguments.split())
    assert contents() == before


def test_links_among_the_results_are_replaced_and_not_followed():
    Path("out/probabilities").mkdir(parents=True)
    Path("out/a.png").symlink_to("../photos/a.png")
    Path("out/b.png").hardlink_to("photos/a.png")
    Path("out/probabilities/a.npy").symlink_to("../../photos/a.png")
    before = Path("photos/a.png").read_bytes()
    with pytest.raises(SystemExit, match="would be lost"):
        segment(*SUPPORT, "--out", "out", "photos", "--probabilities")
    segment(*SUPPORT, "--out", "out", "photos", "--probabilities", "--overwrite")
    assert Path("photos/a.png").read_bytes() == before
    assert labels("out/b.png").shape == (64, 48)


def test_names_stay_text(capsys):
    save(os.fsdecode(b"odd/\xff%s\n.png"), bands(RED))
    name = '[red]"=1"\x1b[2J/../%d'
    segment(*SUPPORT, "--out", "out", "odd", "--coco", "--name", f"8={name}")
    assert listed()["classes"][1]["name"] == name
    assert labels(os.fsdecode(b"out/\xff%s\n.png")).all()
    printed = capsys.readouterr()
    assert printed.out.startswith('odd/\\udcff%s\\n.png: presence of [red]"=1"\\x1b[2J/../%d 0.98')
    assert "\x1b" not in printed.err


def test_a_terminal_without_the_names_letters_does_not_stop_the_run(monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    segment(*SUPPORT, "--out", "out", "photos", "--name", "8=猫")
    assert terminal.buffer.getvalue().count(b"presence of \\u732b 0.98") == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out shots/cat.png photos", "is a file"),
        ("--out out nowhere", "no picture to segment at nowhere"),
        ("--out out fake", "no picture to segment at fake"),
        ("--out out photos --model photos", "holds no model"),
        ("--out out photos --threshold 50", "between 0 and 1"),
        ("--out out photos --threshold nan", "between 0 and 1"),
        ("--out out photos --tiles 512", "a number from 1 to 32"),
        ("--out out photos --tiles on", "Give auto, off"),
        ("--out out photos --task photos", "holds no task"),
        ("--out out photos --name cat", "neither ID=NAME"),
        ("--out out photos --name 8=cat --name 8=dog", "two names"),
        ("--out out photos --name 0,0,300=cat", "is no class"),
        ("--out out photos --support shots/cat.png gone.png", "Support 2: gone.png cannot be"),
        ("--out out photos --support shots/cat.png greys.png", "Set --mask-kind to ids"),
        ("--out out photos --support shots/cat.png large.tif", "70000 does not fit in a PNG"),
    ],
)
def test_faults_are_named_before_the_model_loads(arguments, message, monkeypatch):
    save("greys.png", bands(0, 128, 255))
    save("large.tif", bands(0, 70000, dtype=np.int32))
    monkeypatch.delattr(Predictor, "load")
    with pytest.raises(SystemExit, match=message):
        segment(*SUPPORT, *arguments.split())
    assert not Path("out").exists()


def test_the_most_uncertain_are_listed_and_drawn_first(capsys):
    save("photos/c.png", bands(GREY))
    segment(*SUPPORT, "--out=out", "photos/b.BMP")
    segment(*SUPPORT, "--out=out", "photos/c.png")
    assert "first:\n  0.36  photos/c.png\n  0.00  photos/b.BMP\n" in capsys.readouterr().err
    sheet = labels("out/uncertain.jpg")
    np.testing.assert_allclose(sheet[40, [20, 280]], [GREY, np.add(RED, PALETTE[8]) // 2], atol=6)
    Path("out/overlays/b.jpg").unlink()
    segment(*SUPPORT, "--out=out", "photos/c.png")
    assert labels("out/uncertain.jpg")[40, 280].min() > 250


def test_it_says_how_well_the_supports_agree_and_names_the_odd_one(capsys):
    supports = []
    for number, mask in enumerate([(1, 0), (1, 0), (0, 1), (1, 0), (1, 0)]):
        save(picture := f"shots/{number}.png", bands(RED, np.add(GREY, number)))
        save(drawn := f"shots/{number}_mask.png", bands(*mask))
        supports += ["--support", picture, drawn]
    segment(*supports, "--out=out", "photos")
    said = capsys.readouterr().err
    assert "Leave-one-out IoU on the supports: 0.80." in said
    assert "Support 3, shots/2_mask.png, disagrees with the rest" in said


def test_a_saved_task_is_used_and_added_to_and_never_lost(capsys):
    segment(*SUPPORT, "--name=8=cat", "--save-task=task", "--out=out", "photos")
    first = contents("out")
    segment("--task=task", "--out=again", "photos")
    assert contents("again") == first

    save("shots/more.png", bands(0, 0, 0, 3, shape=(20, 32)))
    more = ["--support", "photos/a.png", "shots/more.png", "--save-task=task", "photos"]
    saved = contents("task")
    with pytest.raises(SystemExit, match="has supports that would be lost"):
        segment(*more, "--out=other")
    assert contents("task") == saved
    for _ in range(2):  # As after an interruption.
        segment("--task=task", *more, "--out=out")
    assert "has done 2 of the 2" in capsys.readouterr().err
    segment(*SUPPORT, "--name=8=cat", *more, "--out=together")
    assert contents("together") == contents("out") != first
    with pytest.raises(SystemExit, match=r"give --support IMAGE MASK, --supports EXPORT or"):
        segment("--out=out", "photos")


def test_the_manuals_examples_run():
    for stem in ("cat", "dog", "street"):
        save(f"shots/{stem}.jpg", bands(GREY, RED, GREEN, BLUE))
    save("shots/dog_mask.png", bands(0, 0, 0, 12))
    save("shots/street_mask.png", bands(0))
    save("photos/garden.jpg", bands(BLUE))
    for heading in ("# Segment your own pictures", "## Several classes"):
        cli.main(shlex.split(docs.code("segment.md", heading).replace("\\\n", ""))[1:])
    assert labels("results/garden.png")[0, 0] == 12
    exec(docs.code("segment.md", "## Python"), scope := {})
    assert scope["prediction"].labels.shape == (32, 32)
    cli.main(shlex.split(docs.code("segment.md", "## Count the objects"))[1:])
    exec(docs.code("segment.md", "The masks stay as they are"), scope)
    save("photos/sofa.jpg", bands(GREY))
    save("corrected.png", bands(0, 8))
    for line in docs.code("segment.md", "### Keep a task").replace("\\\n", "").splitlines():
        cli.main(shlex.split(line)[1:])
    exec(docs.code("segment.md", "## Improve the masks"), scope)
    assert Segmenter.load().load_task("cat_task").leave_one_out.per_support.keys() == {0, 1}
