"""The measures. Each returns a table."""

import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.speed import inputs
from benchmarks.speed.bench import FAST_ALLOCATOR, Bench, first_run

GIB = 2**30
JOBS = {"forward": "Forward", "train": "Training step"}
NOMINAL_FLOP = {"forward": 312e9, "train": 617e9}  # Of one full-size episode, computed plainly.


class Table(NamedTuple):
    note: str
    rows: list[dict[str, str]]

    def __str__(self) -> str:
        header = [*self.rows[0]]
        lines = [header, ["---"] * len(header), *([*row.values()] for row in self.rows)]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in lines) + f"\n{self.note}\n"


def median_seconds(runs: Sequence[Callable[[], float]], rounds: int) -> list[float]:
    """Alternates, so that a slow spell falls on all alike."""
    times = [[run() for run in runs] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def compared(ours: float, theirs: float | None = None) -> dict[str, str]:
    both = {"Theirs, s": f"{theirs:.3f}", "Speed-up": f"{theirs / ours:.2f}×"} if theirs else {}
    return {"Ours, s": f"{ours:.3f}"} | both


def compilation(bench: Bench) -> Table:
    cold, warm = bench.cold_and_warm("train")
    return Table(
        "From the start of the process to the end of its first training step, with an empty and "
        "then a filled compilation cache. No data set is opened.",
        [{"Cold, s": f"{cold.seconds:.1f}", "Warm, s": f"{warm.seconds:.1f}"}],
    )


def memory(bench: Bench) -> Table:
    on_cpu, rows = bench.machine["platform"] == "cpu", []
    allocators = {"default": {}, "fastest": FAST_ALLOCATOR} if on_cpu else {"default": {}}
    for job, title in JOBS.items():
        ours = [run.peak_bytes for run in bench.cold_and_warm(job)]
        row = {"Program": title, "Ours, GiB": " / ".join(f"{n / GIB:.2f}" for n in ours)}
        for name, env in allocators.items() if bench.options.authors else ():
            theirs = first_run(bench.theirs(env), job).peak_bytes
            row[f"Theirs, {name} allocator, GiB"] = f"{theirs / GIB:.2f}"
            row[f"Ours, of {name}"] = " / ".join(f"{n / theirs:.0%}" for n in ours)
        rows.append(row)
    kind = "resident" if on_cpu else "device"
    return Table(
        f"Peak {kind} memory of a new process that runs it once: ours with an empty and then a "
        "filled compilation cache.",
        rows,
    )


def steps(bench: Bench) -> Table:
    (ours, *theirs), options, rows = bench.sides, bench.options, []
    rate = ours("product_rate").value
    cases = [(ours, mask, "default") for mask in inputs.MASKS]
    if bench.machine["platform"] == "cpu":
        cases.append(
            (bench.lasting.enter_context(bench.ours(huge_pages=True)), "recipe", "huge pages")
        )
    for job, title in JOBS.items():
        for side in {*bench.sides, cases[-1][0]}:
            side("prepare", job)
            side("run", job)
        runs = [worker.timer("run", job, mask) for worker, mask, _ in cases]
        runs += [side.timer("run", job) for side in theirs]  # Their work ignores the mask.
        seconds = median_seconds(runs, options.rounds)
        for (_, mask, allocator), own in zip(cases, seconds, strict=False):
            share = inputs.episodes(bench.machine["size"], options.batch, mask=mask)[1][:, 0].mean()
            pair = own, *seconds[len(cases) :]
            row = {"Program": title, "Mask": f"{share:.0%}", "Our allocator": allocator}
            row |= compared(*pair)
            for side, each in () if options.config else zip(bench.sides, pair, strict=True):
                used = options.batch * NOMINAL_FLOP[job] / each / rate
                row[f"Share of the rate, {side.name}"] = f"{used:.0%}"
            rows.append(row)
    return Table(
        f"Medians of {options.rounds} after a warm-up. The best of five large matrix products ran "
        f"at {rate / 1e9:.0f} GFLOP/s. Shares of that count the nominal "
        f"{NOMINAL_FLOP['forward'] / 1e9:.0f} and {NOMINAL_FLOP['train'] / 1e9:.0f} GFLOP of the "
        "plain full-size computation, whatever a program skips or repeats.",
        rows,
    )


def folder(bench: Bench) -> Table:
    supports, queries = inputs.write_folder(bench.folder, bench.options.queries)
    for side in bench.sides:
        side("warm_up", str(bench.folder), supports)
    seconds = [[side("condition", supports).seconds for side in bench.sides]]
    seconds += [[side("segment", q, f"{q}.png").seconds for side in bench.sides] for q in queries]
    share = inputs.episodes(inputs.SIZE, shots=inputs.SHOTS)[1][0, :-1].mean()
    row = {"Shots": str(inputs.SHOTS), "Queries": str(len(queries)), "Masks": f"{share:.0%}"}
    return Table(
        "From JPEG files to PNG masks, supports included, after compilation. One round, "
        "alternating query by query.",
        [row | compared(*map(sum, zip(*seconds, strict=True)))],
    )


def work(bench: Bench) -> Table:
    rows = []
    for kernels in ("plain", "gpu"):
        with bench.ours(kernels=kernels) as worker:
            needed = worker("prepare", "train").value
            flop, moved = worker("work", "train").value
        figures = {"GFLOP": flop / 1e9, "GB moved": moved / 1e9, "GiB held": needed / GIB}
        rows.append({"kernels": kernels} | {name: f"{n:.1f}" for name, n in figures.items()})
    return Table(
        "The compiler's figures for a training step, which is not run. It counts a loop's body "
        "once, so they are whole only if the activations fit and the backbone has no loop.",
        rows,
    )


def scaling(bench: Bench) -> Table:
    bench.lasting.close()  # The largest programs need their memory.
    cases = [
        *(("train", batch, 1, 1.0) for batch in (1, 2, 4)),
        *(("predict", 1, shots, 1.0) for shots in (1, inputs.SHOTS)),
        *(("forward", 1, 1, zoom) for zoom in (0.5, 1.0, 2.0)),
        *(("train", 1, 1, zoom) for zoom in (0.5, 2.0)),
    ]
    return Table(
        "One timed run each, with the recipe's masks. Memory is the compiler's figure for inputs, "
        "outputs and temporaries. All grids grow together.",
        [_scaled(bench, *case) for case in cases],
    )


def _scaled(bench: Bench, job: str, batch: int, shots: int, zoom: float) -> dict[str, str]:
    with bench.ours(batch=batch, shots=shots, zoom=zoom) as worker:
        needed, seconds = worker("prepare", job).value, None
        if needed < 0.8 * bench.machine["capacity"]:  # The process and the system need the rest.
            seconds = worker("run", job).seconds
            if seconds < 1:  # Only a short run shows the cost of being the first.
                seconds = worker("run", job).seconds
    return {
        "Program": JOBS.get(job, "One query, supports encoded"),
        "Batch": str(batch),
        "Shots": str(shots),
        "Finest grid": f"{round(zoom * bench.machine['grid'])}²",
        "GiB": f"{needed / GIB:.2f}",
        "Seconds": f"{seconds:.3f}" if seconds else "does not fit",
    }


# They run in this order: the first two need a cache that lacks their programs, and fill it.
MEASURES = {f.__name__: f for f in (compilation, memory, steps, folder, work, scaling)}
