"""A page of the episodes on which two runs differ most. Both models answer them again."""

import base64
import html
import io
from collections.abc import Sequence

from PIL import Image

from fewshot_jax.commands.compare import replay
from fewshot_jax.commands.compare.entries import title
from fewshot_jax.commands.compare.runs import Run, unpaired
from fewshot_jax.errors import require
from fewshot_jax.evaluation.pictures import Panels, Picture
from fewshot_jax.protocols import Row
from fewshot_jax.runtime import devices
from fewshot_jax.runtime.groups import grouped
from fewshot_jax.runtime.text import printable

_SIDE = 224
_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Where two runs differ most</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; margin: 1.5em; overflow-wrap: anywhere }
h2 { font-size: 1em; margin: 1.6em 0 0.4em }
div { display: flex; flex-wrap: wrap; gap: 6px }
figure { margin: 0; width: 224px }
img { display: block }
</style>
<h1>Where two runs differ most</h1>"""


def page(runs: Sequence[Run], count: int) -> bytes:
    """Returns HTML that holds its own pictures."""
    require(len(runs) == 2, f"--episodes takes two runs, and there are {len(runs)}.")
    a, b = runs
    cause = "another task" if a.measure != b.measure else unpaired(a, b)
    require(not cause, f"{a.name} and {b.name} met {cause}. Score both in the same way.")
    firsts = [_first_rows(run) for run in runs]
    gains = {i: score(firsts[1][i]) - score(row) for i, row in firsts[0].items()}
    chosen = most_different(firsts[0], gains)[:count]

    devices.keep_compiled_programs()
    drawn = (
        [
            replay.panels(run, {i: own[i] for i in chosen})
            for run, own in zip(runs, firsts, strict=True)
        ]
        if chosen
        else []
    )
    measure = a.measure.removeprefix("m")
    better, worse = (sum(sign * gain > 0 for gain in gains.values()) for sign in (1, -1))
    blocks = [
        _HEAD,
        *(_tag("p", f"{x} is {r.name}: {title(r)}.") for x, r in zip("AB", runs, strict=True)),
        _tag(
            "p",
            f"Of {len(gains)} episodes, B has the higher {measure} in {better}, and A in {worse}.",
        ),
    ]
    for i, *panels in zip(chosen, *drawn, strict=True):
        row, scores = firsts[0][i], [score(own[i]) for own in firsts]
        heading = f"Episode {i}, {_query(row)}: B − A {gains[i]:+.1f} {measure}"
        blocks += [_tag("h2", heading), f"<div>{_figures(panels, scores)}</div>"]
    return "\n".join([*blocks, "</html>\n"]).encode()


def score(row: Row) -> float:
    """Returns one query's IoU, or one pair's PCK."""
    if "points" in row:
        return 100 * row["correct"][0] / row["points"]
    union = row["tp"] + row["fp"] + row["fn"]
    return 100 * row["tp"] / union if union else 100


def most_different(rows: dict[int, Row], gains: dict[int, float]) -> list[int]:
    """A query comes once for each class, or one hard picture could fill the page."""
    ranked = sorted((i for i in gains if gains[i]), key=lambda i: -abs(gains[i]))
    by_query = grouped(((rows[i]["class"], _query(rows[i])), i) for i in ranked)
    return [episodes[0] for episodes in by_query.values()]


def _first_rows(run: Run) -> dict[int, Row]:
    """An episode is drawn by its first query."""
    return {i: rows[0] for i, rows in grouped((row["episode"], row) for row in run.rows).items()}


def _query(row: Row) -> str:
    return row["query"] if "query" in row else row["target"]


def _figures(panels: Sequence[Panels], scores: Sequence[float]) -> str:
    pictures = dict(panels[0].given)
    for letter, own, points in zip("AB", panels, scores, strict=True):
        pictures |= {f"{letter}, {points:.1f}: {k}": x for k, x in own.answered.items()}
    return "".join(
        f'<figure><img alt="" src="{_url(picture)}">{_tag("figcaption", caption)}</figure>'
        for caption, picture in pictures.items()
    )


def _url(picture: Picture) -> str:
    jpeg = io.BytesIO()
    Image.fromarray(picture).resize((_SIDE, _SIDE)).save(jpeg, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(printable(text))}</{name}>"
