"""Puts each training batch on the devices before its step needs it."""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax

from fewshot_jax.config.settings import Settings
from fewshot_jax.data import loader
from fewshot_jax.protocols import Batch, Examples, Tree
from fewshot_jax.training.layout import Layout

AHEAD = 2  # Batches on the devices, besides the one in use.

# From the results of the step under way, to the next batch and the seconds that the devices idled
# for it. After the last batch comes None.
Take = Callable[[Tree], tuple[Batch | None, float]]


@contextlib.contextmanager
def batches(examples: Examples, layout: Layout, settings: Settings, done: int) -> Iterator[Take]:
    """Starts on the batches after step `done`. A fault in one is raised when it is taken.

    Each host fills its own devices, which takes no collective, so a thread can do it.
    """
    size, threads = settings.train.batch_size, settings.data.threads
    with contextlib.ExitStack() as stack:
        groups = stack.enter_context(
            loader.groups(examples, size, threads, done, layout.own_episodes(size))
        )
        worker = ThreadPoolExecutor(1, "feed")
        stack.callback(worker.shutdown, cancel_futures=True)

        def place() -> Batch | None:
            if (group := next(groups, None)) is None:
                return None
            batch = loader.collate(group, examples.shots, pictures=layout.picture_multiple)
            return jax.block_until_ready(layout.assemble(batch))

        ahead = collections.deque(worker.submit(place) for _ in range(AHEAD))

        def take(running: Tree) -> tuple[Batch | None, float]:
            ahead.append(worker.submit(place))
            first = ahead.popleft()
            if first.done():
                return first.result(), 0.0
            jax.block_until_ready(running)  # Until then, waiting costs nothing.
            start = time.monotonic()
            return first.result(), time.monotonic() - start

        yield take
