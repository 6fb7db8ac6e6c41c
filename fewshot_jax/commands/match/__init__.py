"""`fewshot match`: moves keypoints from one picture to another."""

import functools
import logging
from collections.abc import Sequence

from fewshot_jax.errors import require
from fewshot_jax.matching import frames
from fewshot_jax.models import locating
from fewshot_jax.reading.fitting import DRAWN_ON
from fewshot_jax.reading.keypoints import read_keypoints
from fewshot_jax.reading.pictures import read_picture
from fewshot_jax.runtime import stopping
from fewshot_jax.runtime.results import OVERWRITE_HELP, Results
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, local_path

_OUTPUTS = ("matches.json", "matches.png", "warped.png")
_LOG = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    out = options.out
    results = Results(out, "match", options.overwrite)
    first, second = read_picture(options.first), read_picture(options.second)
    frames.check_known(options.first, options.keypoints, options.drawn_on)
    start = frames.frame(options.first, first.shape, options.drawn_on)
    end = frames.frame(options.second, second.shape, options.drawn_on)
    keypoints = read_keypoints(options.keypoints, *start.size.tolist())
    for path in (options.first, options.second, options.keypoints):
        require(
            not any((out / name).exists() and path.samefile(out / name) for name in _OUTPUTS),
            f"A result would replace the input {path}. Pass another --out.",
        )
    folder = locating.find(options.model)

    from fewshot_jax.commands.match import work

    model = work.load(folder)
    with stopping.at_once(), results:
        results.claim(_OUTPUTS)
        made = work.match(model, first, second, start, end, keypoints)
        results.store("matches", dict(zip(_OUTPUTS, made, strict=True)), {})
        results.tidy()
    _LOG.info("Moved %d keypoints. Wrote %s in %s", len(keypoints.xy), ", ".join(_OUTPUTS), out)


def _parser() -> Parser:
    parser = Parser(
        prog="fewshot match",
        description="Moves keypoints from one picture to another of the same kind of object. "
        f"Writes {', '.join(_OUTPUTS)}.",
    )
    add = functools.partial(parser.add_argument, type=local_path)
    add("first", metavar="FROM", help="the picture that the keypoints are in")
    add("second", metavar="TO", help="the picture to find them in")
    add("--keypoints", required=True, metavar="FILE", help="x and y in pixels: CSV, JSON or .mat")
    add(
        "--model",
        required=True,
        type=local_or_bucket,
        metavar="DIR",
        help="a matching model's folder or workdir",
    )
    add("--out", required=True, metavar="DIR", help="a folder for the results")
    parser.add_argument(
        "--drawn-on",
        choices=DRAWN_ON,
        default="auto",
        help="whether coordinates follow the pictures' EXIF orientation (default: auto)",
    )
    parser.add_argument("--overwrite", action="store_true", help=OVERWRITE_HELP)
    return parser
