"""The compiler's figures for a step, as text."""

from collections.abc import Sequence
from typing import Any

import jax
from tqdm import tqdm

from fewshot_jax.commands.fit.collectives import Collective
from fewshot_jax.commands.fit.program import Step

Rows = list[tuple[str, str]]


def machine(chips: Sequence[Any]) -> Rows:
    hosts = len({chip.process_index for chip in chips})
    return [("Devices", f"{len(chips)} × {chips[0].device_kind}"), ("Hosts", f"{hosts}")]


def plan(step: Step) -> Rows:
    """Returns what is known before compiling."""
    shape = step.shape
    episodes, pictures, height, width, _ = step.sharding.shard_shape(shape)
    return [
        ("Batch", f"{shape[0]} × {shape[1]} pictures of {height}×{width}, with any padding"),
        ("On each device", f"{episodes} × {pictures} pictures"),
        ("Passes", f"{step.passes}"),
    ]


def needs(compiled: jax.stages.Compiled, idle: int) -> dict[str, int]:
    """Returns the bytes of each device's memory, by their use."""
    stats: Any = compiled.memory_analysis()
    # The new state takes the old one's place.
    results = stats.output_size_in_bytes - stats.alias_size_in_bytes
    return {
        "State and batch": stats.argument_size_in_bytes + results + idle,
        "Temporaries": stats.temp_size_in_bytes,
        "Code": stats.generated_code_size_in_bytes,
    }


def memory(parts: dict[str, int], capacity: int) -> Rows:
    total = f"{_bytes(sum(parts.values()))} of {_bytes(capacity)}"
    return [("Memory per device", total), *((f"  {use}", _bytes(n)) for use, n in parts.items())]


def work(programs: Sequence[jax.stages.Compiled]) -> Rows:
    costs: list[Any] = [program.cost_analysis() for program in programs]
    flops, moved = (sum(cost.get(key, 0) for cost in costs) for key in ("flops", "bytes accessed"))
    return [("FLOPs", tqdm.format_sizeof(flops)), ("Bytes moved", _bytes(moved))]


def traffic(collectives: Sequence[Collective]) -> Rows:
    rows = [("Collectives", f"{len(collectives)}")]
    for kind in sorted({c.kind for c in collectives}):
        group = [c for c in collectives if c.kind == kind]
        arrays = [array for c in group for array in c.arrays]
        total, largest = sum(a.bytes for a in arrays), max(arrays, key=lambda a: a.bytes)
        rows.append((f"  {kind}", f"{len(group)}, of {_bytes(total)} in all; largest {largest}"))
    return rows


def table(rows: Rows) -> str:
    return "\n".join(f"{name:<21} {value}" for name, value in rows)


def _bytes(count: float) -> str:
    units = ("B", "KiB", "MiB", "GiB", "TiB")
    power = sum(count >= 1024**i for i in range(1, len(units)))
    return f"{count / 1024**power:.{2 if power else 0}f} {units[power]}"
