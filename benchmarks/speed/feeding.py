"""The measures that say whether a host can feed its device."""

import statistics
import sys

from benchmarks.speed.bench import Bench
from benchmarks.speed.measures import GIB, Table

PIPELINES = (("pascal", False), ("pascal", True), ("taft_pascal", False), ("taft_pascal", True))


def _pipeline(bench: Bench, name: str, geometric: bool) -> tuple[str, float]:
    """Returns what an episode holds, and the episodes a second for each core."""
    photos = bench.options.photos
    settings = {"config": name, "photos": photos and str(photos), "geometric": geometric}
    with bench.start("loading", sys.executable, {}, **settings) as worker:
        _, *rates = (worker("read").value for _ in range(1 + bench.options.rounds))
        return worker("describe").value, statistics.median(rates)


def loading(bench: Bench) -> Table:
    rows = []
    for name, geometric in PIPELINES:
        pictures, rate = _pipeline(bench, name, geometric)
        row = {"Config": name, "data.geometric": str(geometric).lower(), "Pictures": pictures}
        rows.append(row | {"Episodes a second for each core": f"{rate:.0f}"})
    return Table(
        "Training episodes from JPEG records to augmented batches on the host, by the CPU time of "
        f"all threads. Medians of {bench.options.rounds} after a warm-up.",
        rows,
    )


def taft(bench: Bench) -> Table:
    with bench.start("taft", sys.executable, {}, dtype=bench.dtype) as worker:
        step = worker("describe").value
        row = {
            "Pictures": f"{step['pictures']} at 512²",
            "GFLOP": f"{step['flop'] / 1e9:.0f}",
            "GiB": f"{step['bytes'] / GIB:.2f}",
        }
        if step["bytes"] > 0.8 * bench.machine["capacity"]:
            return Table("TAFT's training step does not fit on this device.", [row])
        _, *times = (worker("run").seconds for _ in range(1 + bench.options.rounds))
    seconds, (_, rate) = statistics.median(times), _pipeline(bench, "taft_pascal", False)
    return Table(
        f"TAFT's training step, as in the paper. The median of {len(times)} after a warm-up. FLOPs "
        "and memory are the compiler's figures.",
        [row | {"Seconds": f"{seconds:.3f}", "Cores to feed it": f"{1 / (rate * seconds):.3f}"}],
    )


MEASURES = {f.__name__: f for f in (loading, taft)}
