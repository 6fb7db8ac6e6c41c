"""Checkpoints and model folders must open in every later release.

If a digest here changes, so has the layout of what users have saved: raise the format's version,
migrate the old one, and test that.
"""

import functools

import jax
import pytest

from fewshot_jax import backbones
from fewshot_jax.config import flags, resolve
from fewshot_jax.models import methods
from fewshot_jax.runtime import files, tensors
from fewshot_jax.training.step import initial_state


@pytest.mark.parametrize(
    ("name", "digest"), [("pascal", "be4ab9d1ab62"), ("taft_pascal", "7a244de04ab1")]
)
def test_the_saved_tensors_keep_their_names_and_shapes(name, digest):
    config = resolve(flags.load_config(name))
    method = methods.build(config)
    init = functools.partial(initial_state, method, method.optimizer(1))
    state = jax.eval_shape(init, jax.random.key(0), backbones.shapes(config.backbone.name))
    layout = [
        (jax.tree_util.keystr(path, simple=True, separator="/"), leaf.shape, str(leaf.dtype))
        for path, leaf in jax.tree.leaves_with_path(state)
    ]
    assert files.digest(layout)[:12] == digest


@pytest.mark.parametrize(
    ("name", "digest"), [("tiny", "87ee7c89b2b6"), ("dinov2_tiny", "91a01297cc8c")]
)
def test_a_random_backbone_is_drawn_the_same(name, digest):
    """Or a demo's workdir would be refused for its starting weights."""
    assert tensors.digest(backbones.load(name, "random", 0))[:12] == digest


def test_a_key_that_a_saved_config_lacks_takes_its_default():
    saved = flags.load_config("pascal").to_dict()
    del (
        saved["data"]["drop_test_classes"],
        saved["model"]["residual"],
        saved["optimizer"]["decay_steps"],
    )
    assert methods.saved_config(saved).to_dict() == flags.load_config("pascal").to_dict()
