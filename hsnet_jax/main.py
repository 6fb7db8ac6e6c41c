"""Trains and scores HSNet: `python -m hsnet_jax.main --config=hsnet_pascal`."""

from fewshot_jax.command import main

if __name__ == "__main__":
    main("hsnet")
