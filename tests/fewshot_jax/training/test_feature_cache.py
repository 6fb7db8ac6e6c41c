import dataclasses

import jax
import pytest

from fewshot_jax.config import resolve
from fewshot_jax.data import loader
from fewshot_jax.errors import InputError
from fewshot_jax.models import methods
from fewshot_jax.protocols import Example
from fewshot_jax.runtime import devices
from fewshot_jax.training.feature_cache import WithFeatures
from fewshot_jax.training.layout import training_layout
from tests import tiny


class Pairs(list):
    shots = 1


@pytest.fixture(scope="module")
def built():
    return tiny.build(tiny.config("lite", tiny.LITE))


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """Three episodes that share three pictures."""
    monkeypatch.setenv("FEWSHOT_CACHE", str(tmp_path))
    batch = tiny.batch(queries=2, size=56)
    pairs = ([0, 1], [1, 2], [2, 0])
    return Pairs(Example(batch.pictures[0, i], batch.masks[0, i], None) for i in pairs)


def test_cached_features_stand_in_for_the_pictures(built, examples):
    method, variables = built
    cached = loader.collate([*WithFeatures(examples, method, variables)], 1)
    blank = dataclasses.replace(cached, pictures=0 * cached.pictures)
    gradient = jax.jit(jax.grad(method.loss, has_aux=True))
    plain, rounded = (
        gradient(*variables, batch, tiny.keys(len(batch.masks)))[0]
        for batch in (loader.collate(examples, 1), blank)
    )
    assert 0 < tiny.distance(rounded, plain) < 1e-2


def test_a_picture_is_encoded_once_for_each_backbone(built, examples, tmp_path):
    def written(method, variables):
        list(WithFeatures(examples, method, variables))
        return {path: path.stat().st_ino for path in tmp_path.glob("features/*/*")}

    method, variables = built
    first = written(method, variables)
    assert len(first) == 3
    assert written(method, variables._replace(params={})) == first
    unread = variables._replace(state=variables.state | {"a decoder's statistics": 1.0})
    assert written(method, unread) == first
    other = variables._replace(state=jax.tree.map(lambda x: 2 * x, variables.state))
    assert len(written(method, other)) == 6


def test_caching_is_refused_where_features_would_not_recur():
    with pytest.raises(InputError, match="Augmented pictures never recur"):
        resolve(tiny.config("lite", tiny.LITE, data__photometric=True))
    config = resolve(tiny.config("taft_demo", tiny.TAFT, train__cache_features=True))
    with pytest.raises(InputError, match="needs a frozen backbone"):
        training_layout(methods.build(config), config.train, devices.make_mesh())
