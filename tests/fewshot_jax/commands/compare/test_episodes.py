import base64
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fewshot_jax.commands.compare import command, episodes
from fewshot_jax.errors import InputError
from fewshot_jax.evaluation import pictures
from tests.fewshot_jax import painter
from tests.fewshot_jax.commands.compare.workdirs import make
from tests.fewshot_jax.data import folders


def test_the_largest_differences_come_first_with_each_query_once():
    rows = {i: {"class": i == 4, "query": query} for i, query in enumerate("aabca")}
    assert episodes.most_different(rows, dict(enumerate([5, -9, 0, 7, 1]))) == [1, 3, 4]
    assert episodes.score({"tp": 1, "fp": 2, "fn": 1}) == 25
    assert episodes.score({"points": 4, "correct": [3, 1]}) == 75


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a", "b"], "needs --out"),
        (["a", "b", "--out=out", "--episodes=0"], "from 1 to"),
        (["a", "--out=out"], "takes two runs"),
        (["a", "other", "--out=out"], "different episodes"),
        (["a", "b", "--out=out"], "does not say where its model and data lie"),
    ],
)
def test_a_page_that_cannot_be_made_is_refused(arguments, cause):
    make("a"), make("b", gain=1), make("other", support="t")
    with pytest.raises(InputError, match=cause):
        command.main(["--episodes=3", *arguments])
    assert not Path("out").exists()


def test_a_caption_that_no_font_has_gives_the_classes_number():
    def drawn(name):
        given = {f"support: {name}": np.zeros((8, 8, 3), np.uint8)}
        return pictures.strip(pictures.Panels(given, {}, number=3))

    assert np.array_equal(drawn("\U0010fffd"), drawn("class 3"))
    # Boxes in place of the letters would be the same for both.
    assert not np.array_equal(drawn("кот"), drawn("пёс"))


@pytest.mark.slow
def test_the_page_shows_both_models_answers_and_notices_other_data(monkeypatch):
    root = folders.voc(Path("mine"), {f"<b>{i}": [0] for i in range(6)})
    (root / "class_names.txt").write_text("_background_\n猫<script>", encoding="utf-8")
    scored = ["--mode=eval", "--model=trained", "--config.data.name=custom"]
    scored += ["--config.data.root=mine", "--config.data.split=all"]
    painter.run(Path("trained"))
    painter.run(Path("a"), *scored)
    painter.run(Path("b"), *scored, "--config.model.edges.steps=0")  # It finds nothing.
    rows = map(json.loads, Path("a/reports/0001.jsonl").read_text().splitlines())
    best = max(rows, key=episodes.score)

    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    with painter.registered():
        command.main(["../a", "../b", "--out=out", "--episodes=2"])
    page = Path("out/episodes.html").read_text(encoding="utf-8")
    first, _ = re.findall("<h2>(.*)</h2>", page)
    assert first.startswith(f"Episode {best['episode']}, ")
    assert first.endswith(f"B − A {-episodes.score(best):+.1f} IoU")
    assert ("猫&lt;script&gt;" in page, "<script" in page, "<b>" in page) == (True, False, False)
    _, query, _, a, b = (
        np.asarray(Image.open(io.BytesIO(base64.b64decode(text))))
        for text in re.findall('base64,([^"]*)', page)[:5]
    )
    assert (np.array_equal(query, a), np.array_equal(query, b)) == (False, True)

    shutil.copy("../mine/JPEGImages/<b>0.jpg", "../mine/JPEGImages/<b>1.jpg")
    with painter.registered(), pytest.raises(InputError, match="other pictures or labels"):
        command.main(["../a", "../b", "--out=out", "--episodes=2"])
