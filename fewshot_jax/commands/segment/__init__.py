"""`fewshot segment`: masks for new pictures, from a few labelled ones."""

import argparse
import contextlib
import io
import logging
import re
import sys
from collections.abc import Iterator, Sequence

from fewshot_jax.commands.segment import outputs, queries
from fewshot_jax.commands.segment.queries import Query
from fewshot_jax.commands.segment.run import Run, Wanted, task_digest
from fewshot_jax.errors import InputError, require
from fewshot_jax.inference import supports
from fewshot_jax.models import locating
from fewshot_jax.reading.fitting import DRAWN_ON
from fewshot_jax.reading.masks import KINDS, Key
from fewshot_jax.reading.pictures import picture_shape, read_picture
from fewshot_jax.runtime import stopping
from fewshot_jax.runtime.files import Location, content_digest
from fewshot_jax.runtime.results import OVERWRITE_HELP, Results
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, local_path
from fewshot_jax.runtime.text import printable

_LOG = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    out, names = options.out, dict(options.name)
    results = Results(out, "segment", options.overwrite, outputs.SUBFOLDERS)
    require(len(names) == len(set(options.name)), "--name gives a class two names. Keep one.")
    pictures, masks = zip(*options.support, strict=True)
    paths = queries.expand(options.queries, masks)
    folders = [out, *(out / name for name in outputs.SUBFOLDERS)]
    queries.check_apart([*pictures, *masks, *paths], folders)

    model = locating.find(options.model)
    size = locating.input_size(model)
    read = supports.read(
        options.support, size, names, options.mask_kind, options.drawn_on, flags=True
    )
    outputs.check(read.legend)
    for (id_, name), shown in zip(read.legend.classes[1:], read.shown, strict=True):
        _LOG.info("Label %d is %s, in %d of the supports.", id_, printable(name), shown.sum())

    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that it cannot show must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    task, wanted = task_digest(model, read), Wanted(options.probabilities, options.coco)
    with stopping.at_once(), results, Run(results, task, read.legend, paths, wanted) as run:
        done = _segment_all(run, model, read)
    _LOG.info("The results for %d of %d queries are in %s", done, len(paths), out)
    require(
        done == len(paths),
        f"{len(paths) - done} of {len(paths)} queries failed. {out / outputs.PREDICTIONS} lists "
        "them, with the causes.",
    )


def _segment_all(run: Run, model: Location, read: supports.Supports) -> int:
    """Returns how many queries have a result. The model loads at the first that needs it."""
    if earlier := len(run.queries) - run.remaining:
        _LOG.info("An earlier run has done %d of the %d queries.", earlier, len(run.queries))
    names, done, task = dict(read.legend.classes), 0, None
    for query in run.queries:
        if not run.entry(query):
            digest = picture = None
            with _skipped_on_fault(run, query):
                if query.path.is_file():  # Refuses a huge one before it is hashed.
                    picture_shape(query.path)
                digest, picture = content_digest(query.path), read_picture(query.path)
            if picture is not None:
                from fewshot_jax.commands.segment import work

                task = task or work.condition(model, read)
                with _skipped_on_fault(run, query):
                    run.add(query, digest, task.predict(picture))
            run.keep_up()
        if entry := run.entry(query):
            scores = (f"{names[c['id']]} {c['presence']:.2f}" for c in entry["classes"])
            print(printable(f"{query.path}: presence of {', '.join(scores)}"), flush=True)
            done += 1
    return done


@contextlib.contextmanager
def _skipped_on_fault(run: Run, query: Query) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        _LOG.error("%s", printable(f"Skipped {query.path}: {error}"))
        run.add_failure(query, error)


def _parser() -> Parser:
    parser = Parser(
        prog="fewshot segment",
        description="Finds the classes of a few labelled pictures in new ones. Writes "
        "DIR/STEM.png, a palette PNG of labels, and DIR/overlays/STEM.jpg for each query.",
    )
    add = parser.add_argument
    add("queries", nargs="+", type=local_path, metavar="QUERY", help="a picture, or a folder")
    add(
        "--support",
        action="append",
        nargs=2,
        required=True,
        type=local_path,
        metavar=("IMAGE", "MASK"),
        help="a picture and its mask or labelme file; repeat it for more shots or classes",
    )
    add("--out", required=True, type=local_path, metavar="DIR", help="a folder without inputs")
    add(
        "--model",
        type=local_or_bucket,
        metavar="DIR",
        help="a model folder or a finished run's workdir (default: the bundled model)",
    )
    add(
        "--name",
        action="append",
        default=[],
        type=_name,
        metavar="ID=NAME",
        help="names an id or a colour, as in 15=person or 255,0,0=tool; repeat it for more",
    )
    add(
        "--mask-kind",
        choices=KINDS,
        default="auto",
        help="what all the masks are; binary joins every class (default: auto)",
    )
    add(
        "--drawn-on",
        choices=DRAWN_ON,
        default="auto",
        help="what masks of pictures with an EXIF orientation were drawn on (default: auto)",
    )
    add("--probabilities", action="store_true", help="also writes DIR/probabilities/STEM.npy")
    add("--coco", action="store_true", help="also writes DIR/coco.json")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)
    return parser


def _name(text: str) -> tuple[Key, str]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:,\s*(\d+)\s*,\s*(\d+)\s*)?=(.+)", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is neither ID=NAME nor RED,GREEN,BLUE=NAME")
    first, green, blue, name = match.groups()
    return (int(first), int(green), int(blue)) if green else int(first), name
