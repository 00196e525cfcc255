"""The state of one learner, and its stored form."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from graphkt import storage
from graphkt.data import Catalog, Ids
from graphkt.data.catalog import QuestionDescription
from graphkt.features.student_sums import State
from graphkt.online.answer_ids import AnswerIdSet
from graphkt.online.mastery_state import MasteryState
from graphkt.online.rows import Row
from graphkt.solvers.irt.skill_filter import Abilities

_INITIAL: State = {}
# Of an answered question that the fit lacks, at its first answer: the checksum of its entry in
# `Model.added_`, and of that entry merged with the learner's description.
Checksums = tuple[int, int]


@storage.storable(
    "Learner",
    5,
    "model student num_answers last_time answer_ids answer_checks state met outcomes abilities "
    "described attributed step step_rows before_step has_time_of_day epoch_unit checksums",
    model="model_identity",
    state="trace_state",
    described="descriptions",
    attributed="attribute_catalog",
)
class LearnerState(NamedTuple):
    """It is immutable, so forks share it, and a failed call has no effect."""

    student: str
    num_answers: int = 0
    last_time: float = np.nan
    has_time_of_day: bool = False  # whether any timestamp so far was more than a bare date
    epoch_unit: str = ""  # of the timestamps that were observed as epoch numbers
    answer_ids: AnswerIdSet = AnswerIdSet()
    mastery: MasteryState = MasteryState()
    descriptions: Mapping[str, QuestionDescription] = {}  # of questions that the model lacks
    attribute_catalog: Catalog | None = None  # the history's new questions, with attributes
    checksums: Mapping[str, Checksums] = {}
    # The latest step may still grow, so its rows and the trace state before it are kept. The one
    # after it is None until it is needed. Formats 1 to 4 kept `before_step` only for a `step=`.
    step: str = ""
    step_rows: tuple[Row, ...] = ()
    before_step: State | None = _INITIAL
    trace_state: State | None = _INITIAL  # what `Model.trace` returned
    model_identity: str = ""  # set when the state is stored

    def is_open_step(self, step: str) -> bool:
        return bool(step) and step == self.step

    def _to_stored(self) -> dict[str, object]:
        """Requires `OnlineEngine.flush_pending` first."""
        outcomes, abilities = self.mastery.last_outcomes, self.mastery.abilities
        assert self.trace_state is not None and abilities is not None
        return self._asdict() | {
            "answer_ids": self.answer_ids.hashes,
            "answer_checks": self.answer_ids.checksums,
            "met": Ids(outcomes),
            "outcomes": np.fromiter(outcomes.values(), np.int8),
            "abilities": abilities._asdict(),
            "descriptions": dict(self.descriptions),
            "step_rows": list(self.step_rows),
            "checksums": [[question, *pair] for question, pair in self.checksums.items()],
        }

    @classmethod
    def _from_stored(cls, **stored: Any) -> "LearnerState":
        outcomes = dict(zip(stored.pop("met"), stored.pop("outcomes").tolist(), strict=True))
        abilities = stored.pop("abilities")  # None in format 1
        stored["mastery"] = MasteryState(outcomes, abilities and Abilities(**abilities))
        stored["answer_ids"] = AnswerIdSet(stored["answer_ids"], stored.pop("answer_checks"))
        stored["step_rows"] = tuple(stored["step_rows"])
        stored["checksums"] = {question: tuple(pair) for question, *pair in stored["checksums"]}
        return cls(**stored)
