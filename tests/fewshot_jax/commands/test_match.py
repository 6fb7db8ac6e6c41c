import itertools
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from fewshot_jax import Segmenter
from fewshot_jax.commands import cli
from fewshot_jax.commands.match import work
from fewshot_jax.config import resolve
from fewshot_jax.errors import InputError
from fewshot_jax.models import limits, methods, model_folder
from fewshot_jax.models.model_folder import ModelCard
from fewshot_jax.runtime import tensors
from tests import tiny
from tests.fewshot_jax.matching import folders


def save(folder, name, arguments, values):
    """Saves a model whose weights are zero, but for these."""
    config = resolve(tiny.config(name, arguments))
    shapes = methods.shapes(methods.build(config), config)
    variables = jax.tree.map(lambda x: np.zeros(x.shape, "f4"), shapes)
    for path, value in values.items():
        tensors.flatten(variables.params)[path][:] = value
    model_folder.save(Path(folder), ModelCard(config, [], "last", 1), variables)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """On a grid of 4, this head points everywhere at the centre of column 3 and row 1."""
    folder = tmp_path_factory.mktemp("model")
    save(folder, "pf_willow_small", folders.TINY, {"vat/decoder/head1/bias": (1, -1 / 3)})
    return folder


@pytest.fixture(autouse=True)
def inputs(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model, "model")
    folders.picture(Path("from.png"), 60, 40)
    folders.picture(Path("to.png"), 80, 160, [(70, 60)])
    Path("points.csv").write_text("name,x,y\neye,20.5,10\near,40,30\n")


def match(*arguments):
    given = ["--model=model", "--keypoints=points.csv", "--out=out"]
    cli.main(["match", *given, *arguments])


def test_points_arrive_in_the_second_pictures_own_pixels():
    folders.store_sideways(Path("from.png"))
    folders.store_sideways(Path("to.png"))
    match("from.png", "to.png", "--drawn-on=upright")
    assert json.loads(Path("out/matches.json").read_text())["matches"] == [
        {"name": "eye", "from": [20.5, 10], "to": [70, 60]},
        {"name": "ear", "from": [40, 30], "to": [70, 60]},
    ]
    warped = np.asarray(Image.open("out/warped.png"))
    assert warped.shape == (40, 60, 3)
    assert (warped[10:30, 10:50] == 255).all()  # The mark at (70, 60).
    drawn = np.asarray(Image.open("out/matches.png"))
    assert drawn.shape == (512, 768 + 256, 3)
    assert drawn[128, 262].tolist() == [255, 25, 25]  # The first point's colour.


def test_the_picture_with_the_keypoints_is_the_models_target():
    config, _, variables = folders.blind_to_the_source()
    model_folder.save(Path("blind"), ModelCard(resolve(config), [], "last", 1), variables)
    folders.picture(Path("marked.png"), 60, 40, folders.A)

    def moved(first, second):
        match(f"{first}.png", f"{second}.png", "--model=blind")
        return json.loads(Path("out/matches.json").read_text())["matches"]

    assert moved("from", "marked") == moved("from", "from") != moved("marked", "from")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["from.png", "nowhere.png"], "nowhere.png cannot be opened"),
        (["from.png", "points.csv"], "does not decode"),
        (["from.png", "to.png", "--keypoints=nowhere.csv"], "not a file"),
        (["from.png", "to.png", "--model=nowhere"], "holds no model"),
        (["from.png", "to.png", "--out=to.png"], "is a file"),
    ],
)
def test_bad_input_writes_nothing(arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        match(*arguments)
    assert not Path("out").exists()


def test_an_input_is_never_replaced():
    before = Path("to.png").rename("warped.png").read_bytes()
    with pytest.raises(SystemExit, match="would replace the input"):
        match("from.png", "warped.png", "--out=.")
    assert Path("warped.png").read_bytes() == before


@pytest.fixture
def still(monkeypatch):
    """Replaces the model by one that moves nothing, and returns a list of its calls."""
    calls = []
    monkeypatch.setattr(work, "_flow", lambda *_, **__: calls.append(1) or np.zeros((4, 4, 2)))
    return calls


def test_points_of_an_unknown_tool_on_a_turned_picture_are_refused(still):
    folders.store_sideways(Path("from.png"))
    with pytest.raises(SystemExit, match=r"points\.csv is ambiguous.*--drawn-on"):
        match("from.png", "to.png")
    Path("labelme.json").write_text(json.dumps({"shapes": [{"points": [[30, 10]]}]}))
    match("from.png", "to.png", "--keypoints=labelme.json")
    assert json.loads(Path("out/matches.json").read_text())["matches"][0]["to"] == [40, 40]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_stored_coordinates_follow_their_pixel(orientation, still):
    image, exif = Image.new("L", (60, 40)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    image.putpixel((50, 7), 255)
    image.save("stored.png", exif=exif)
    shown = ImageOps.exif_transpose(Image.open("stored.png"))
    shown.save("shown.png")
    places = {"stored.png": [50.5, 7.5], "shown.png": np.add(shown.getbbox()[:2], 0.5).tolist()}
    for first, second in itertools.permutations(places):
        Path("points.json").write_text(json.dumps([places[first]]))
        match(first, second, "--keypoints=points.json", "--drawn-on=stored")
        [found] = json.loads(Path("out/matches.json").read_text())["matches"]
        assert (found["from"], found["to"]) == (places[first], places[second])


@pytest.mark.parametrize("earlier", [False, True])
def test_only_its_own_unedited_files_are_replaced(earlier, still):
    Path("out").mkdir()
    for second in ("from.png", "to.png") * earlier:
        match("from.png", second)
    Path("out/matches.json").write_text("corrected")
    with pytest.raises(SystemExit, match=r"(?s)would be lost.*matches\.json.*--overwrite"):
        match("from.png", "to.png")
    assert Path("out/matches.json").read_text() == "corrected"
    assert len(still) == 2 * earlier
    match("from.png", "to.png", "--overwrite")
    assert json.loads(Path("out/matches.json").read_text())["matches"][0]["to"] == [27.33, 40]


def test_the_files_of_two_runs_never_lie_together(still, monkeypatch):
    def shown():
        return {(path.name, path.read_bytes()) for path in Path("out").glob("[!.]*")}

    match("from.png", "from.png")
    seen, replace = [shown()], Path.replace
    monkeypatch.setattr(Path, "replace", lambda *paths: (replace(*paths), seen.append(shown())))
    match("from.png", "to.png")
    assert len(seen[0] | seen[-1]) == 6
    assert all(files <= seen[0] or files <= seen[-1] for files in seen)


def test_a_model_that_does_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "capacity", lambda: 1000)
    with pytest.raises(SystemExit, match="This model needs"):
        match("from.png", "to.png")


def test_a_model_for_the_other_task_is_refused():
    save("segments", "demo", tiny.VAT, {})
    with pytest.raises(SystemExit, match="is a model for segmentation"):
        match("from.png", "to.png", "--model=segments")
    with pytest.raises(InputError, match="is a model for matching"):
        Segmenter.load("model")
