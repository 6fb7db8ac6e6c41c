"""`fewshot frames`: a few frames of a video or stack as pictures, to look at and to label."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fewshot_jax.errors import require
from fewshot_jax.reading import frames, sequences
from fewshot_jax.reading.pictures import check_bands
from fewshot_jax.runtime import files
from fewshot_jax.runtime.terminal import Parser, local_path

_LOG = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    parser = Parser(
        prog="fewshot frames",
        description="Saves frames of videos or stacks as PNG pictures, for `fewshot label`.",
    )
    add = parser.add_argument
    add("sources", nargs="+", type=local_path, metavar="FILE", help="or FILE#N, for its frame N")
    add("--out", required=True, type=local_path, metavar="DIR", help="nothing in it is replaced")
    add("--count", type=int, default=8, metavar="K", help="from each, evenly spread (default: 8)")
    add("--bands", metavar="R,G,B", help="as in fewshot segment")
    options = parser.parse_intermixed_args(arguments)
    require(options.count > 0, f"--count is {options.count}. It must be at least 1.")

    with sequences.Reader(check_bands(options.bands)) as reader:
        for path in (path for source in options.sources for path in _spread(source, options.count)):
            Image.fromarray(reader.read(path)).save(png := io.BytesIO(), "PNG")
            target = options.out / f"{frames.stem(path)}.png"
            require(
                not target.exists() or target.read_bytes() == png.getvalue(),
                f"{target} is another picture than {path}. Move it, or give another --out.",
            )
            files.write(target, png.getvalue())
            _LOG.info("Wrote %s.", target)


def _spread(source: Path, count: int) -> list[Path]:
    every, _ = sequences.in_file(source)
    return [every[i] for i in np.linspace(0, len(every) - 1, min(count, len(every))).astype(int)]
