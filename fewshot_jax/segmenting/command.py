"""`fewshot segment`: masks for new pictures, from a few labelled ones."""

import argparse
import io
import logging
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax import devices, methods, model_folder
from fewshot_jax.errors import InputError, require
from fewshot_jax.reading.masks import Key
from fewshot_jax.segmenting import outputs, queries, supports
from fewshot_jax.segmenting.drawing import printable
from fewshot_jax.segmenting.model import Model, locate
from fewshot_jax.segmenting.segmenter import SegmentationTask
from fewshot_jax.terminal import Parser, local_or_bucket, local_path

_LOG = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    out, names = options.out, dict(options.name)
    require(out.is_dir() or not out.exists(), f"{out} is a file. Pass a folder as --out.")
    require(len(names) == len(set(options.name)), "--name gives a class two names. Keep one.")
    pictures, masks = zip(*options.support, strict=True)
    paths = queries.expand(options.queries, masks)
    queries.check_apart([*pictures, *masks, *paths], outputs.folders(out))

    folder = locate(options.model)
    config = model_folder.read_card(folder).config
    methods.check_task(config, "segmentation", folder)
    read = supports.read(
        options.support, config.image_size, options.mask_kind, names, "--mask-kind"
    )
    writer = outputs.Writer(out, read.legend, options.probabilities, options.coco)
    for (id_, name), shown in zip(read.legend.classes[1:], read.shown, strict=True):
        _LOG.info("Label %d is %s, in %d of the supports.", id_, printable(name), shown.sum())

    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that it cannot show must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    devices.keep_compiled_programs()
    task = SegmentationTask(Model.load(folder), read)
    try:
        stems = queries.output_stems(paths)
        done = sum(_segment(task, writer, *job) for job in zip(paths, stems, strict=True))
    finally:
        writer.finish()  # An interrupted run still lists what it wrote.
    _LOG.info("Wrote the results for %d of %d queries in %s", done, len(paths), out)
    require(
        done == len(paths),
        f"{len(paths) - done} of {len(paths)} queries failed. {out / 'predictions.json'} lists "
        "them, with the causes.",
    )


def _segment(task: SegmentationTask, writer: outputs.Writer, query: Path, stem: str) -> bool:
    try:
        prediction = task.predict(query)
        writer.add(query, stem, prediction)
    except (InputError, OSError) as error:
        _LOG.error("%s", printable(f"Skipped {query}: {error}"))
        writer.add_failure(query, error)
        return False
    scores = (f"{name} {prediction.presence[id_]:.2f}" for id_, name in prediction.classes[1:])
    print(printable(f"{query}: presence of {', '.join(scores)}"), flush=True)
    return True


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
        choices=supports.MASK_KINDS,
        default="auto",
        help="what all the masks are; binary joins every class (default: auto)",
    )
    add("--probabilities", action="store_true", help="also writes DIR/probabilities/STEM.npy")
    add("--coco", action="store_true", help="also writes DIR/coco.json")
    return parser


def _name(text: str) -> tuple[Key, str]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:,\s*(\d+)\s*,\s*(\d+)\s*)?=(.+)", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is neither ID=NAME nor RED,GREEN,BLUE=NAME")
    first, green, blue, name = match.groups()
    return (int(first), int(green), int(blue)) if green else int(first), name
