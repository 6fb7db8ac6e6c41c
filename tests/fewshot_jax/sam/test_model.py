"""Every block, the features and the candidates, against what `transformers` gave."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest
from PIL import Image

from fewshot_jax import Prompt
from fewshot_jax.sam import choosing, outliner, weights
from fewshot_jax.sam.hiera import Block, Stage
from fewshot_jax.sam.model import SAM, Kind
from tests import tiny
from tests.reference import recipe
from tests.reference.sam import cases

ROOT = Path(__file__).parents[3]


def slots(points, labels, box):
    """Unused slots come first and hold a place, neither of which may matter."""
    corners = np.reshape(box or [], (-1, 2)).tolist()
    kinds = [*labels, *[Kind.TOP_LEFT, Kind.BOTTOM_RIGHT][: len(corners)], Kind.END]
    unused = 8 - len(kinds)
    places = [*[(0.3, 0.9)] * unused, *points, *corners, (0.7, 0.2)]
    return np.float32(places), np.int32([Kind.UNUSED] * unused + kinds)


def check(case, model, variables):
    @jax.jit
    def encode(variables, picture):
        features, kept = model.apply(
            variables,
            picture,
            method="encode",
            capture_intermediates=lambda m, method: isinstance(m, Block) and method == "__call__",
        )
        blocks = kept["intermediates"]["vision_encoder"]["backbone"]
        return features, {name: block["__call__"][0] for name, block in blocks.items()}

    decode = jax.jit(lambda *inputs: model.apply(*inputs, method="decode"))
    with jax.default_matmul_precision("highest"):
        features, ours = encode(variables, cases.picture(model.size))
        ours |= features._asdict()
        for name, prompt in cases.PROMPTS.items():
            found = decode(variables, features, *slots(*prompt))
            ours |= {f"{name}_{field}": x for field, x in found._asdict().items()}
    theirs = np.load(Path(cases.__file__).with_name(f"{case}.npz"))
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        found = cases.kept(ours[name])
        print(f"{name}: {tiny.distance(found, expected):.1e}, {abs(found - expected).max():.1e}")
        assert tiny.distance(found, expected) < 2e-5, name
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4, err_msg=name)
    return functools.partial(decode, variables, features)


@pytest.mark.slow
def test_a_narrow_network_on_seeded_weights():
    model = SAM(**cases.NARROW | {"stages": tuple(Stage(*s) for s in cases.NARROW["stages"])})
    check("narrow", model, weights.fill(model, recipe.state_dict("sam/narrow"), ""))


@pytest.mark.golden
@pytest.mark.usefixtures("sam_download")
def test_the_published_weights():
    decode = check("published", SAM(), weights.published())

    truth = np.asarray(Image.open(ROOT / "examples/astronaut_mask.png").convert("L")) > 0
    for prompt in (Prompt(points=[(190, 330)]), Prompt(box=(20, 15, 365, 512))):
        given = [x[:8] for x in outliner.slots(prompt, truth.shape)]  # As compiled above.
        found = jax.device_get(decode(*given))
        mask = found.logits[choosing.best(found, *given)].repeat(2, 0).repeat(2, 1) > 0
        assert (mask & truth).sum() / (mask | truth).sum() > 0.85, prompt
