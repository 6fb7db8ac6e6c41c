"""Brings values of any depth to 8 bits. docs/formats.md states the rule."""

import numpy as np
from jaxtyping import Float, Shaped, UInt8

from fewshot_jax.errors import require

Pixels = Shaped[np.ndarray, "..."]

_OUTLIERS = 0.1  # In percent, at either end: hot pixels and glints.
_OVERSHOOT = 0.15  # How far resampling takes floats past black and white.
_SAMPLED = 1024  # Pixels along a side, which is plenty to judge by.


def levels(
    pixels: Pixels, missing: float = np.nan, span: tuple[float, float] | None = None
) -> UInt8[np.ndarray, "..."]:
    """Shows as black what is `missing`, NaN or infinite. All bands get the same scale."""
    if pixels.dtype == np.uint8:
        return pixels
    black, white = span or limits(pixels, missing)
    known = np.where(np.isfinite(pixels) & (pixels != missing), pixels, np.float32(black))
    return _scaled(known.clip(black, white) - black, white - black)


def limits(pixels: Pixels, missing: float = np.nan) -> tuple[float, float]:
    """Returns the values of black and white: a usual range if it suits, or else the picture's."""
    if pixels.dtype == np.uint8:
        return 0, 255
    rows, columns = (-(-side // _SAMPLED) for side in pixels.shape[:2])
    sample = pixels[::rows, ::columns]
    values = _measured(sample[np.isfinite(sample) & (sample != missing)].astype(float))
    if not values.size:
        return 0, 255
    low, high = np.percentile(values, [_OUTLIERS, 100 - _OUTLIERS]).tolist()
    if low == high:  # A few specks are all there is to see.
        low, high = values.min().item(), values.max().item()
    slack = _OVERSHOOT if pixels.dtype.kind == "f" else 0
    for white in (1, 255, 65535) if pixels.dtype.kind in "bf" else (255, 65535):
        if -slack * high <= low and high <= (1 + slack) * white:
            shown = values * (255 / white)
            widened = 64 <= shown.max() < 256 and np.abs(shown - shown.round()).max() < 1e-3
            if widened or high - low >= white / 3 or low == high:
                return 0, white
    return low, high if high > low else low + abs(low)


def _measured(values: Float[np.ndarray, "n"]) -> Float[np.ndarray, "_n"]:
    """Leaves out a filler that the file does not declare, such as -9999."""
    lowest = values.min(initial=0)
    rest = values[values > lowest]
    return rest if lowest < 0 < rest.size and rest.min() - lowest > 2 * np.ptp(rest) > 0 else values


def eight_bits(pixels: Pixels, name: str) -> UInt8[np.ndarray, "..."]:
    """Scales without stretching, for masks and alpha, whose values mean what they say."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    deep = (pixels.dtype.kind, pixels.dtype.itemsize) == ("u", 2) or high > 1.5 * 255
    # Resampling overshoots a little.
    white = 1 if pixels.dtype.kind in "bf" and high < 1.5 else 65535 if deep else 255
    require(
        low >= -0.25 * min(white, high) and high < 1.5 * white,
        f"{name} has values from {low:g} to {high:g}. Scale them to 0–1 or 0–255.",
    )
    return _scaled(pixels, white)


def _scaled(pixels: Pixels, white: float) -> UInt8[np.ndarray, "..."]:
    return (pixels.astype(np.float32) * (255 / white) + 0.5).clip(0, 255).astype(np.uint8)
