"""The student model of a simulated course.

A parameter of 0 draws no random number, so it does not shift the other parameters' draws.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from graphkt.simulation.config import TOPIC_SIZE, SequencingConfig, StudentConfig
from graphkt.utils.jit import compiled

_START = 1_725_000_000.0  # the end of August 2024
_ENROLLMENT_SECONDS = 3e6
_LOG_SECONDS, _LOG_SECONDS_SPREAD = 3.0, 0.4  # of an answer
_SECONDS_BETWEEN = 2
_MAX_REDRAWS = 4
_TARGET_LOGIT = 0.7
_PAUSE_PERSISTENCE = 0.3
_ERROR_RECALL_FACTOR = 0.6
_RECALL_TIME_DECAY = 0.35  # the exponent of the recall's decay in time
_ABSENCE_SECONDS = 250_000.0  # a much shorter pause costs no ability
_INTERPRETED_ROWS = 60_000  # about a second of interpreted work; compiling takes several


class QuestionParameters(NamedTuple):
    """Question q tests the skills `q % skill_count` and `second_skill[q]`, which may be equal."""

    skill_count: int
    second_skill: np.ndarray
    template: np.ndarray
    difficulty: np.ndarray
    slope: np.ndarray
    guess: np.ndarray


class SimulatedAnswers(NamedTuple):
    """One element per answer. `LogConfig.columns` may name these fields."""

    question: np.ndarray
    correct: np.ndarray
    logit: np.ndarray
    timestamp: np.ndarray
    response_time: np.ndarray
    opens_step: np.ndarray

    @classmethod
    def allocate(cls, row_count: int) -> "SimulatedAnswers":
        dtypes = (np.int32, np.int8, np.float32, np.float64, np.float64, np.bool_)
        return cls(*(np.empty(row_count, dtype) for dtype in dtypes))


class _Memory(NamedTuple):
    """The current student's state. An entry is valid only if its last row is this student's."""

    question_row: np.ndarray
    question_ability: np.ndarray
    strength: np.ndarray
    first_time: np.ndarray
    last_time: np.ndarray
    template_row: np.ndarray
    template_ability: np.ndarray


def simulate_answers(
    rng: np.random.Generator,
    offsets: np.ndarray,
    questions: QuestionParameters,
    config: StudentConfig,
    sequencing: SequencingConfig,
    out: SimulatedAnswers,
    knowledge: np.ndarray,
) -> None:
    """Fill `out` with answers, and `knowledge`, if it has rows, with the final abilities."""
    question_count = len(questions.difficulty)
    memory = _Memory(
        np.full(question_count, -1),
        np.zeros(question_count),
        np.zeros(question_count),
        np.zeros(question_count),
        np.zeros(question_count),
        np.full(question_count, -1),
        np.zeros(question_count),
    )
    for student in range(len(offsets) - 1):
        start, stop = offsets[student], offsets[student + 1]
        ability = _simulate_student(rng, start, stop, questions, config, sequencing, memory, out)
        if len(knowledge):
            for skill in range(questions.skill_count):
                knowledge[student, skill] = ability[skill]


_simulate_answers_compiled = compiled()(simulate_answers)
_simulated_row_count = 0


def get_simulator(row_count: int) -> Callable[..., None]:
    """Return `simulate_answers`, compiled once the process's total rows justify the cost."""
    global _simulated_row_count
    _simulated_row_count += row_count
    is_compiled = _simulated_row_count > _INTERPRETED_ROWS
    return _simulate_answers_compiled if is_compiled else simulate_answers


@register_jitable
def _simulate_student(
    rng: np.random.Generator,
    start: int,
    stop: int,
    questions: QuestionParameters,
    config: StudentConfig,
    sequencing: SequencingConfig,
    memory: _Memory,
    out: SimulatedAnswers,
) -> np.ndarray:
    """Fill the rows `start:stop` of `out`, and return the final ability on each skill."""
    skill_count = questions.skill_count
    by_topic = rng.normal(0, config.topic_spread, skill_count // TOPIC_SIZE + 1)
    general = rng.normal(0, config.general_spread)
    ability = general + rng.normal(0, config.skill_spread, skill_count)
    for skill in range(skill_count):
        ability[skill] += by_topic[skill // TOPIC_SIZE]
    gained = np.zeros(skill_count)
    learning_rate = rng.uniform(config.min_learning_rate, config.max_learning_rate)
    error_learning_rate = min(learning_rate * config.error_learning_factor, 1.0)
    now = _START + rng.uniform(0, _ENROLLMENT_SECONDS)
    skill = _choose_first_skill(rng, skill_count, general, sequencing)
    is_one_shot = _draw_bernoulli(rng, config.one_shot_fraction)
    pace = _draw_normal(rng, config.pace_spread)
    drift = _draw_normal(rng, config.drift_spread)
    positions = np.zeros(skill_count, np.int64)  # the position in each skill's question order
    streak = retries = bundled = q = 0
    for row in range(start, stop):
        out.opens_step[row] = bundled == 0
        was_wrong = row > start and not out.correct[row - 1] and bundled == 0
        retries = retries + 1 if was_wrong and _draw_bernoulli(rng, sequencing.retry) else 0
        if bundled:
            bundled -= 1
            q = q + skill_count if q + skill_count < len(questions.difficulty) else q % skill_count
        elif not retries:
            if rng.random() < sequencing.switch or 0 < sequencing.streak <= streak:
                is_next = _draw_bernoulli(rng, sequencing.next_skill)
                skill = (skill + 1) % skill_count if is_next else int(rng.integers(0, skill_count))
                streak = 0
            if rng.random() < sequencing.pause:
                gap_seconds = rng.exponential(sequencing.mean_pause)
                gained *= np.exp(-gap_seconds / config.forgetting_time)
                drift = _advance_drift(rng, drift, config.drift_spread, _PAUSE_PERSISTENCE)
                drift -= config.absence_loss * np.log1p(gap_seconds / _ABSENCE_SECONDS)
                now += gap_seconds
            if row > start and _draw_bernoulli(rng, sequencing.review):
                q = out.question[rng.integers(start, row)]
            else:
                level = ability[skill] + gained[skill]
                q = _choose_question(
                    rng, skill, level, positions, start, questions, sequencing, memory
                )
            bundled = questions.template[q] % sequencing.bundle
        main, other = q % skill_count, questions.second_skill[q]
        level = (ability[main] + gained[main] + ability[other] + gained[other]) / 2
        if main % TOPIC_SIZE:
            shortfall = level - ability[main - 1] - gained[main - 1]
            level -= config.prerequisite_weight * max(shortfall, 0)
        drift = _advance_drift(rng, drift, config.drift_spread, config.drift_persistence)
        bonus = _compute_question_bonus(rng, q, row, start, now, questions, config, memory)
        level += drift + bonus
        retry_gain = sequencing.retry_gain * retries**0.5
        logit = questions.slope[q] * (level - questions.difficulty[q]) + retry_gain
        guess = questions.guess[q]
        is_correct = rng.random() < guess + (1 - guess - config.slip) / (1 + np.exp(-logit))
        time_noise = rng.normal(0, _LOG_SECONDS_SPREAD)
        log_seconds = _LOG_SECONDS - config.log_time_slope * logit + time_noise
        out.question[row] = q
        out.correct[row] = is_correct
        out.logit[row] = logit
        out.timestamp[row] = np.floor(now)
        out.response_time[row] = np.round(np.exp(log_seconds + pace), 1)
        now += out.response_time[row] + _SECONDS_BETWEEN
        streak = streak + 1 if is_correct else 0
        memory.strength[q] += 1.0 if is_correct else _ERROR_RECALL_FACTOR
        rate = learning_rate if is_correct else error_learning_rate
        if is_one_shot:
            rate = 1.0 if _draw_bernoulli(rng, rate) else 0.0
        _apply_learning(gained, main, other, rate, config)
    return ability + gained


@register_jitable
def _choose_first_skill(
    rng: np.random.Generator, skill_count: int, general: float, sequencing: SequencingConfig
) -> int:
    if _draw_bernoulli(rng, sequencing.same_start):
        return 0
    if _draw_bernoulli(rng, sequencing.placement):
        return min(int(skill_count / (1 + np.exp(-2 * general - rng.normal()))), skill_count - 1)
    return int(rng.integers(0, skill_count))


@register_jitable
def _choose_question(
    rng: np.random.Generator,
    skill: int,
    level: float,
    positions: np.ndarray,
    start: int,
    questions: QuestionParameters,
    sequencing: SequencingConfig,
    memory: _Memory,
) -> int:
    """Return the next question of `skill` for a student with the ability `level`."""
    candidate_count = len(range(skill, len(questions.difficulty), questions.skill_count))
    if _draw_bernoulli(rng, sequencing.next_question):
        positions[skill] += 1
        return int(skill + questions.skill_count * ((positions[skill] - 1) % candidate_count))
    best, min_gap = 0, np.inf
    for _ in range(sequencing.candidate_count):
        for _ in range(_MAX_REDRAWS):
            q = skill + questions.skill_count * int(rng.integers(0, candidate_count))
            if memory.question_row[q] < start or not _draw_bernoulli(rng, sequencing.avoid_repeat):
                break
        gap = abs(level - questions.difficulty[q] - _TARGET_LOGIT)
        if gap < min_gap:
            best, min_gap = q, gap
    return best


@register_jitable
def _compute_question_bonus(
    rng: np.random.Generator,
    q: int,
    row: int,
    start: int,
    now: float,
    questions: QuestionParameters,
    config: StudentConfig,
    memory: _Memory,
) -> float:
    """Return the student's extra ability on question `q` and its template; record the visit."""
    template = questions.template[q]
    if memory.template_row[template] < start:
        memory.template_ability[template] = _draw_normal(rng, config.template_spread)
    if memory.question_row[q] < start:
        memory.question_ability[q] = _draw_normal(rng, config.question_spread)
        memory.strength[q] = 0
        memory.first_time[q] = memory.last_time[q] = now
    decay = (row - memory.question_row[q]) ** -config.recall_decay
    spacing = memory.last_time[q] - memory.first_time[q]
    time_scale = config.recall_time + config.spacing_gain * spacing
    decay *= (1 + (now - memory.last_time[q]) / time_scale) ** -_RECALL_TIME_DECAY
    memory.last_time[q] = now
    recall = config.recall * np.log2(1 + memory.strength[q]) * decay
    memory.question_row[q] = memory.template_row[template] = row
    return float(memory.template_ability[template] + memory.question_ability[q] + recall)


@register_jitable
def _apply_learning(
    gained: np.ndarray, main: int, other: int, rate: float, config: StudentConfig
) -> None:
    topic = main - main % TOPIC_SIZE
    for related in range(topic, min(topic + TOPIC_SIZE, len(gained))):
        fraction = 1.0 if related in (main, other) else config.transfer
        gained[related] += fraction * rate * (config.max_gain - gained[related])


@register_jitable
def _advance_drift(
    rng: np.random.Generator, drift: float, spread: float, persistence: float
) -> float:
    """Return the next value of the AR(1) process `drift`."""
    return float(persistence * drift + _draw_normal(rng, spread * np.sqrt(1 - persistence**2)))


@register_jitable
def _draw_bernoulli(rng: np.random.Generator, probability: float) -> bool:
    return probability > 0 and rng.random() < probability


@register_jitable
def _draw_normal(rng: np.random.Generator, spread: float) -> float:
    return rng.normal(0, spread) if spread else 0.0
