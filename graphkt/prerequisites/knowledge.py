"""A linear estimate of each student's knowledge of each skill, from their earlier answers.

Every answer is turned into a noisy measurement of knowledge in logits, relative to the other
answers to its question, with a weight that is the inverse of its noise variance.
"""

from functools import cached_property

import numpy as np

from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.log import Log
from graphkt.prerequisites.skill_answers import SkillAnswers
from graphkt.utils import ragged

PRIOR_WEIGHT = 2.5  # the inverse variance of a student's ability on a skill
_PRACTICE_SCALE = 8.0  # the number of answers that give 1 - 1/e of the gain from practice
_FORGETTING_DAYS = (np.inf, 120.0, 30.0)  # the time constants to choose from
_RESET_EXPONENT = 30.0  # a decay that separates the sums of two students
_MAX_TIME_DEVIATION = 3.0  # in log seconds
_MAX_TIME_WEIGHT = 1.0
_MIN_LAG_Z = 5.0


class KnowledgeTrace:
    """Attributes that start with `_tag` have an element for each entry of `rows_by_skill`."""

    def __init__(self, answers: SkillAnswers) -> None:
        log = answers.log
        self.answers = answers
        self.measurement, self.weight = measure_knowledge(log)
        self.step_start = log.step_start
        self._tag_row = answers.rows_by_skill.indices
        self._tag_student = answers.student[self._tag_row]
        tag_skill = ragged.compute_list_indices(answers.rows_by_skill.indptr)
        self._is_first_tag = ragged.mark_run_starts(tag_skill, self._tag_student)
        self._days = _compute_elapsed_days(log)
        ability = self._estimate_ability(self.measurement)
        candidates = _FORGETTING_DAYS if self._days.any() else _FORGETTING_DAYS[:1]
        fits = [(*self._fit_gain(days, ability), days) for days in candidates]
        _, self.gain, self._forgetting_days = max(fits)
        self._tag_count, self.practice = self._count_practice(self._forgetting_days)
        centered = center_by_group(self.practice, log.question, self.weight)
        self.residual = self.measurement - self.gain * centered
        tag_weight = answers.rows_by_skill.data * self.weight[self._tag_row]
        first_tags = ragged.find_run_starts(self._is_first_tag)
        self._tag_sums = [
            _accumulate(values, first_tags) + values
            for values in (tag_weight * self.residual[self._tag_row], tag_weight)
        ]

    def compute_states(self, skills: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
        """Return the practice (0 to 1), the sum of the weighted residuals and the sum of the
        weights of `skills` before the step of each of `rows`, each as `[skills, rows]`."""
        offsets, stops = self.answers.rows_by_skill.indptr, self.step_start[rows]
        tag_rows = (self._tag_row[offsets[skill] : offsets[skill + 1]] for skill in skills)
        counts = np.array([np.searchsorted(values, stops) for values in tag_rows])
        last = offsets[skills, None] + counts - 1
        is_begun = (counts > 0) & (self._tag_student[last] == self.answers.student[rows])
        count = self._tag_count[last] * is_begun
        if np.isfinite(self._forgetting_days):
            days = (self._days[rows] - self._days[self._tag_row[last]]) * is_begun
            count *= np.exp(-days / self._forgetting_days)
        sums = (values[last] * is_begun for values in self._tag_sums)
        return [-np.expm1(-count / _PRACTICE_SCALE), *sums]

    @cached_property
    def student_sums(self) -> list[np.ndarray]:
        """By row: the sums of the weighted residuals and of the weights of all earlier steps."""
        return self._sum_earlier_steps(self.residual)

    def _sum_earlier_steps(self, values: np.ndarray) -> list[np.ndarray]:
        starts = self.answers.log.offsets[self.answers.student]
        terms = (self.weight * values, self.weight)
        return [_accumulate(term, starts)[self.step_start] for term in terms]

    def _estimate_ability(self, values: np.ndarray) -> np.ndarray:
        total, weight = self._sum_earlier_steps(values)
        return total / (weight + PRIOR_WEIGHT)

    def _count_practice(self, forgetting_days: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the decayed count of answers after each tag, and the practice before each row."""
        decay = np.diff(self._days[self._tag_row], prepend=0) / forgetting_days
        clock = np.cumsum(np.where(self._is_first_tag, _RESET_EXPONENT, decay))
        counts = np.exp(np.logaddexp.accumulate(clock) - clock)
        practice = -np.expm1((1 - counts) / _PRACTICE_SCALE) * self.answers.rows_by_skill.data
        return counts, np.bincount(self._tag_row, practice, len(self.weight))

    def _fit_gain(self, forgetting_days: float, ability: np.ndarray) -> tuple[float, float]:
        """Return the sum of squares that practice and `ability` explain, and practice's slope."""
        practice = self._count_practice(forgetting_days)[1]
        centered = center_by_group(practice, self.answers.log.question, self.weight)
        design = np.stack([centered, ability])
        moments = (design * self.weight) @ self.measurement
        slopes = np.linalg.solve((design * self.weight) @ design.T + np.eye(2), moments)
        return float(slopes @ moments), float(slopes[0])


def measure_knowledge(log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Return each answer's measurement of knowledge and its weight, from `correct` and from
    `response_time`, as far as students answer faster after a correct answer."""
    correct_counts = np.bincount(log.question, log.correct)
    rate = ((correct_counts + 1) / (np.bincount(log.question) + 2))[log.question]
    weight = rate * (1 - rate)
    residual = center_by_group(log.correct.astype(float), log.question, np.ones(len(rate)))
    if "response_time" not in log.columns:
        return residual / weight, weight
    seconds = np.asarray(log.columns["response_time"], float)
    is_timed = np.isfinite(seconds) & (seconds > 0)
    speed = center_by_group(-np.log(np.where(is_timed, seconds, 1)), log.question, is_timed)
    speed = speed.clip(-_MAX_TIME_DEVIATION, _MAX_TIME_DEVIATION) * is_timed
    # The previous step's last residual is an instrument for the slope of speed on knowledge.
    lagged = residual[log.step_start - 1] * (log.step_start > log.offsets[log.student]) * is_timed
    if lagged @ residual <= _MIN_LAG_Z * np.linalg.norm(lagged * residual) or lagged @ speed <= 0:
        return residual / weight, weight
    slope = (lagged @ speed) / (lagged @ residual) * np.average(weight, weights=lagged**2)
    noise_variance = (speed @ speed) / is_timed.sum()
    time_weight = min(slope**2 / noise_variance, _MAX_TIME_WEIGHT) * is_timed
    return (residual + time_weight * speed / slope) / (weight + time_weight), weight + time_weight


def center_by_group(values: np.ndarray, group: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return `values` minus the weighted mean of each element's `group`."""
    means = np.bincount(group, weight * values) / np.maximum(np.bincount(group, weight), 1e-12)
    return np.asarray(values - means[group])


def _accumulate(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return, for each index i, the sum of `values[starts[i]:i]`."""
    sums = np.cumsum(values) - values
    return np.asarray(sums - sums[starts])


def _compute_elapsed_days(log: Log) -> np.ndarray:
    """Return a clock that never decreases. It stands still where a timestamp is missing."""
    if log.times is None:
        return np.zeros(len(log.question))
    gaps = np.nan_to_num(np.diff(log.times, prepend=np.nan)).clip(0) * (log.position > 0)
    return np.cumsum(gaps / SECONDS_PER_DAY)
