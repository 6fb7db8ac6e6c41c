"""The bundled model: classifiers fitted on frozen DINOv2-small. docs/model-card.md has its scores.

python -m fewshot_jax.data.worlds --photos coco/train2017 --out worlds
python -m vat_jax.main --config=adaptive --config.data.root=coco,clothes,worlds \\
    --config.data.split=none
"""

from ml_collections import ConfigDict

from fewshot_jax.models.adaptive.config import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.name = "custom"
    config.optimizer.decay_steps = config.train.steps = 8000
    config.train.sampler = "classes"
    config.train.shots = 3
    config.train.queries = 2
    config.train.batch_size = 2
    config.train.micro_batch = 1
    config.train.absent = 0.1
    config.train.cache_features = True
    config.train.checkpoint_every = 250
    config.train.eval_every = 0

    config.eval.sampler = "balanced"
    config.eval.size = "original"
    config.eval.vote = "mean"
    return config
