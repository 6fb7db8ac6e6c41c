"""Runs side by side: `fewshot compare`."""
