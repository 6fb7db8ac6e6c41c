"""Trains and scores VAT: `python -m vat_jax.main --config=configs/pascal.py`."""

from fewshot_jax.command import main

if __name__ == "__main__":
    main("vat", also=["vat_matching"])
