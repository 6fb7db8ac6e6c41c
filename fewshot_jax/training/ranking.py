"""Which checkpoint validated best. Scores are compared only within one kind of validation."""

from typing import NamedTuple


class Score(NamedTuple):
    validation: str  # A digest of the data and the settings that it was measured with.
    value: float
    step: int


def best_steps(scores: list[Score]) -> dict[str, int]:
    """Returns the best step of each validation. Of equals, it is the latest."""
    return {score.validation: score.step for score in sorted(scores)}


def unscored(scores: list[Score], validation: str, also: list[int]) -> list[int]:
    """Returns the steps that could be this validation's best, but that it has not measured."""
    measured = {score.step for score in scores if score.validation == validation}
    return sorted({*best_steps(scores).values(), *also} - measured)


def still_needed(scores: list[Score], latest: int) -> list[Score]:
    kept = {*best_steps(scores).values(), latest}
    return [score for score in scores if score.step in kept]
