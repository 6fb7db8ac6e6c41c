"""The flags of `fewshot segment`."""

import argparse
import re
from collections.abc import Sequence

from fewshot_jax.commands.segment import pointing
from fewshot_jax.errors import require
from fewshot_jax.inference.datasets import Export
from fewshot_jax.inference.prediction import check_threshold
from fewshot_jax.inference.tiles import check_tiles
from fewshot_jax.reading.fitting import DRAWN_ON
from fewshot_jax.reading.layouts import LAYOUTS, Stated
from fewshot_jax.reading.masks import KINDS, Key
from fewshot_jax.reading.pictures import check_bands
from fewshot_jax.runtime.results import OVERWRITE_HELP
from fewshot_jax.runtime.terminal import Parser, local_or_bucket, local_path

_EXPORTS = {"coco": "coco.json", "cvat": "cvat.xml", "yolo": "yolo/", "labelme": "labelme/"}
_QUERY = "a picture, a folder, a video or a stack; FILE#N is frame N, here and in a support"


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if not (options.support or options.pointed or options.supports or options.task):
        parser.error("give --support IMAGE MASK, --supports EXPORT or --task DIR, or --click")
    stated = Stated(options.pictures, options.masks)
    if not options.supports and (any(stated) or options.layout != "auto"):
        parser.error("--layout, --pictures and --masks describe a --supports EXPORT")
    options.supports = [Export(root, options.layout, stated) for root in options.supports]
    options.formats = frozenset(["areas", *(f for f in _EXPORTS if getattr(options, f))])
    options.formats |= {"objects"} if options.instances else set()
    options.bands = check_bands(options.bands)
    names = options.name
    require(len(dict(names)) == len(set(names)), "--name gives a class two names. Keep one.")
    check_threshold(options.threshold)
    check_tiles(options.tiles)
    options.pointed = pointing.supports(options.pointed)
    return options


def _parser() -> Parser:
    parser = Parser(
        prog="fewshot segment",
        description="Finds the classes of a few labelled pictures in new ones. Writes "
        "DIR/STEM.png, a palette PNG of labels, and DIR/overlays/STEM.jpg for each query.",
    )
    add = parser.add_argument
    add("queries", nargs="+", type=local_path, metavar="QUERY", help=_QUERY)
    add(
        "--support",
        action="append",
        nargs=2,
        default=[],
        type=local_path,
        metavar=("IMAGE", "MASK"),
        help="a picture and its mask or labelling tool's file; repeat it for more shots or classes",
    )
    pointing.add_flags(parser)
    add(
        "--supports",
        action="append",
        default=[],
        type=local_path,
        metavar="EXPORT",
        help="a folder of labelled pictures, in any layout that training reads",
    )
    add("--layout", choices=["auto", *LAYOUTS], default="auto", help="EXPORT's (default: auto)")
    for files in ("pictures", "masks"):
        add(f"--{files}", metavar="WHERE", help=f"EXPORT's {files}: a folder, or a pattern with *")
    add("--task", type=local_or_bucket, metavar="DIR", help="a saved task; --support adds to it")
    add("--save-task", type=local_or_bucket, metavar="DIR", help="keeps the supports, for --task")
    add("--out", required=True, type=local_path, metavar="DIR", help="a folder without inputs")
    add(
        "--model",
        type=local_or_bucket,
        metavar="DIR",
        help="a model folder, a finished run's workdir, or large (default: bundled)",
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
        help="what all the masks are; binary joins every class (default: auto)",
    )
    add(
        "--drawn-on",
        choices=DRAWN_ON,
        help="what masks of pictures with an EXIF orientation were drawn on (default: auto)",
    )
    add("--bands", metavar="R,G,B", help="those to read of each picture, from 1, as in 5,3,2")
    add(
        "--threshold",
        type=float,
        default=0.5,
        metavar="P",
        help="the probability from which a pixel is labelled (default: 0.5)",
    )
    add(
        "--tiles",
        type=lambda text: int(text) if text.isdecimal() else text,
        default="auto",
        metavar="auto|off|N",
        help="N makes a tile's side 1/N of the query's longer side (default: auto)",
    )
    add(
        "--track",
        action=argparse.BooleanOptionalAction,
        help="lets each frame help with the next (default: in videos and stacks, not in folders)",
    )
    add("--sharpen", action="store_true", help="lets SAM redraw outlines, where that helps")
    add("--instances", action="store_true", help="tells objects apart, counts and exports each")
    add("--probabilities", action="store_true", help="also writes DIR/probabilities/STEM.npy")
    for name, written in _EXPORTS.items():
        add(f"--{name}", action="store_true", help=f"also writes DIR/{written}")
    add("--overwrite", action="store_true", help=OVERWRITE_HELP)
    return parser


def _name(text: str) -> tuple[Key, str]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:,\s*(\d+)\s*,\s*(\d+)\s*)?=(.+)", text, re.DOTALL)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is neither ID=NAME nor RED,GREEN,BLUE=NAME")
    first, green, blue, name = match.groups()
    return (int(first), int(green), int(blue)) if green else int(first), name
