"""Summaries of a student's previous answers: to all questions, and to related ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from graphkt.data import IndexedQuestions
from graphkt.features.dense.clock import Clock
from graphkt.features.dense.names import find_feature_indices
from graphkt.features.student_sums import (
    Keys,
    State,
    States,
    compute_student_sums,
    get_state_values,
)
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.utils.jit import compiled
from graphkt.utils.ragged import compute_offsets

# Learners' states store keys with a scope's index in the lowest bits, so the order is fixed.
SCOPES = ("all", "skills", "skill set", "question", "question type", "nearest ids", "nearby ids")
_ALL, _SKILLS, _SKILL_SET, _QUESTION, _QUESTION_TYPE, _FIRST_IDS = range(6)
_MAX_SCOPES = 8
_EARLIER_SESSION_LAG = 200  # answers
SUMMARIES = (
    "any answers", "log answers", "log wins", "log fails", "ability", "slow residual",
    "quick residual", "last residual", "recent wins", "last difficulty", "log answers since",
    "log time since",
)  # fmt: skip
NAMES = tuple(f"{scope}: {summary}" for scope in SCOPES for summary in SUMMARIES)


class _Columns(NamedTuple):
    """The column of each running sum in a student's memory. Files store these field names."""

    answers: int
    wins: int
    residual: int
    information: int
    slow_residual: int
    quick_residual: int
    last_residual: int
    recent_wins: int
    last_difficulty: int
    last_position: int
    last_time: int


@storable(
    "HistoryConstants",
    1,
    "decays residual_scale ability_precision sitting_seconds time_offset bank_widths grids",
    sitting_seconds="session_seconds",
    bank_widths="cell_widths",
    grids="grid_count",
)
@dataclass(frozen=True)
class HistoryConstants:
    """The constants that define the summaries. A model stores those of its fit."""

    decays: dict[str, float]  # of each running sum, in the order of a student's memory
    residual_scale: float  # flattens the logistic curve, as the student's ability is unknown
    ability_precision: float  # of the prior
    # A timestamp may mark the end of an answer. Shorter gaps would then leak the answer's own
    # response time, so they all count as 0.
    session_seconds: float
    time_offset: float  # added to every time, so that 0 can stand for an unknown one
    cell_widths: tuple[int, int]  # of the cells of the scopes "nearest ids" and "nearby ids"
    grid_count: int  # of each width

    def __post_init__(self) -> None:
        find_feature_indices(self.decays, available=_Columns._fields)

    @cached_property
    def columns(self) -> _Columns:
        return _Columns(**{name: column for column, name in enumerate(self.decays)})

    def compute_residuals(
        self, correct: np.ndarray, difficulty: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return `correct` minus its expectation for an unknown student, and its variance."""
        expected = 1 / (1 + np.exp(difficulty / self.residual_scale))
        return correct - expected, expected * (1 - expected)


CONSTANTS = HistoryConstants(
    decays={
        **dict.fromkeys(["answers", "wins", "residual", "information"], 1.0),
        **{"slow_residual": 0.9, "quick_residual": 0.7, "last_residual": 0.0, "recent_wins": 0.5},
        **dict.fromkeys(["last_difficulty", "last_position", "last_time"], 0.0),
    },
    residual_scale=1.15,
    ability_precision=1.5,
    session_seconds=600.0,
    time_offset=1e12,
    cell_widths=(6, 40),
    grid_count=3,
)


class HistoryKeys(NamedTuple):
    """Row t is summed under `keys[offsets[t]:offsets[t + 1]]`, at least one in each scope."""

    offsets: np.ndarray
    keys: np.ndarray

    @classmethod
    def build(
        cls, log: Log, items: IndexedQuestions, cells: np.ndarray, constants: HistoryConstants
    ) -> "HistoryKeys":
        tags = items.offsets, items.skills, items.skill_set, items.type_index
        grid_count = constants.grid_count
        return cls(*_build_keys(log.question, items.known, items.key, *tags, cells, grid_count))

    @property
    def by_row(self) -> Keys:
        return Keys(np.arange(len(self.offsets) - 1), self.offsets, self.keys)

    def select_scopes(self, scopes: tuple[str, ...]) -> "HistoryKeys":
        is_selected = _index_scopes(scopes)[self.keys % _MAX_SCOPES] >= 0
        return HistoryKeys(compute_offsets(is_selected)[self.offsets], self.keys[is_selected])

    def average_by_scope(self, values: np.ndarray, scopes: tuple[str, ...]) -> np.ndarray:
        """Return `[rows, scopes × columns]` from `values`, `[keys, columns]`. All keys must be of
        `scopes`."""
        scope = _index_scopes(scopes)[self.keys % _MAX_SCOPES]
        means = _average_by_scope(self.offsets, scope, len(scopes), values)
        return means.reshape(len(means), -1)  # type: ignore[no-any-return]


@cache
def _index_scopes(scopes: tuple[str, ...]) -> np.ndarray:
    """Return the index in `scopes` of each of `SCOPES`, or -1."""
    return np.array([scopes.index(scope) if scope in scopes else -1 for scope in SCOPES])


def summarize_history(
    log: Log,
    keys: HistoryKeys,
    difficulty: np.ndarray,
    constants: HistoryConstants,
    states: States = None,
    clock: Clock | None = None,
) -> tuple[np.ndarray, Iterator[State]]:
    """Return `[rows, NAMES]` from the answers before each row's horizon, and the next states.

    A residual is the label minus its expectation given `difficulty`. If a question has several keys
    in a scope, as with skills, their summaries are averaged.

    With `clock`, "log time since" runs to its query time, and "log answers since" of the question
    and its neighbours stops at the session's start: beyond that it would stand in for the delay.
    """
    row_count = len(log.question)
    lengths = log.offsets[1:] - log.offsets[:-1]
    answer_counts = get_state_values(states, "answers", 0) + lengths
    residual, information = constants.compute_residuals(log.correct, difficulty)
    times = log.times if clock is None else clock.time
    # `fmax` maps NaN to 0.
    time = np.zeros(row_count) if times is None else np.fmax(times + constants.time_offset, 0)
    position = np.arange(1, row_count + 1) + (answer_counts - log.offsets[1:]).repeat(lengths)
    increments = {
        "answers": np.ones(row_count),
        "wins": log.correct,
        "residual": residual,
        "information": information,
        "slow_residual": residual,
        "quick_residual": residual,
        "last_residual": residual,
        "recent_wins": log.correct,
        "last_difficulty": difficulty,
        "last_position": position,
        "last_time": time,
    }
    values = np.array([increments[name] for name in constants.decays], float).T
    decay = np.array([*constants.decays.values()], float)
    sums, memories = compute_student_sums(log, keys.by_row, values, decay, states, "memory")
    now, session_start = time, np.zeros(row_count)
    if clock is not None:
        now = np.fmax(clock.query_time + (constants.time_offset + constants.session_seconds), 0)
        session_start = np.fmax(clock.session_start + constants.time_offset, 0)
    scales = constants.ability_precision, constants.session_seconds
    summaries = _summarize_sums(*keys, sums, now, session_start, constants.columns, *scales)
    next_states = (
        {"answers": int(answer_counts[student]), "memory": memory}
        for student, memory in enumerate(memories)
    )
    return summaries.reshape(row_count, -1), next_states


@compiled()
def _make_key(scope: int, value: int) -> int:
    return _MAX_SCOPES * value + scope


@compiled()
def _build_keys(
    question: np.ndarray,
    fitted_index: np.ndarray,
    question_key: np.ndarray,
    skill_offsets: np.ndarray,
    skills: np.ndarray,
    skill_set: np.ndarray,
    question_type: np.ndarray,
    cells: np.ndarray,
    grid_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return offsets and keys. A row has four single keys, then its cells', then its skills'."""
    first_cell = 4
    first_skill = first_cell + cells.shape[1]
    offsets = np.zeros(len(question) + 1, np.int64)
    for row, q in enumerate(question):
        offsets[row + 1] = offsets[row] + first_skill + skill_offsets[q + 1] - skill_offsets[q]
    keys = np.empty(offsets[-1], np.int64)
    for row, q in enumerate(question):
        start = offsets[row]
        keys[start] = _make_key(_ALL, 0)
        # A new skill set uses its question's key, and a new question has cells to itself.
        set_key = skill_set[q] if skill_set[q] >= 0 else question_key[q]
        keys[start + 1] = _make_key(_SKILL_SET, set_key)
        keys[start + 2] = _make_key(_QUESTION, question_key[q])
        keys[start + 3] = _make_key(_QUESTION_TYPE, question_type[q])
        for c in range(cells.shape[1]):
            cell = cells[fitted_index[q], c] if fitted_index[q] >= 0 else question_key[q] - c
            keys[start + first_cell + c] = _make_key(_FIRST_IDS + c // grid_count, cell)
        for i in range(skill_offsets[q + 1] - skill_offsets[q]):
            keys[start + first_skill + i] = _make_key(_SKILLS, skills[skill_offsets[q] + i])
    return offsets, keys


@compiled(error_model="numpy")
def _summarize_sums(
    offsets: np.ndarray,
    keys: np.ndarray,
    sums: np.ndarray,
    time: np.ndarray,
    session_start: np.ndarray,
    column: _Columns,
    ability_precision: float,
    session_seconds: float,
) -> np.ndarray:
    """Return `[rows, SCOPES, SUMMARIES]` from the running `sums` of each row's `keys`."""
    result = np.zeros((len(time), len(SCOPES), len(SUMMARIES)), np.float32)
    keys_in_scope = np.empty(len(SCOPES))
    for row in range(len(time)):
        keys_in_scope[:] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            keys_in_scope[keys[entry] % _MAX_SCOPES] += 1
        overall = offsets[row]  # the entry of the scope "all"
        now = time[row] if time[row] != 0 else sums[overall, column.last_time]
        for entry in range(offsets[row], offsets[row + 1]):
            answer_count = sums[entry, column.answers]
            if answer_count == 0:
                continue
            win_count = sums[entry, column.wins]
            last_time = sums[entry, column.last_time]
            gap_seconds = max(now - last_time - session_seconds, 0.0) if last_time != 0 else 0.0
            scope = keys[entry] % _MAX_SCOPES
            lag = sums[overall, column.answers] - sums[entry, column.last_position]
            if (scope == _QUESTION or scope >= _FIRST_IDS) and last_time < session_start[row]:
                lag = _EARLIER_SESSION_LAG
            precision = sums[entry, column.information] + ability_precision
            summaries = (  # in the order of SUMMARIES
                1.0,
                np.log(1 + answer_count),
                np.log(1 + win_count),
                np.log(1 + answer_count - win_count),
                sums[entry, column.residual] / precision,
                sums[entry, column.slow_residual],
                sums[entry, column.quick_residual],
                sums[entry, column.last_residual],
                sums[entry, column.recent_wins],
                sums[entry, column.last_difficulty],
                np.log(1 + lag),
                np.log(1 + gap_seconds / session_seconds),
            )
            for i in range(len(SUMMARIES)):
                result[row, scope, i] += summaries[i] / keys_in_scope[scope]
    return result


@compiled(error_model="numpy")
def _average_by_scope(
    offsets: np.ndarray, scope: np.ndarray, scope_count: int, values: np.ndarray
) -> np.ndarray:
    result = np.zeros((len(offsets) - 1, scope_count, values.shape[1]), np.float32)
    keys_in_scope = np.empty(scope_count)
    for row in range(len(result)):
        keys_in_scope[:] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            keys_in_scope[scope[entry]] += 1
        for entry in range(offsets[row], offsets[row + 1]):
            for i in range(values.shape[1]):
                result[row, scope[entry], i] += values[entry, i] / keys_in_scope[scope[entry]]
    return result
