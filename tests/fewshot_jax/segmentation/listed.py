"""Episodes that a test makes by hand, and a task to score them."""

from fewshot_jax.data.splits import Lists, Split
from fewshot_jax.segmentation.task import Segmentation


class Listed(list):
    def __init__(self, examples, shots=1):
        super().__init__(examples)
        self.shots = shots


def segmentation(settings):
    return Segmentation(settings, Split(Lists({3: "cat"}, [], {}, False), None, "synthetic"))
