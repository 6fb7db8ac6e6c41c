"""Launchers, run from a clone. They need only Python's standard library."""
