"""`fewshot segment`: masks for new pictures, from a few labelled ones."""

import argparse
import io
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from fewshot_jax import exports
from fewshot_jax.commands.segment import clips, loop, outputs, queries, sheet
from fewshot_jax.commands.segment.options import parse
from fewshot_jax.commands.segment.run import Run, task_digest
from fewshot_jax.errors import listing, require
from fewshot_jax.inference import saving, supports
from fewshot_jax.inference.supports import Supports
from fewshot_jax.models import locating
from fewshot_jax.reading import frames
from fewshot_jax.runtime import stopping
from fewshot_jax.runtime.files import Location
from fewshot_jax.runtime.results import Results
from fewshot_jax.runtime.text import printable

_LISTED = 5  # Of the most uncertain results.
_LOG = logging.getLogger(__name__)


def main(arguments: Sequence[str]) -> None:
    options = parse(arguments)
    out = options.out
    results = Results(out, "segment", options.overwrite, outputs.SUBFOLDERS + exports.SUBFOLDERS)
    with supports.explained(flags=True):
        paths, inputs = _inputs(options)
    exported = [name for name in exports.SUBFOLDERS if name.split("/")[0] in options.formats]
    queries.check_apart(inputs, [out / name for name in ("", *outputs.SUBFOLDERS, *exported)])

    model = locating.find(options.model)
    read = _read_supports(options, locating.input_size(model))
    if options.save_task and not options.overwrite:
        _check_no_task_is_lost(options.save_task, read)

    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that it cannot show must not end the run.
        sys.stdout.reconfigure(errors="backslashreplace")
    how = {"threshold": options.threshold, "tiles": options.tiles}
    switches = {name: True for name in ("instances", "sharpen") if getattr(options, name)}
    task = task_digest(model, read, how | switches)
    wanted = outputs.Wanted(options.probabilities, options.formats)
    stills, rows = clips.gather(paths, options.track)
    paths = [*stills, *(path for clip in rows for path in clip.frames)]
    with stopping.at_once(), results:
        # What earlier runs exported may be replaced or removed too, even without its flag.
        earlier = {(out / name).parent for group in results.groups.values() for name in group.files}
        queries.check_apart(inputs, sorted(earlier))
        with Run(results, task, read.legend, paths, wanted, rows) as run:
            if options.save_task:
                saving.save(options.save_task, read)
            done = loop.Loop(run, model, read, how, options.sharpen).segment_all()
    if len(run.entries) > 1:
        first = sheet.ranked(run.entries)[:_LISTED]
        lines = listing([printable(f"{e['uncertainty']:.2f}  {e['query']}") for e in first])
        _LOG.info("The most uncertain, which %s shows first:%s", out / sheet.SHEET, lines)
    _LOG.info("The results for %d of %d queries are in %s", done, len(paths), out)
    require(
        done == len(paths),
        f"{len(paths) - done} of {len(paths)} queries failed. {out / outputs.PREDICTIONS} lists "
        "them, with the causes.",
    )


def _inputs(options: argparse.Namespace) -> tuple[list[Path], list[Path]]:
    """Returns the queries, and all the files that may be read."""
    masks = [mask for _, mask in options.support]
    given = [path for pair in options.support for path in pair]
    given += [path for path, _ in options.pointed]
    for export in options.supports:
        queries.check_outside(options.out, export.root)
        given += export.files()
        if any(path.is_dir() and queries.lies_in(path, export.root) for path in options.queries):
            masks += export.annotations(options.mask_kind or "auto")
    paths = queries.expand(options.queries, masks)
    return paths, [frames.split(path)[0] for path in (*given, *paths)]


def _read_supports(options: argparse.Namespace, size: int) -> Supports:
    saved = saving.load(options.task) if options.task else None
    choices = dict(options.name), options.mask_kind, options.drawn_on, options.bands
    given = [*options.support, *options.pointed]
    read = supports.read(
        given,
        size,
        *choices,
        exports=options.supports,
        rectangles=options.rectangles,
        onto=saved,
        flags=True,
    )
    outputs.check(read.legend)
    for id_, name in read.legend.classes[1:]:
        count = len(read.showing(id_))
        _LOG.info("Label %d is %s, in %d of the supports.", id_, printable(name), count)
    return read


def _check_no_task_is_lost(folder: Location, new: Supports) -> None:
    old = saving.load(folder).given if (folder / saving.DESCRIPTION).exists() else ()
    require(
        {support.digest for support in old} <= {support.digest for support in new.given},
        f"The task in {folder} has supports that would be lost. Pass it as --task to add to it, "
        "give another --save-task, or pass --overwrite to replace it.",
    )
