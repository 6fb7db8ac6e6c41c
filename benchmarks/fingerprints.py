"""Measures what it costs to know a data set's files by their content.

    python benchmarks/fingerprints.py [--files N]

The files have about the size of COCO's pictures. They are links to a few, which stay in the page
cache, so this gives the CPU's part and not the disk's.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

from fewshot_jax.data.fingerprints import fingerprint

SIZE, LINKS = 160_000, 1000


def write(root: Path, count: int) -> list[Path]:
    paths = [root / f"{i}.jpg" for i in range(count)]
    for i, path in enumerate(paths):
        if i % LINKS:
            path.hardlink_to(paths[i - i % LINKS])
        else:
            path.write_bytes(os.urandom(SIZE))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=120_000, metavar="N")
    count = parser.parse_args().files
    with tempfile.TemporaryDirectory() as root:
        os.environ["FEWSHOT_CACHE"] = str(Path(root, "cache"))
        paths = write(Path(root), count)
        time.sleep(4)  # Files that were just written are not noted.
        for start in ("first", "later"):
            began = time.process_time()
            fingerprint(paths)
            print(f"{count} files, {start} start: {time.process_time() - began:.1f} s of CPU")


if __name__ == "__main__":
    main()
