"""The compiler's figures for a step, as text."""

from collections.abc import Sequence
from typing import Any

import jax
from tqdm import tqdm

from fewshot_jax.fit.collectives import Collective
from fewshot_jax.fit.program import Program

Rows = list[tuple[str, str]]


def plan(chips: Sequence[Any], program: Program) -> Rows:
    """Returns what is known before compiling."""
    layout, shape = program.layout, program.batch.pictures.shape
    episodes, pictures, height, width, _ = layout.batch.shard_shape(shape)
    hosts = len({chip.process_index for chip in chips})
    return [
        ("Devices", f"{len(chips)} × {chips[0].device_kind}"),
        ("Hosts", f"{hosts}"),
        ("Batch", f"{shape[0]} × {shape[1]} pictures of {height}×{width}, with any padding"),
        ("On each device", f"{episodes} × {pictures} pictures"),
        ("Passes", f"{layout.passes}"),
    ]


def memory(compiled: jax.stages.Compiled, capacity: int) -> Rows:
    stats: Any = compiled.memory_analysis()
    # The new state takes the old one's place.
    results = stats.output_size_in_bytes - stats.alias_size_in_bytes
    parts = {
        "  State and batch": stats.argument_size_in_bytes + results,
        "  Temporaries": stats.temp_size_in_bytes,
        "  Code": stats.generated_code_size_in_bytes,
    }
    total = f"{_bytes(sum(parts.values()))} of {_bytes(capacity)}"
    return [("Memory per device", total), *((name, _bytes(n)) for name, n in parts.items())]


def work(compiled: jax.stages.Compiled) -> Rows:
    cost: Any = compiled.cost_analysis()
    return [
        ("FLOPs", tqdm.format_sizeof(cost["flops"])),
        ("Bytes moved", _bytes(cost["bytes accessed"])),
    ]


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
