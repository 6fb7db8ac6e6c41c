"""The smallest models, as flags for the demo configs, and inputs to try them on."""

from pathlib import Path

import jax
import numpy as np

from fewshot_jax import backbones
from fewshot_jax.config import flags, resolve
from fewshot_jax.models import methods
from fewshot_jax.protocols import Batch

RELEASED = Path(__file__).parent / "release/bundled"  # The small VAT that 0.1.0 shipped.
VAT = [
    "--config.image_size=32",
    "--config.backbone.name=tiny",
    "--config.backbone.weights=random",
    "--config.model.levels=('conv2',)",
    "--config.model.grids=(4,)",
    "--config.model.vcm=(((4, 1, 2, 2),),)",
    "--config.model.depths=(1,)",
    "--config.model.heads=1",
    "--config.model.decoder.features=('conv3', 'conv2')",
    "--config.model.decoder.grids=(4, 8)",
    "--config.model.decoder.appearance=(4, 4)",
    "--config.model.decoder.channels=(4, 0)",
    "--config.model.decoder.depth=0",
    "--config.model.decoder.head_width=4",
    "--config.data.photometric=true",
    "--config.train.batch_size=4",
    "--config.train.steps=4",
    "--config.train.log_every=1",
    "--config.train.eval_every=0",
    "--config.eval.episodes=6",
]
LITE = [  # For the lite config.
    "--config.image_size=56",
    "--config.backbone.name=dinov2_tiny",
    "--config.backbone.weights=random",
    "--config.model.grids=(2,)",
    "--config.model.vcm=(((4, 1, 2, 2),),)",
    "--config.model.depths=(0,)",
    "--config.model.priors.width=8",
    "--config.model.priors.depth=1",
    "--config.model.decoder.grids=(4,)",
    "--config.model.decoder.depth=0",
    "--config.model.decoder.head_width=4",
    "--config.model.edges.grid=14",
    "--config.data.name=scenes",
    "--config.train.batch_size=2",
    "--config.train.micro_batch=None",
    "--config.train.steps=4",
    "--config.train.log_every=1",
    "--config.eval.episodes=6",
]
ADAPTIVE = [  # For the adaptive config.
    "--config.image_size=42",
    "--config.backbone.name=dinov2_tiny",
    "--config.backbone.weights=random",
    "--config.model.width=8",
    "--config.model.depth=1",
    "--config.model.outline_width=4",
    "--config.data.name=scenes",
    "--config.train.micro_batch=None",
    "--config.train.log_every=1",
    "--config.eval.episodes=6",
]
HSNET = [  # For hsnet_pascal_small.
    "--config.image_size=32",
    "--config.backbone.name=tiny",
    "--config.backbone.weights=random",
    "--config.model.levels=('conv3', 'conv2')",
    "--config.model.channels=(8,)",
    "--config.model.kernels=((3,), (3,))",
    "--config.model.strides=((2,), (4,))",
    "--config.data.name=scenes",
    "--config.train.steps=4",
    "--config.train.log_every=1",
    "--config.train.eval_every=0",
    "--config.eval.episodes=6",
]
TAFT = [
    "--config.image_size=32",
    "--config.backbone.name=tiny",
    "--config.backbone.weights=random",
    "--config.model.width=8",
    "--config.model.low_level_width=4",
    "--config.model.rates=(1, 2)",
    "--config.train.queries=4",
    "--config.train.steps=4",
    "--config.train.log_every=1",
    "--config.train.eval_every=0",
    "--config.eval.episodes=6",
]


def config(name, arguments, **values):
    """Returns a shipped config under these flags. `values` spell a dot as two underscores."""
    loaded = flags.load_config(name)
    loaded.update_from_flattened_dict(flags.parse_overrides(loaded, arguments))
    loaded.update_from_flattened_dict({k.replace("__", "."): v for k, v in values.items()})
    return loaded


def random_like(shapes, scale=0.3, seed=0):
    """Fills every leaf, so that no zero bias or unit scale can hide a mistake."""
    rng = np.random.RandomState(seed)
    return jax.tree.map(lambda x: rng.normal(0, scale, x.shape).astype("f4"), shapes)


def build(config):
    """Returns a method and its fresh variables."""
    method = methods.build(resolve(config))
    backbone = backbones.load(config.backbone.name, config.backbone.weights, 0)
    return method, jax.jit(method.init)(jax.random.key(0), backbone)


def batch(episodes=1, shots=1, queries=1, size=32, seed=0):
    """Returns coarse random pictures, whose masks cover where they are red."""
    coarse = np.random.RandomState(seed).randint(0, 256, (episodes, shots + queries, 4, 4, 3))
    pictures = coarse.repeat(size // 4, 2).repeat(size // 4, 3).astype(np.uint8)
    return Batch(pictures, pictures[..., 0] > 128, np.ones(pictures.shape[:2], bool), shots)


def keys(count=1):
    return jax.random.split(jax.random.key(0), count)


def distance(a, b):
    """Returns ‖a − b‖ / ‖b‖ over all leaves."""
    a, b = (np.concatenate([np.float64(x).ravel() for x in jax.tree.leaves(t)]) for t in (a, b))
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def predict(method, variables, batch):
    k = batch.shots
    features = method.encode(variables, batch.pictures[:, :k])
    supports = method.condition(variables, features, batch.masks[:, :k], batch.valid[:, :k])
    return method.predict(variables, supports, method.encode(variables, batch.pictures[:, k:]))
