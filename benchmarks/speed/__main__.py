"""Measures full-size ResNet-50 VAT, alone or beside the authors' code, and prints Markdown tables.

    python -m benchmarks.speed [--authors CHECKOUT --authors-python PYTHON] [--only NAME ...]

Weights and pictures are synthetic, so nothing is downloaded. On current PyTorch the authors' code
trains only once the two `+=` in its model/ours.py are written out as `x = x + y`.
"""

import argparse
import os
import platform
import re
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import feeding, measures
from benchmarks.speed.bench import Bench
from benchmarks.speed.measures import GIB
from fewshot_jax.errors import InputError, require

MEASURES = measures.MEASURES | feeding.MEASURES
_LONG = ("work", "scaling", "taft")


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.speed", None, __doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add, usual = parser.add_argument, [name for name in MEASURES if name not in _LONG]
    add("--authors", type=Path, metavar="CHECKOUT", help="of Volumetric-Aggregation-Transformer")
    add("--authors-python", default=sys.executable, help="with torch, torchvision, timm and einops")
    add("--only", nargs="+", choices=MEASURES, default=usual, help=f"default: {', '.join(usual)}")
    add("--dtype", nargs="+", choices=("float32", "bfloat16"), help="default: float32 on a CPU")
    add("--rounds", type=int, default=3, help="of steps and of loading")
    add("--batch", type=int, default=1, help="episodes in a forward pass or a training step")
    add("--queries", type=int, default=20, help="in the folder")
    add("--photos", type=Path, metavar="VOC", help="to load, in place of drawn pictures")
    add("--config", help="another VAT, such as demo, on random weights")
    o = parser.parse_args(arguments)
    require(min(o.rounds, o.batch, o.queries) > 0, "--rounds, --batch and --queries start at 1.")
    if o.authors:
        require(not o.config, "The authors' model has one size. Drop --config or --authors.")
        require((o.authors / "model/vat.py").is_file(), f"{o.authors} has no model/vat.py.")
    return o


def host() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    processor = named[1] if named else platform.machine()
    return f"{processor}, {cores} cores, {platform.system()}, Python {platform.python_version()}"


def main(options: argparse.Namespace, folder: Path) -> None:
    with Bench(options, "float32", folder).ours() as probe:  # This process takes no device itself.
        machine = probe("describe").value
    require(not options.authors or machine["platform"] != "tpu", "--authors needs a CPU or a GPU.")
    print(f"{host()}. {machine['text']}, with {machine['capacity'] / GIB:.0f} GiB.\n")
    usual = ["float32"] if machine["platform"] == "cpu" else ["float32", "bfloat16"]
    for dtype in options.dtype or usual:
        bench = Bench(options, dtype, Path(tempfile.mkdtemp(dir=folder)), machine)
        model = f"{options.config or 'ResNet-50 VAT'} at {machine['size']}²"
        print(f"## {model}, batch {options.batch}, {dtype}, {bench.precision} precision\n")
        with bench.lasting:
            for name in filter(options.only.__contains__, MEASURES):
                print(f"### {name.capitalize()}\n", flush=True)
                print(MEASURES[name](bench), flush=True)


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory() as temporary:
            main(parse(sys.argv[1:]), Path(temporary))
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
