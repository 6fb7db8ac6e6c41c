"""`fewshot label`: a page on which to label a whole folder. docs/label.md describes it."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax.commands.page import importing, serving
from fewshot_jax.commands.page.labels import Labels
from fewshot_jax.commands.page.project import Project, find_pictures
from fewshot_jax.commands.page.work import Models
from fewshot_jax.inference import supports
from fewshot_jax.inference.datasets import Export
from fewshot_jax.models import locating
from fewshot_jax.reading.pictures import check_bands
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, local_path, own_process


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_intermixed_args(arguments)
    bands = check_bands(options.bands)
    if own_process.get():  # LAPACK's threads spin, and so crawl beside a browser or a click.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    model, folder = locating.find(options.model), options.folder.resolve()
    out = (options.out or Path(f"{folder}_labels")).resolve()
    with supports.explained(flags=True):
        masks = [mask for root in options.supports for mask in Export(root).annotations("auto")]
    pictures = find_pictures(folder, out, masks)
    with Labels(out) as labels:
        for root in options.supports:
            with supports.explained(flags=True):
                importing.take(root, pictures, labels)
        with Project(folder.name, pictures, labels, bands) as project:
            serving.serve(project, Models(model), options.port, not options.no_browser)
    if own_process.get():  # Python would wait for a download, and abort in a compilation.
        os._exit(0)


def _parser() -> Parser:
    parser = Parser(
        prog="fewshot label",
        description="Opens a page on which you label a few pictures by clicking, review what the "
        "model makes of the rest, and correct the worst.",
    )
    add = parser.add_argument
    add("folder", type=_folder, metavar="FOLDER", help="the pictures, which are never changed")
    add("--out", type=local_path, metavar="DIR", help="for the labels (default: FOLDER_labels)")
    add(
        "--supports",
        action="append",
        default=[],
        type=_folder,
        metavar="EXPORT",
        help="a folder of labelled pictures to start from, in any layout that training reads",
    )
    add("--model", type=local_or_bucket, metavar="NAME", help="as in fewshot segment")
    add("--bands", metavar="R,G,B", help="those to read of each picture, from 1, as in 5,3,2")
    add("--port", type=_port, metavar="N", help="default: the last one used, or any that is free")
    add("--no-browser", action="store_true", help="only prints the address")
    return parser


def _folder(text: str) -> Path:
    if not (path := local_path(text)).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return path


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 65535")
    return int(text)
