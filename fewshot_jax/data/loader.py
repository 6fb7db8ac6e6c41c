"""Batches of examples, read ahead by Grain."""

import contextlib
from collections.abc import Iterator, Sequence

import cv2
import jax
import numpy as np

from fewshot_jax.protocols import Batch, Example, Examples
from fewshot_jax.runtime import terminal

with terminal.root_logger_kept():
    import grain


@contextlib.contextmanager
def groups(
    examples: Examples, size: int, threads: int, start: int = 0, share: slice = slice(None)
) -> Iterator[Iterator[list[Example]]]:
    """Yields consecutive groups of `size` examples, from group `start`.

    Only the `share` of each is read. That of the last may be short, or empty.
    """
    indices = range(len(examples))
    dataset = grain.MapDataset.range(start * size, len(examples), size).map(
        lambda first: [examples[i] for i in indices[first : first + size][share]]
    )
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads)
    with _serial_opencv(), contextlib.closing(iter(dataset.to_iter_dataset(options))) as iterator:
        yield iterator


@contextlib.contextmanager
def _serial_opencv() -> Iterator[None]:
    """Our threads fill the cores already. OpenCV's own spin for longer than a picture takes."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def collate(examples: Sequence[Example], shots: int, episodes: int = 1, pictures: int = 1) -> Batch:
    """Stacks examples, padded to multiples of these numbers of episodes and of pictures in each."""

    def stack(*arrays: np.ndarray) -> np.ndarray:
        count = len(arrays[0]) + examples[0].absent
        shape = (len(arrays) + -len(arrays) % episodes, count + -count % pictures)
        x = np.zeros(shape + arrays[0].shape[1:], arrays[0].dtype)
        for row, array, example in zip(x, arrays, examples, strict=False):
            given = shots - example.absent
            row[:given], row[shots:count] = array[:given], array[given:]
        return x

    parts = (
        (e.pictures, e.masks, np.ones(len(e.pictures), bool), e.features, e.keypoints, e.void)
        for e in examples
    )
    images, masks, valid, *optional = jax.tree.map(stack, *parts)
    return Batch(images, masks, valid, shots, *optional)
