"""Times whole commands, a task of many classes, conditioning, and warm queries from a JPEG file.

python benchmarks/segment.py [--commands 5] [--classes 30] [--queries 1000] [--shots 1]

A count of 0 leaves that part out.
"""

import argparse
import multiprocessing
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax import Segmenter

EXAMPLES = Path(__file__).parents[1] / "examples"
SUPPORT = (EXAMPLES / "astronaut.jpg", EXAMPLES / "astronaut_mask.png")
FEWSHOT = (sys.executable, "-c", "from fewshot_jax.commands.cli import main; main()")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="default: the bundled model")
    parser.add_argument("--commands", type=int, default=5, help="repeats of each command")
    parser.add_argument("--classes", type=int, default=30, help="each has a support of its own")
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--shots", type=int, default=1)
    options = parser.parse_args()

    if options.commands:
        time_commands(options)
    if options.classes:  # In a process of its own, which has its own peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(time_classes, options).result()
    if options.queries:
        time_queries(options)


def time_commands(options: argparse.Namespace) -> None:
    """Each has a process and an empty folder of its own. An untimed run fills the caches."""
    task = ["--support", *map(str, SUPPORT)] * options.shots
    task += ["--model", options.model] if options.model else []
    with tempfile.TemporaryDirectory() as folder:
        Image.new("1", (9000, 9000)).save(huge := f"{folder}/huge.png")
        cases = {  # The last argument, and what the answer must hold.
            "--help": ("--help", "usage:"),
            "An oversized picture": (huge, "past the limit"),
            "One picture": (f"{EXAMPLES}/photos/camera.jpg", "results for 1 of 1"),
        }
        for name, (last, expected) in cases.items():
            seconds = []
            for _ in range(1 + options.commands):
                command = [*FEWSHOT, "segment", *task, "--out", tempfile.mkdtemp(dir=folder), last]
                start = time.perf_counter()
                ended = subprocess.run(command, capture_output=True, text=True, check=False)
                seconds.append(time.perf_counter() - start)
                assert expected in ended.stdout + ended.stderr, ended.stderr
            print(f"{name}: median {statistics.median(seconds[1:]):.2f} s")


def time_classes(options: argparse.Namespace) -> None:
    supports, start = shifted(options.classes), time.perf_counter()
    task = Segmenter.load(options.model).condition(
        [(picture, mask * np.int32(id_)) for id_, (picture, mask) in enumerate(supports, 1)]
    )
    task.predict(EXAMPLES / "photos/camera.jpg")
    seconds = time.perf_counter() - start
    print(
        f"{options.classes} classes and a query, from cold: {seconds:.1f} s, {peak()}", flush=True
    )


def time_conditioning(segmenter: Segmenter) -> None:
    *supports, extra = shifted(6)
    for state in ("with compilation", "warm"):
        start = time.perf_counter()
        task = segmenter.condition(supports)
        print(f"Conditioning on five supports, {state}: {time.perf_counter() - start:.1f} s")
    start = time.perf_counter()
    task.add(*extra)
    print(f"Adding a sixth: {time.perf_counter() - start:.1f} s")


def shifted(count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns supports that all differ."""
    picture, mask = (np.asarray(Image.open(path)) for path in SUPPORT)
    return [(np.roll(picture, 7 * i, 1), np.roll(mask > 0, 7 * i, 1)) for i in range(count)]


def peak() -> str:
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # On Linux.
    return f"peak memory {kibibytes / 1024:.0f} MiB"


def time_queries(options: argparse.Namespace) -> None:
    """Ends with conditioning, whose peak would hide that of the queries."""
    task = Segmenter.load(options.model).condition([SUPPORT] * options.shots)
    task.predict(SUPPORT[0])  # Compiles.
    photo, rng = Image.open(EXAMPLES / "photos/coffee.jpg"), np.random.RandomState(0)
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        query = Path(folder, "query.jpg")
        for done in range(1, options.queries + 1):
            photo.resize((rng.randint(320, 800), rng.randint(320, 800))).save(query)
            start = time.perf_counter()
            task.predict(query)
            seconds.append(time.perf_counter() - start)
            if done in (10, 100, options.queries):
                median = statistics.median(seconds)
                print(f"After {done} queries: median {median:.3f} s, {peak()}")
    time_conditioning(Segmenter.load(options.model))


if __name__ == "__main__":
    main()
