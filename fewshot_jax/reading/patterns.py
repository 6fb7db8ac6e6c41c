"""Tells masks whose values are not classes: numbered objects, trimaps and colour maps."""

import numpy as np
import scipy  # It imports each of its parts on first use.

from fewshot_jax.reading.paints import Census, Codes, Paints, unpack


def numbers_objects(ids: Codes, found: Census) -> bool:
    """Objects are many, each in one small place or line, and numbered in a row unless very many."""
    values, areas = found.values[found.values > 0], found.counts[found.values > 0]
    if len(values) < 5 or 0 not in found.values or np.median(areas) < 4:
        return False
    if len(values) <= 32 and (np.ptp(values) > 2 * len(values) or areas.max() > areas.sum() / 3):
        return False
    boxes = scipy.ndimage.find_objects(np.searchsorted(values, ids, "right"))
    sides = np.array([[side.stop - side.start for side in box] for box in boxes])
    compact = (areas >= sides.prod(1) / 4) & (sides < np.divide(ids.shape, 2)).all(1)
    return bool(compact.mean() > 0.7) or are_strokes(ids, found)


def are_strokes(ids: Codes, found: Census) -> bool:
    """Thin lines fill no area, like the shades of a blur, but they seldom touch another value."""
    if not found.blurred or found.values[0] != 0:
        return False
    at, balance = np.searchsorted(found.values, ids), np.zeros(len(found.values))
    across, down = (at[:, 1:], at[:, :-1]), (at[1:], at[:-1])
    for a, b in (across, down, (at[1:, 1:], at[:-1, :-1]), (at[1:, :-1], at[:-1, 1:])):
        painted = (a > 0) & (b > 0)
        for side in (a, b):
            balance += np.bincount(side[painted], np.where(a == b, 1, -1)[painted], len(balance))
    return bool((balance[1:] > 0).mean() > 0.7)


def is_trimap(ids: Codes, found: Census) -> bool:
    """Whether 3 is a narrow band that keeps 1 apart from 2, as in the Oxford pets."""
    if found.values.tolist() != [1, 2, 3]:
        return False
    products = np.append(ids[1:] * ids[:-1], ids[:, 1:] * ids[:, :-1])  # Of neighbours.
    direct, inner, outer = np.bincount(products, minlength=7)[[2, 3, 6]]
    narrow = found.counts[2] < max(inner, outer) * max(ids.shape) / 10
    return bool(narrow and direct < min(inner, outer) / 5)


def map_start(among: Paints, slack: int) -> int | None:
    """Returns the paint that stands for 0, if all of them are from one of Matplotlib's maps."""
    import matplotlib  # It is slow to load, and few masks get here.

    for name, shades in matplotlib.colormaps.items():
        table = shades(np.arange(shades.N), bytes=True)[:, :3]
        # People pick pure colours by hand, and those of short lists. `imsave` takes the two ends.
        table = table if shades.N >= 256 else table[[0, -1]]
        pure = set(table[0]) <= {0, 127, 128, 255} and name not in ("jet", "rainbow")
        if pure or name.endswith("_r"):
            continue
        near = np.abs(unpack(among)[:, None] - table).max(-1) <= slack + 1  # Some tools round up.
        if near.any(1).all() and near[:, 0].any():
            return int(among[near[:, 0].argmax()])
    return None
