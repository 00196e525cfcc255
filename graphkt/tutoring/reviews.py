"""Whether due questions are reviewed, and their positions among recommendations."""

from collections.abc import Iterator
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from graphkt.log import Log
from graphkt.solvers.irt.skill_filter import AFTER_CORRECT
from graphkt.tutoring.mastery_model import build_histories
from graphkt.tutoring.recommender import REVIEW_INTERVAL, Recommendation

RETENTION = 0.9
_SHORT_COOLDOWN, _LONG_COOLDOWN = 600.0, 8 * 3600.0  # seconds
_SAMPLE_ROWS = 50_000
# Of `measure_review_fraction`: below the first, a course asks each question once; from the second,
# it consists of flash cards.
_MIN_REVIEW_FRACTION, _FLASH_CARD_REVIEW_FRACTION = 0.02, 0.25


def measure_review_fraction(log: Log, seed: int) -> float:
    """Return the fraction of the target rows of `log` that repeat a question after a correct answer
    to it. A retry after a wrong answer is not a review."""
    sample = log.sample(_SAMPLE_ROWS, seed)
    is_review = build_histories(sample).last_outcome[sample.is_target] == AFTER_CORRECT
    return float(is_review.sum() / max(len(is_review), 1))


class ReviewPolicy(NamedTuple):
    """Which questions under `retention` are reviewed, and in which positions."""

    retention: float
    has_flash_cards: bool

    @classmethod
    def from_course(
        cls, review_fraction: float | None, has_skills: bool, repeat: bool | None, retention: float
    ) -> "ReviewPolicy | None":
        """Return None if nothing is reviewed. `review_fraction` is None before any fit."""
        is_repeated = review_fraction is None or review_fraction >= _MIN_REVIEW_FRACTION
        if not (retention and (is_repeated if repeat is None else repeat)):
            return None
        is_mostly_reviews = (review_fraction or 0) >= _FLASH_CARD_REVIEW_FRACTION
        return cls(retention, is_mostly_reviews or not has_skills)

    def compute_cooldowns(self, initial: np.ndarray, is_missed: np.ndarray) -> np.ndarray:
        """Return the seconds from each question's last answer until it may be reviewed, or inf.

        A question whose `initial` probability, without any delay, is under the retention stays due
        after a correct answer. With a short cooldown, such questions would displace all new ones.
        """
        is_known = initial >= self.retention
        if self.has_flash_cards:
            return np.where(is_known | is_missed, _SHORT_COOLDOWN, _LONG_COOLDOWN)
        return np.where(is_known, _SHORT_COOLDOWN, np.inf)

    def format_reason(self, probability: float) -> str:
        percentage = np.floor(100 * probability) / 100  # never rounded up to the retention
        return (
            f"is due for review: its recall is down to {percentage:.0%}, against a retention of "
            f"{100 * self.retention:g}%"
        )

    def merge_reviews(
        self, reviews: Iterator[Recommendation], others: Iterator[Recommendation], answer_count: int
    ) -> Iterator[Recommendation]:
        """Yield each question of `reviews` and `others` once. In a course, reviews get every third
        answer, counting the student's `answer_count`, so that a list of one has its share too."""
        offered: set[str] = set()
        for position in count(answer_count):
            is_review_turn = self.has_flash_cards or position % REVIEW_INTERVAL == 0
            queue = chain(reviews, others) if is_review_turn else chain(others, reviews)
            chosen = next((entry for entry in queue if entry.question not in offered), None)
            if chosen is None:
                return
            offered.add(chosen.question)
            yield chosen
