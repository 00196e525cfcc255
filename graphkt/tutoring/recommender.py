"""Selection of the questions that a student should be asked next, with the reasons."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from graphkt.data import Ids, IndexedQuestions
from graphkt.graph.array_graph import encode_pairs
from graphkt.solvers.irt.skill_filter import AFTER_WRONG, NEVER
from graphkt.tutoring.skill_priority import Priority, SkillPriorities
from graphkt.utils import ragged

_MAX_CANDIDATES_PER_SKILL = 200  # that are predicted; the nearest in the curriculum come first
_LOOKAHEAD = 10  # a question is nearby if its position is at most this far past the student's
REVIEW_INTERVAL = 3
_COOLDOWN = 5  # other questions, before a missed one is offered again
# Each is exhausted before the next: the last priority to include, and whether questions must be
# nearby.
_ROUNDS = (
    (Priority.NEXT, True),
    (Priority.MASTERED, True),
    (Priority.LATER, True),
    (Priority.MASTERED, False),
    (Priority.LATER, False),
)
_RESTRICTED_ROUND = (Priority.BLOCKED, False)  # only if the user named skills or questions
Predict = Callable[[np.ndarray], np.ndarray]  # from questions' ids to their probabilities


class Recommendation(NamedTuple):
    question: str
    probability: float
    reason: str


@dataclass(frozen=True, eq=False)
class Candidates:
    questions: Ids
    items: IndexedQuestions
    outcomes: np.ndarray  # the student's last outcome of each question
    recent_questions: list[str]  # the latest first
    repeat: bool | None  # as in `Learner.recommend`
    has_flash_cards: bool  # which return when they are due, not when their skill has faded

    def list_allowed_tags(self, priorities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each question that may be offered, and the skill that it is offered for."""
        question, skill = ragged.compute_list_indices(self.items.offsets), self.items.skills
        outcome = self.outcomes[question]
        is_allowed = (outcome == NEVER) | bool(self.repeat)
        if self.repeat is None:
            is_exhausted = np.bincount(skill, is_allowed, len(priorities)) == 0
            is_unmastered = np.isin(priorities, [Priority.BEGUN, Priority.BLOCKED])
            is_missed = (outcome == AFTER_WRONG) & is_unmastered[skill]
            is_faded = (priorities[skill] == Priority.REVIEW) & (not self.has_flash_cards)
            is_allowed |= is_exhausted[skill] & (is_missed | is_faded)
        return question[is_allowed], skill[is_allowed]


class Recommender:
    """Takes the skills in turn, and of each the question with the probability nearest `target`."""

    def __init__(
        self, skills: SkillPriorities, candidates: Candidates, predict: Predict, target: float
    ) -> None:
        self.skills = skills
        self.candidates = candidates
        self.predict = predict
        self.target = target
        items = candidates.items
        question, skill = candidates.list_allowed_tags(skills.priorities)
        by_skill = np.argsort(skill, kind="stable")
        self.questions = question[by_skill]
        self.starts = np.searchsorted(skill[by_skill], np.arange(skills.skill_count + 1))
        self.question_priorities = _compute_question_priorities(skills, items)
        recent = candidates.questions.find(candidates.recent_questions[:_COOLDOWN])
        self.is_in_cooldown = np.isin(np.arange(len(items)), recent) & (not candidates.repeat)
        positions = np.where(items.known < 0, 0, skills.curriculum.earliest_positions[items.known])
        self.distances = np.maximum(positions - skills.position - _LOOKAHEAD, 0)
        self.probabilities = np.full(len(items), np.nan)
        self.is_chosen = np.zeros(len(items), bool)

    def choose_questions(
        self, k: int, skill_indices: np.ndarray | None, is_restricted: bool
    ) -> Iterator[Recommendation]:
        """Yield up to `k` questions of `skill_indices`, or of any skill, each with its probability
        and reason. With `is_restricted`, blocked skills are included."""
        order = self.skills.sort_skills()
        order = order[np.diff(self.starts)[order] > 0]
        if skill_indices is not None:
            order = order[np.isin(order, skill_indices)]
        rounds = (*_ROUNDS, _RESTRICTED_ROUND) if is_restricted else _ROUNDS
        chosen = chain.from_iterable(self._run_round(order, *limits, k) for limits in rounds)
        for skill, question in islice(chosen, k):
            probability = self.probabilities[question]
            match = f"{probability:.0%} chance of success, against a target of {self.target:.0%}"
            again = "" if self.candidates.outcomes[question] == NEVER else "; asked again"
            reason = f"{self.skills.format_reason(skill)}{again}; {match}"
            yield Recommendation(self.candidates.questions.names[question], probability, reason)

    def _run_round(
        self, order: np.ndarray, last_priority: Priority, nearby_only: bool, k: int
    ) -> Iterator[tuple[int, int]]:
        """Yield a skill and a question, cycling through `order` until none is eligible."""
        priorities = self.skills.priorities[order]
        is_included = priorities <= last_priority
        skills = _insert_reviews(order[is_included], priorities[is_included])
        is_eligible = self.question_priorities <= last_priority
        is_eligible &= (self.distances == 0) | (not nearby_only)
        list_available = partial(self._list_available, is_eligible, nearby_only)
        while cycle := list(islice((skill for skill in skills if len(list_available(skill))), k)):
            self._predict(np.concatenate([list_available(skill) for skill in cycle]))
            for skill in cycle:
                if len(questions := list_available(skill)):
                    yield skill, self._take_best(questions)

    def _list_available(self, is_eligible: np.ndarray, nearby_only: bool, skill: int) -> np.ndarray:
        questions = self.questions[self.starts[skill] : self.starts[skill + 1]]
        questions = questions[is_eligible[questions] & ~self.is_chosen[questions]]
        if nearby_only and self.skills.priorities[skill] != Priority.REVIEW:
            questions = questions[~self.is_in_cooldown[questions]]
        order = np.argsort(self.distances[questions], kind="stable")
        return questions[order[:_MAX_CANDIDATES_PER_SKILL]]

    def _predict(self, questions: np.ndarray) -> None:
        questions = np.unique(questions[np.isnan(self.probabilities[questions])])
        if len(questions):
            self.probabilities[questions] = self.predict(self.candidates.questions[questions])

    def _take_best(self, questions: np.ndarray) -> int:
        self._predict(questions)
        best = questions[np.argmin(np.abs(self.probabilities[questions] - self.target))]
        self.is_chosen[best] = True
        return int(best)


def _compute_question_priorities(skills: SkillPriorities, items: IndexedQuestions) -> np.ndarray:
    """Return, by question, the last of its skills' priorities from `LATER` on, or 0. A skill does
    not count if the question also practises the prerequisite that blocks it."""
    question = ragged.compute_list_indices(items.offsets)
    blockers = skills.blockers[items.skills]
    has_blocker_tag = blockers >= 0
    if has_blocker_tag.any():
        tags = encode_pairs(np.stack([question, items.skills]))
        has_blocker_tag &= np.isin(encode_pairs(np.stack([question, blockers])), tags)
    priorities = skills.priorities[items.skills]
    is_counted = (priorities >= Priority.LATER) & ~has_blocker_tag
    result = np.zeros(len(items), np.int64)
    np.maximum.at(result, question, np.where(is_counted, priorities, 0))
    return result


def _insert_reviews(skills: np.ndarray, priorities: np.ndarray) -> list[int]:
    """Return `skills` with the reviews moved up to every `REVIEW_INTERVAL` positions, however many
    other skills are begun."""
    order: list[int] = skills[priorities != Priority.REVIEW].tolist()
    begun_count = int(np.sum(priorities == Priority.BEGUN))
    for index, skill in enumerate(skills[priorities == Priority.REVIEW].tolist()):
        order.insert(min(1 + index * REVIEW_INTERVAL, index + begun_count), skill)
    return order
