"""Finds what installed packages register through entry points."""

from importlib import metadata

from fewshot_jax.errors import require


def find(group: str, name: str, key: str) -> metadata.EntryPoint:
    """Returns the entry point `name` of `group`, which the config's `key` asks for."""
    entries = metadata.entry_points(group=group)
    found = {entry.value: entry for entry in entries.select(name=name)}
    require(
        found,
        f"{key} is {name!r}. Choose from {', '.join(sorted(entries.names))}, or install "
        f"the package that has the entry point {name!r} in the group {group}.",
    )
    require(
        len(found) == 1,
        f"{key} is {name!r}, which names {' and '.join(sorted(found))}. Uninstall or rename one.",
    )
    return found.popitem()[1]
