"""Mastery of a skill: the probability of a correct answer to a new, typical question of it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from graphkt.data import Catalog, IndexedQuestions
from graphkt.data.answers import MIN_EPOCH_SECONDS
from graphkt.log import Log
from graphkt.solvers.irt import skill_filter
from graphkt.solvers.irt.skill_filter import Abilities
from graphkt.tutoring.mastery_model import MasteryModel, build_histories
from graphkt.utils import ragged

NO_SKILLS = "all questions"
THRESHOLD = 0.85
SKILL_COLUMNS = ("mastery", "low", "high", "answers", "last_practised", "status")
STATUSES = ("not practised", "learning", "mastered", "due for review")
NOT_PRACTISED, LEARNING, MASTERED, DUE = STATUSES
_MIN_DECAY = 0.02  # a smaller loss of mastery does not justify a review
# Before a skill counts as mastered. A skill with fewer questions needs one for each.
_MIN_CORRECT_ANSWERS = 3


def find_skill_indices(catalog: Catalog, skills: list[str] | None = None) -> np.ndarray:
    """Return the indices of `skills`, or of all. They count from 1, and 0 means no skill."""
    if not len(catalog.skills):
        return np.zeros(1, np.int64)
    return 1 + catalog.skills.find(catalog.skills if skills is None else skills)


@dataclass(frozen=True, eq=False)
class MasteryEstimate:
    """Some students' mastery at one time."""

    model: MasteryModel
    abilities: Abilities
    timestamp: float | None = None  # by default, that of each student's last answer

    @classmethod
    def from_log(
        cls, model: MasteryModel, log: Log, items: IndexedQuestions, timestamp: float | None = None
    ) -> "MasteryEstimate":
        """Estimate from the answers of `log` up to `timestamp`, including its history."""
        if timestamp is not None and log.times is not None:
            # An answer without a timestamp has that of the answer before it.
            later = np.append(np.flatnonzero(log.times > timestamp), len(log.question))
            stops = np.minimum(later[later.searchsorted(log.offsets[:-1])], log.offsets[1:])
            log = log.take(np.arange(log.num_students), stops)
        return cls(model, model.filter_abilities(items, build_histories(log)), timestamp)

    def compute_mastery(self, skills: np.ndarray) -> np.ndarray:
        """Return an array `[students, skills]` for the indices `skills`."""
        model, general = self.model, self.abilities.general
        logits = skill_filter.compute_prior_logits(model.dynamics, model.typical, general, skills)
        student, column, pair = self._find_practised_pairs(skills)
        logits[student, column] = self._compute_logits()[pair, skill_filter.NOW]
        return model.calibration.compute_probabilities(logits)

    def build_table(
        self, skills: np.ndarray, threshold: float, practised_only: bool
    ) -> pd.DataFrame:
        """Return a row for each student and each of `skills`, with their indices in `student` and
        `column`. Beside `SKILL_COLUMNS`, it counts `right` answers and the skill's `questions`."""
        student, column, pair = self._find_practised_pairs(skills)
        posteriors = self.abilities.beliefs[pair]
        student_count = len(self.abilities.general)
        if not practised_only:
            prior = skill_filter.init_skill_state(self.model.dynamics)
            all_posteriors = np.tile(prior, (student_count * len(skills), 1))
            all_posteriors[student * len(skills) + column] = posteriors
            posteriors = all_posteriors
            student, column = np.divmod(np.arange(len(posteriors)), len(skills))
        offsets = ragged.compute_offsets(np.bincount(student, minlength=student_count))
        selected = Abilities(self.abilities.general, offsets, skills[column], posteriors)
        logits = replace(self, abilities=selected)._compute_logits()
        probabilities = self.model.calibration.compute_probabilities(logits)
        question_counts = self.model.question_counts[selected.skills]
        columns = {
            "student": student,
            "column": column,
            "mastery": probabilities[:, skill_filter.NOW],
            "low": probabilities[:, skill_filter.LOW],
            "high": probabilities[:, skill_filter.HIGH],
            "answers": posteriors[:, skill_filter.ANSWER_COUNT].astype(np.int64),
            "right": posteriors[:, skill_filter.CORRECT_COUNT].round().astype(np.int64),
            "questions": question_counts,
            "last_practised": convert_to_dates(posteriors[:, skill_filter.LAST_TIME]),
            "status": _classify_skills(posteriors, probabilities, question_counts, threshold),
        }
        return pd.DataFrame(columns)

    def _compute_logits(self) -> np.ndarray:
        clock = self.abilities.general[:, skill_filter.CLOCK]
        now = clock.copy() if self.timestamp is None else np.full(len(clock), self.timestamp)
        dynamics, typical = self.model.dynamics, self.model.typical
        return skill_filter.summarize_mastery(dynamics, typical, self.abilities, now)  # type: ignore[no-any-return]

    def _find_practised_pairs(
        self, skills: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, for each practised pair of a student and one of `skills`, in order: the student,
        the index into `skills`, and the index into `abilities.skills`."""
        column_by_skill = np.full(len(self.model.typical.difficulty), -1)
        column_by_skill[skills] = np.arange(len(skills))
        column = column_by_skill[self.abilities.skills]
        student = ragged.compute_list_indices(self.abilities.offsets).astype(np.int64)
        pair = np.flatnonzero(column >= 0)
        pair = pair[np.lexsort((column[pair], student[pair]))]
        return student[pair], column[pair], pair


def _classify_skills(
    posteriors: np.ndarray, probabilities: np.ndarray, question_counts: np.ndarray, threshold: float
) -> pd.Index:
    required_count = np.minimum(_MIN_CORRECT_ANSWERS, question_counts)
    is_confirmed = posteriors[:, skill_filter.CORRECT_COUNT] >= required_count
    now, then = probabilities[:, skill_filter.NOW], probabilities[:, skill_filter.AT_LAST_PRACTICE]
    rules = {
        NOT_PRACTISED: posteriors[:, skill_filter.ANSWER_COUNT] == 0,
        MASTERED: is_confirmed & (now >= threshold),
        DUE: is_confirmed & (then >= threshold) & (then - now >= _MIN_DECAY),
    }
    codes = np.select([*rules.values()], [*map(STATUSES.index, rules)], STATUSES.index(LEARNING))
    return pd.Index(STATUSES).take(codes)


def convert_to_dates(seconds: np.ndarray) -> np.ndarray:
    """Return `seconds` as dates, unless they are counts or offsets."""
    if (seconds <= MIN_EPOCH_SECONDS).any():
        return seconds
    return np.round(seconds * 1e6).astype("datetime64[us]")
