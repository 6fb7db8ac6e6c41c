"""Tells the values that a mask was painted with from the shades of its soft edges.

Pixels are *codes* here: a grey value or id as it is, or a colour as 0xRRGGBB.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Integer

Codes = Integer[np.ndarray, "h w"]
Values = Integer[np.ndarray, "values"]
Paints = Integer[np.ndarray, "paints"]

BLACK, WHITE, GREY = 0, 0xFFFFFF, 0x010101
_NEAR = 32  # How far compression moves a channel.
_FEW = 16
_CHROMA = np.array([[-0.169, 0.5], [-0.331, -0.419], [0.5, -0.081]])  # JPEG's Cb and Cr.


class Census(NamedTuple):
    values: Values  # Ascending.
    counts: Values
    inner: Values  # How many of each value's pixels have only that value around them.

    @property
    def solid(self) -> Bool[np.ndarray, "values"]:
        """Which values fill areas, as opposed to edges and specks."""
        return self.inner * 10 >= self.counts

    @property
    def blurred(self) -> bool:
        return bool((~self.solid).sum() > max(_FEW, self.solid.sum()))


def pack(colours: Integer[np.ndarray, "*shape 3"]) -> Integer[np.ndarray, "*shape"]:
    red, green, blue = (colours[..., i].astype(np.int32) for i in range(3))
    return red << 16 | green << 8 | blue


def unpack(codes: Integer[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape 3"]:
    return np.stack([codes >> 16, codes >> 8 & 255, codes & 255], -1).astype(np.float32)


def census(codes: Codes) -> Census:
    values, counts = np.unique(codes, return_counts=True)
    level = (codes[:, :-2] == codes[:, 1:-1]) & (codes[:, 2:] == codes[:, 1:-1])
    middle = codes[:, 1:-1]
    inside = level[:-2] & level[1:-1] & level[2:]
    inside &= (middle[:-2] == middle[1:-1]) & (middle[2:] == middle[1:-1])
    found, found_counts = np.unique(middle[1:-1][inside], return_counts=True)
    inner = np.zeros_like(counts)
    inner[np.searchsorted(values, found)] = found_counts
    return Census(values, counts, inner)


def paints(found: Census, lossy: bool) -> Paints:
    """Returns the colours that were meant, the background's included."""
    return _blurred_paints(found) if lossy or found.blurred else _crisp_paints(found)


def _crisp_paints(found: Census) -> Paints:
    values, counts, _ = found
    main = found.solid | np.isin(values, (BLACK, WHITE))
    main[counts.argmax()] = True
    if main.sum() < 2:  # Thin strokes: the strongest is the paint.
        main[_distance(values, values[main][0]).argmax()] = True
    # Thresholding each channel on its own leaves coloured specks around a white object.
    if values[main].tolist() == [BLACK, WHITE] and counts[~main].sum() < max(4, counts[-1] / 50):
        return values[main]
    if main.sum() > _FEW:  # Among so many, any colour lies between two others.
        return values
    return values[main | ~_between(unpack(values), unpack(values[main]), _NEAR / 2)]


def _blurred_paints(found: Census) -> Paints:
    values, counts, inner = found
    kept = [values[counts.argmax()]]
    areas = np.flatnonzero(found.solid & (inner > 36))  # More than one flat JPEG block.
    for value in values[areas[np.argsort(-counts[areas])]]:
        if _distance(np.array(kept), value).min() > _NEAR:
            kept.append(value)
    distance = _distance(values, kept[0])
    if len(kept) == 1 and distance.max() > _NEAR:  # No flat area: the strongest is the paint.
        kept.append(values[np.where(distance >= 0.9 * distance.max(), counts, 0).argmax()])
    return np.sort(kept)


def _distance(values: Values, other: int) -> Float[np.ndarray, "values"]:
    return np.abs(unpack(values) - unpack(np.asarray(other))).max(-1)


def _between(
    points: Float[np.ndarray, "values axes"], ends: Float[np.ndarray, "ends axes"], slack: float
) -> Bool[np.ndarray, "values"]:
    """Which points are a mix of two of the ends."""
    blend = np.zeros(len(points), bool)
    for i, j in zip(*np.triu_indices(len(ends), 1), strict=True):
        step = ends[j] - ends[i]
        share = ((points - ends[i]) @ step / max(step @ step, 1)).clip(0, 1)
        blend |= np.abs(ends[i] + share[:, None] * step - points).max(-1) <= slack
    return blend


def leaves_out(found: Census, among: Paints) -> bool:
    """Whether more than a few pixels have a hue that no mix of these paints has.

    Brightness does not count, since JPEG blurs it apart from the hue.
    """
    mixed = _between(unpack(found.values) @ _CHROMA, unpack(among) @ _CHROMA, _NEAR)
    return len(among) > 1 and bool(found.counts[~mixed].sum() > 2 * _FEW)


def _nearest(values: Values, among: Paints) -> tuple[Values, Float[np.ndarray, "values"]]:
    best, least = np.zeros_like(values), np.full(len(values), np.inf)
    for paint in among:
        distance = _distance(values, paint)
        best[distance < least] = paint
        least = np.minimum(least, distance)
    return best, least


def sharpen(codes: Codes, found: Census, among: Paints) -> Codes:
    """Replaces each shade by a paint."""
    if np.array_equal(among, found.values):
        return codes
    positions = np.searchsorted(found.values, codes)
    if len(among) == 2:  # Cut halfway, weighing channels as brightness does.
        first, second = unpack(among)
        weights = (second - first) * np.array([299, 587, 114])
        beyond = (unpack(found.values) - (first + second) / 2) @ weights >= 0
        return among[beyond.astype(int)][positions]
    # A mix of two paints may resemble a third, so a shade takes the paint that lies closest.
    best, distance = _nearest(found.values, among)
    unsure = (distance > _NEAR / 2)[positions]
    _, closest = cv2.distanceTransformWithLabels(
        unsure.astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return best[positions][~unsure][closest.astype(np.intp) - 1]


def is_photo(codes: Codes, found: Census, among: Paints) -> bool:
    """In a mask, shades between paints only form slopes. In a photo, also plains and grain."""
    if len(found.values) <= 2 * _FEW or not found.blurred:
        return False
    _, distance = _nearest(found.values, among)
    if found.counts[distance <= 4].sum() < codes.size / 3:
        return True
    positions = np.searchsorted(found.values, codes)
    painted = (_distance(found.values, found.values[found.counts.argmax()]) > _NEAR)[positions]
    colours = unpack(codes)
    slope = cv2.morphologyEx(cv2.blur(colours, (3, 3)), cv2.MORPH_GRADIENT, np.ones((3, 3)))
    rough = np.abs(colours - cv2.medianBlur(colours, 3)).max(-1) > _NEAR / 4
    inside = cv2.erode(painted.astype(np.uint8), np.ones((5, 5))) > 0  # JPEG roughens edges too.
    odd = (distance > _NEAR)[positions] & ((slope.max(-1) < 8) | (rough & inside))
    return bool(odd.sum() > max(_FEW, painted.sum() / 25))


def match(among: Paints, colour: int, slack: int) -> int:
    """Returns the paint that compression made of `colour`, or else `colour` itself."""
    distance = _distance(among, colour)
    return int(among[distance.argmin()]) if distance.min() <= slack else colour
