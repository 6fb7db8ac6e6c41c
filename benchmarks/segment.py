"""Times `fewshot segment` from start to end, and then warm queries, from a JPEG file to its labels.

python benchmarks/segment.py [--commands 5] [--queries 1000] [--shots 1]
"""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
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
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--shots", type=int, default=1)
    options = parser.parse_args()

    if options.commands:
        time_commands(options)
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


def time_queries(options: argparse.Namespace) -> None:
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
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # KiB, on Linux.
                median = statistics.median(seconds)
                print(f"After {done} queries: median {median:.3f} s, peak memory {peak:.0f} MiB")


if __name__ == "__main__":
    main()
