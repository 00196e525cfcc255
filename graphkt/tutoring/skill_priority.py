"""The order in which a student should practise skills, with the reasons."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from graphkt.data import Catalog, IndexedQuestions
from graphkt.solvers.irt.skill_filter import AFTER_CORRECT, NEVER
from graphkt.tutoring.curriculum import Curriculum
from graphkt.tutoring.mastery import DUE, LEARNING, MASTERED, NOT_PRACTISED
from graphkt.utils import ragged

_MIN_NEXT_RATIO = 0.25  # to the likeliest next skill's weight, for another to count as next too


class Priority(IntEnum):
    """Why a skill is offered. Lower values come first."""

    BEGUN = 0
    REVIEW = 1
    NEXT = 2
    UNCONFIRMED = 3
    MASTERED = 4
    LATER = 5
    BLOCKED = 6


_REASONS = {
    Priority.BEGUN: "practises {name}, which is begun and not yet mastered (mastery {mastery:.0%})",
    Priority.REVIEW: "reviews {name}, which was mastered and has faded (mastery {mastery:.0%})",
    Priority.NEXT: "begins {name}, which comes next in the course",
    Priority.UNCONFIRMED: "confirms {name}, which has few right answers yet "
    "(mastery {mastery:.0%})",
    Priority.MASTERED: "keeps up {name}, which is mastered (mastery {mastery:.0%})",
    Priority.LATER: "begins {name}, which comes later in the course",
    Priority.BLOCKED: "practises {name}, whose prerequisite {blocker} is not mastered",
}


@dataclass(frozen=True, eq=False)
class SkillPriorities:
    """Of one student. Arrays by skill are indexed from 1, with 0 for questions without skills."""

    catalog: Catalog
    curriculum: Curriculum
    skills: pd.DataFrame  # as `Learner.skills` returns it
    recent: IndexedQuestions  # the questions last answered, the latest first
    outcomes: np.ndarray  # the last outcome of each question; see `encode_outcomes`
    threshold: float

    @property
    def skill_count(self) -> int:
        return len(self.catalog.skills) + 1

    def _pad_values(self, values: np.ndarray, default: object) -> np.ndarray:
        """Prepend `default` for the questions without skills, unless all are such."""
        return np.append(default, values) if len(self.catalog.skills) else values  # type: ignore[call-overload,no-any-return]

    @cached_property
    def _statuses(self) -> np.ndarray:
        return self._pad_values(self.skills["status"].to_numpy(object), "")

    def _has_status(self, status: str) -> np.ndarray:
        return np.equal(self._statuses, status)  # type: ignore[no-any-return]

    @property
    def position(self) -> float:
        """The student's position in the curriculum, in questions. They may have skipped ahead."""
        positions = self.curriculum.earliest_positions[self.recent.known[self.recent.known >= 0]]
        answered_count = np.count_nonzero(self.outcomes != NEVER)
        return float(positions[np.isfinite(positions)].max(initial=answered_count))

    @cached_property
    def mastery(self) -> np.ndarray:
        return self._pad_values(self.skills["mastery"].to_numpy(), 1.0)

    @cached_property
    def blockers(self) -> np.ndarray:
        """By skill: a prerequisite that is neither mastered nor all answered correctly, or -1."""
        prerequisite, dependent = self.curriculum.prerequisites
        blockers = np.full(self.skill_count, -1)
        if not len(prerequisite):
            return blockers
        items = self.catalog.items
        is_unsolved = (self.outcomes != AFTER_CORRECT)[ragged.compute_list_indices(items.offsets)]
        has_unsolved = np.bincount(items.skills, is_unsolved, self.skill_count) > 0
        is_unmastered = ~self._has_status(MASTERED) & ~self._has_status(DUE)
        is_blocking = (has_unsolved & is_unmastered)[prerequisite]
        blockers[dependent[is_blocking]] = prerequisite[is_blocking]
        return blockers

    @cached_property
    def is_blocker(self) -> np.ndarray:
        return np.isin(np.arange(self.skill_count), self.blockers)

    @cached_property
    def recency(self) -> np.ndarray:
        """By skill: how many questions ago it was practised, up to the length of `recent`."""
        recency = np.full(self.skill_count, len(self.recent))
        np.minimum.at(recency, self.recent.skills, ragged.compute_list_indices(self.recent.offsets))
        return recency

    @cached_property
    def likelihood(self) -> np.ndarray:
        """By skill: how often students begin it next. Ties go to the earliest in the curriculum."""
        curriculum, items = self.curriculum, self.catalog.items
        weight = curriculum.score_next_skills(np.unique(self.recent.skills), self.skill_count)
        earliest = np.full(self.skill_count, np.inf)
        positions = curriculum.earliest_positions[ragged.compute_list_indices(items.offsets)]
        np.minimum.at(earliest, items.skills, positions)
        return weight + np.finfo(float).eps ** 0.5 / (1 + earliest)  # type: ignore[no-any-return]

    @cached_property
    def priorities(self) -> np.ndarray:
        is_blocked, is_learning = self.blockers >= 0, self._has_status(LEARNING)
        is_new = self._has_status(NOT_PRACTISED) & ~is_blocked
        max_likelihood = self.likelihood[is_new].max(initial=0)
        is_next = is_new & (self.likelihood >= _MIN_NEXT_RATIO * max_likelihood)
        # The blocker of a begun skill comes next, whatever other students did.
        blockers = self.blockers[is_learning & is_blocked]
        is_next[blockers] |= is_new[blockers]
        rules = {
            Priority.REVIEW: self._has_status(DUE),
            Priority.MASTERED: self._has_status(MASTERED),
            Priority.BLOCKED: is_blocked,
            Priority.BEGUN: is_learning & ((self.mastery < self.threshold) | self.is_blocker),
            Priority.UNCONFIRMED: is_learning,
            Priority.NEXT: is_next,
        }
        return np.select([*rules.values()], [*rules], Priority.LATER)

    def sort_skills(self) -> np.ndarray:
        """Return the indices of all skills, in the order of their priority."""
        is_new = self._has_status(NOT_PRACTISED)
        tiebreaker = np.where(is_new, -self.likelihood, self.mastery)
        return np.lexsort((tiebreaker, np.where(is_new, 0, self.recency), self.priorities))

    def format_reason(self, skill: int) -> str:
        if not skill and self.priorities[skill] != Priority.REVIEW:
            return "has no skill" if len(self.catalog.skills) else "keeps to the course"
        blocker = self._get_name(self.blockers[skill])
        mastery = np.floor(100 * self.mastery[skill]) / 100  # never rounded up to the threshold
        template = _REASONS[Priority(self.priorities[skill])]
        return template.format(name=self._get_name(skill), mastery=mastery, blocker=blocker)

    def _get_name(self, skill: int) -> str:
        skill_id = self.skills.index[max(skill - 1, 0)]
        return str(self.catalog.skill_names.get(skill_id, skill_id))
