"""`fewshot check`: holds each way of computing VAT on this machine to stored values."""

import argparse
from collections.abc import Sequence

from fewshot_jax.errors import require
from fewshot_jax.runtime.terminal import Parser

KERNELS = ("plain", "cpu", "gpu", "cudnn", "tpu")
DTYPES = ("float32", "bfloat16")
_DAY = 86400


def main(arguments: Sequence[str]) -> None:
    options = _parser().parse_args(arguments)
    require(0 < options.timeout <= _DAY, f"--timeout is {options.timeout}. Give 1 to {_DAY}.")
    require(
        "cudnn" not in (options.kernels or ()) or "bfloat16" in options.dtype,
        "cudnn runs only in bfloat16. Add that to --dtype.",
    )

    from vat_jax.device_check import work

    work.run(options)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="fewshot check",
        description="Checks VAT's outputs and gradients on this machine's devices, with each set "
        "of kernels and each dtype, times them, and prints the flags to use. It takes a few "
        "minutes, and needs no data and no download.",
        epilog="It exits with 1 if a result is wrong, or if nothing runs: see docs/check.md.",
    )
    parser.add_argument(
        "--kernels", nargs="+", choices=KERNELS, help="default: those made for the device"
    )
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=DTYPES, help="default: both")
    parser.add_argument(
        "--lean", action="store_true", help="runs Swin in chunks, as where memory is short"
    )
    parser.add_argument(
        "--timeout", type=int, default=1200, metavar="SECONDS", help="for each row; default: 1200"
    )
    return parser
