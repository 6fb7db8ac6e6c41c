"""VAT's speed and memory, beside the authors' code. See `python -m benchmarks.speed --help`."""
