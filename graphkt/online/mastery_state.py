"""A learner's abilities. Answers are buffered until mastery is needed, to keep `observe` fast."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from graphkt.data import Catalog, Ids, IndexedQuestions, Labels
from graphkt.log import Log
from graphkt.solvers.irt import skill_filter
from graphkt.solvers.irt.skill_filter import Abilities, Histories
from graphkt.tutoring.mastery_model import MasteryModel, build_histories, encode_outcomes
from graphkt.utils import ragged

_MAX_PENDING_ANSWERS = 1000
_RECENT_QUESTION_COUNT = 20
_NO_OUTCOMES: dict[str, int] = {}


class PendingAnswer(NamedTuple):
    question: str
    correct: int
    previous_outcome: int  # of the same question; see `encode_outcomes`
    time: float


class _LazyAbilities:
    """The abilities of all students of `log`, computed when the first of them is needed."""

    def __init__(self, log: Log, items: IndexedQuestions) -> None:
        self._content: tuple[Log, IndexedQuestions] | list[Abilities] = log, items

    def get_abilities(self, model: MasteryModel) -> list[Abilities]:
        content = self._content
        if isinstance(content, tuple):
            log, items = content
            abilities = model.filter_abilities(items, build_histories(log))
            content = self._content = _split_abilities(abilities)
        return content


class MasteryState(NamedTuple):
    last_outcomes: dict[str, int] = _NO_OUTCOMES  # by question, in the order of the last answers
    abilities: Abilities | None = None  # before the pending answers; None for a new student
    pending: tuple[PendingAnswer, ...] = ()
    history: tuple[_LazyAbilities, int] | None = None  # with the student's index; before `pending`

    @classmethod
    def from_log(cls, log: Log, items: IndexedQuestions) -> Iterator["MasteryState"]:
        """Yield the state of each student of `log`."""
        pairs = log.student.astype(np.int64) * log.num_questions + log.question
        _, reversed_rows = np.unique(pairs[::-1], return_index=True)
        last_rows = np.sort(len(pairs) - 1 - reversed_rows)
        names = log.catalog.questions[log.question[last_rows]].tolist()
        outcomes = encode_outcomes(log.correct[last_rows]).tolist()
        lazy_abilities = _LazyAbilities(log, items)
        spans = pairwise(last_rows.searchsorted(log.offsets).tolist())
        for student, (start, stop) in enumerate(spans):
            last_outcomes = dict(zip(names[start:stop], outcomes[start:stop], strict=True))
            yield cls(last_outcomes, history=(lazy_abilities, student))

    @property
    def is_full(self) -> bool:
        return len(self.pending) >= _MAX_PENDING_ANSWERS

    @property
    def recent_questions(self) -> list[str]:
        """The last few questions answered, the latest first."""
        return list(islice(reversed(self.last_outcomes), _RECENT_QUESTION_COUNT))

    def lookup_outcomes(self, questions: Ids) -> np.ndarray:
        """Return the last outcome of each of `questions`."""
        outcomes = np.full(len(questions) + 1, skill_filter.NEVER)  # the last is for all others
        outcomes[questions.find(self.last_outcomes)] = [*self.last_outcomes.values()]
        return outcomes[:-1]

    def append_answers(self, answers: Iterable[tuple[str, int, float]]) -> "MasteryState":
        """Return the state with `answers` pending, each a question, a label and a timestamp."""
        outcomes = dict(self.last_outcomes)
        pending = []
        for question, correct, time in answers:
            previous_outcome = outcomes.pop(question, skill_filter.NEVER)
            pending.append(PendingAnswer(question, correct, previous_outcome, time))
            outcomes[question] = skill_filter.AFTER_CORRECT if correct else skill_filter.AFTER_WRONG
        return MasteryState(outcomes, self.abilities, (*self.pending, *pending), self.history)

    def get_abilities(self, model: MasteryModel) -> Abilities:
        """Return the abilities before the pending answers."""
        if self.history is not None:
            lazy_abilities, student = self.history
            return lazy_abilities.get_abilities(model)[student]
        return self.abilities or skill_filter.init_abilities(model.dynamics, 1)


def apply_pending_answers(
    states: Sequence[MasteryState],
    model: MasteryModel,
    index_questions: Callable[[Catalog], IndexedQuestions],
) -> list[MasteryState]:
    """Return `states` with their abilities after all their answers."""
    abilities = [state.get_abilities(model) for state in states]
    if pending := [answer for state in states for answer in state.pending]:
        names, correct, previous_outcomes, times = zip(*pending, strict=True)
        question = Labels.from_strings(names)
        histories = Histories(
            offsets=ragged.compute_offsets(np.array([len(state.pending) for state in states])),
            question=question.codes.astype(np.int64),
            correct=np.array(correct, np.int8),
            last_outcome=np.array(previous_outcomes, np.int8),
            time=np.array(times, np.float64),
        )
        items = index_questions(Catalog.from_question_ids(question.ids))
        initial = _concatenate_abilities(abilities)
        abilities = _split_abilities(model.filter_abilities(items, histories, initial))
    return list(map(MasteryState, (state.last_outcomes for state in states), abilities))


def _concatenate_abilities(students: list[Abilities]) -> Abilities:
    if len(students) == 1:
        return students[0]
    general, _, skills, posteriors = zip(*students, strict=True)
    offsets = ragged.compute_offsets(np.array(list(map(len, skills))))
    return Abilities(
        np.concatenate(general), offsets, np.concatenate(skills), np.concatenate(posteriors)
    )


def _split_abilities(abilities: Abilities) -> list[Abilities]:
    general, offsets, skills, posteriors = abilities
    return [
        Abilities(
            general[student : student + 1].copy(),
            np.array([0, stop - start]),
            skills[start:stop].copy(),
            posteriors[start:stop].copy(),
        )
        for student, (start, stop) in enumerate(pairwise(offsets.tolist()))
    ]
