"""Simulation of a flash-card deck that students review over months, as a scheduler directs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from graphkt.data import Catalog, Ids, Labels
from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.log import Log
from graphkt.solvers import recall
from graphkt.solvers.recall import DIFFICULTY, LAST_TIME, LOG_STABILITY, RecallParameters
from graphkt.utils import ragged
from graphkt.utils.jit import compiled

# The interval is multiplied at each success; follows an estimate of the stability; or is random.
MULTIPLYING, ADAPTIVE, RANDOM = SCHEDULERS = range(3)
_START = 20_000.0 * SECONDS_PER_DAY
_COLUMNS = ("question", "correct", "timestamp", "response_time", "score")
_LOG_SECONDS, _LOG_SECONDS_IF_WRONG = 1.7, 0.6
_STEP_SECONDS = 60.0, 600.0  # before a card is shown again: after a wrong, and a correct answer
_MEAN_BREAK_SECONDS = 4000.0
_MAX_DAILY_REPEATS = 8  # on average for each card
_DEFAULT_FACTOR = 2.5
_INTERVAL_FUZZ = 0.15
_EASE_PENALTY, _MIN_EASE = 0.2, 1.3
_GRADE_THRESHOLD = 1.2


class DeckConfig(NamedTuple):
    """Effects on a logit or on a log stability have a spread, their standard deviation."""

    day_count: int = 120
    new_per_day: int = 10
    attendance: float = 0.9  # the probability of studying on a day
    scheduler: int = MULTIPLYING
    interval_factor: float = _DEFAULT_FACTOR  # the intervals are proportional to it
    max_errors: int = 12  # a card with more wrong answers is suspended
    learning_steps: int = 2  # consecutive correct answers that a new card needs on its first day
    first_logit: float = 0.0  # of the first answer to a card
    retry_logit: float = 2.5  # of the answer soon after a wrong one
    slip: float = 0.0
    ability_spread: float = 0.3
    card_spread: float = 0.3  # of the hardness that all students share
    neighbor_spread: float = 0.3  # of the part of it that cards with nearby ids share
    neighbor_persistence: float = 0.98
    hardness_trend: float = 0.0  # how much harder the last card is than the first
    personal_spread: float = 0.4  # of a card's hardness for one student
    encoding_spread: float = 0.5  # of what one answer adds
    mood_spread: float = 0.2
    mood_persistence: float = 0.8  # between days
    break_probability: float = 0.01  # after each answer
    time_slope: float = 0.5  # how much a log response time shows of what the answer adds
    time_noise: float = 0.4
    grade_fraction: float = 0.5  # of correct answers for which Hard and Easy are considered


@dataclass(frozen=True)
class SimulatedDeck:
    config: DeckConfig
    parameters: RecallParameters  # of the students' true memory
    columns: tuple[str, ...] = ("timestamp", "response_time", "score")
    skill_count: int = 0  # of consecutive cards each
    is_in_order: bool = True  # whether new cards come in the order of their ids

    def run(self, student_count: int, seed: int, max_answers: int) -> Log:
        """Return the reviews of `student_count` students, at most `max_answers` each."""
        rng, config = np.random.default_rng(seed), self.config
        count, persistence = config.day_count * config.new_per_day, config.neighbor_persistence
        innovations = rng.normal(0, config.neighbor_spread * (1 - persistence**2) ** 0.5, count)
        hardness = lfilter([1], [1, -persistence], innovations)
        hardness += rng.normal(0, config.card_spread, count)
        hardness += config.hardness_trend * np.linspace(-0.5, 0.5, count)
        order = np.arange(count) if self.is_in_order else rng.permutation(count)
        students = [
            _simulate_student(rng, config, self.parameters, hardness[order], max_answers)
            for _ in range(student_count)
        ]
        columns = dict(zip(_COLUMNS, np.concatenate(students).T.copy(), strict=True))
        tagged = np.arange(count if self.skill_count else 0)
        skill_ids = Ids(f"deck{index}" for index in range(self.skill_count))
        skills = Labels(tagged * self.skill_count // count, skill_ids)
        return Log(
            students=Ids(f"s{index}" for index in range(student_count)),
            catalog=Catalog.from_tags(Ids(f"q{index}" for index in range(count)), tagged, skills),
            offsets=ragged.compute_offsets(np.array([*map(len, students)])),
            question=order[columns["question"].astype(int)].astype(np.int32),
            correct=columns["correct"].astype(np.int8),
            history=np.zeros(student_count, np.int64),
            columns={name: columns[name] for name in self.columns},
            name="simulated flash cards",
        )


@compiled()
def _simulate_student(
    rng: np.random.Generator,
    config: DeckConfig,
    parameters: RecallParameters,
    shared_hardness: np.ndarray,
    max_answers: int,
) -> np.ndarray:
    """Return `[answers, _COLUMNS]`. The cards are introduced in the order of their indices."""
    card_count, ability = len(shared_hardness), rng.normal(0, config.ability_spread)
    hardness, due_day = np.empty(card_count), np.zeros(card_count)
    intervals, steps_left = np.zeros(card_count), np.zeros(card_count)
    was_wrong, error_counts = np.zeros(card_count, np.bool_), np.zeros(card_count)
    # The true memory, and the scheduler's estimate, which knows only the labels.
    traces, estimates = np.zeros((card_count, 3)), np.zeros((card_count, 3))
    for card in range(card_count):
        hardness[card] = shared_hardness[card] + rng.normal(0, config.personal_spread) - ability
        traces[card, LAST_TIME] = estimates[card, LAST_TIME] = np.nan
        steps_left[card] = config.learning_steps
    out = np.empty((max_answers, len(_COLUMNS)))
    queue = np.empty(card_count, np.int64)
    repeats = np.empty(_MAX_DAILY_REPEATS * card_count, np.int64)
    repeat_times = np.empty(len(repeats))
    row = introduced_count = 0
    mood = now = 0.0
    for day in range(config.day_count):
        persistence = config.mood_persistence
        mood = persistence * mood + rng.normal(0, config.mood_spread * (1 - persistence**2) ** 0.5)
        if day and rng.random() > config.attendance:
            continue
        now = max(now, _START + (day + rng.uniform(0.35, 0.8)) * SECONDS_PER_DAY)
        introduced_count += config.new_per_day
        queued_count = next_repeat = repeat_count = 0
        for card in range(introduced_count):
            if due_day[card] <= day and error_counts[card] <= config.max_errors:
                index = int(rng.random() * (queued_count + 1))  # shuffles the queue
                queue[queued_count], queue[index] = queue[index], card
                queued_count += 1
        while queued_count or next_repeat < repeat_count:
            has_repeat = next_repeat < repeat_count
            if has_repeat and (repeat_times[next_repeat] <= now or not queued_count):
                card = repeats[next_repeat]
                next_repeat += 1
            else:
                queued_count -= 1
                card = queue[queued_count]
            trace = traces[card]
            logit = config.first_logit - hardness[card]
            if not math.isnan(trace[LAST_TIME]):
                loss = recall.compute_logit_loss(recall.compute_recall(parameters, trace, now))
                logit = recall.MAX_LOGIT - loss
                if now - trace[LAST_TIME] < recall.MIN_REVIEW_SECONDS:
                    logit = min(logit, config.retry_logit + (0.0 if was_wrong[card] else 1.2))
            logit += mood - 0.5 * hardness[card]
            correct = rng.random() < (1 - config.slip) / (1 + math.exp(-logit))
            fluency = rng.normal(0, config.encoding_spread) - hardness[card]
            log_seconds = _LOG_SECONDS + rng.normal(0, config.time_noise) - 0.1 * min(logit, 4.0)
            log_seconds += -config.time_slope * fluency if correct else _LOG_SECONDS_IF_WRONG
            grade = 0.0
            if correct and rng.random() < config.grade_fraction:
                perceived = 1.5 * fluency + rng.normal(0, 0.6)
                grade = 1.0 * (perceived > _GRADE_THRESHOLD) - (perceived < -_GRADE_THRESHOLD)
            out[row, 0], out[row, 1], out[row, 2] = card, correct, now
            out[row, 3], out[row, 4] = math.exp(log_seconds), 3 + grade if correct else 1.0
            row += 1
            if row == max_answers:
                return out
            recall.update_trace(parameters, trace, now, correct, fluency, 0.0)
            recall.update_trace(parameters, estimates[card], now, correct, grade, 0.0)
            was_wrong[card] = not correct
            if not correct:
                intervals[card] = 0
                error_counts[card] += 1
                steps_left[card] = max(steps_left[card], min(config.learning_steps, 1))
            else:
                steps_left[card] -= 1
            if steps_left[card] > 0 and repeat_count < len(repeats):
                repeats[repeat_count] = card
                repeat_times[repeat_count] = now + _STEP_SECONDS[int(correct)]
                repeat_count += 1
            else:
                intervals[card] = _choose_interval(rng, config, intervals[card], estimates[card])
                due_day[card] = day + round(intervals[card])
            now += math.exp(log_seconds) + 1
            if rng.random() < config.break_probability:
                now += rng.exponential(_MEAN_BREAK_SECONDS)
    return out[:row]


@compiled()
def _choose_interval(
    rng: np.random.Generator, config: DeckConfig, last_interval: float, estimate: np.ndarray
) -> float:
    """Return the days until a card's next review. `last_interval` is 0 after a wrong answer."""
    if config.scheduler == RANDOM:
        return math.exp(rng.uniform(0, math.log(config.day_count)))
    if config.scheduler == ADAPTIVE:
        days = math.exp(estimate[LOG_STABILITY]) * config.interval_factor / _DEFAULT_FACTOR
    else:
        ease = config.interval_factor * math.exp(-_EASE_PENALTY * estimate[DIFFICULTY])
        days = last_interval * max(ease, _MIN_EASE)
    return max(days * math.exp(rng.normal(0, _INTERVAL_FUZZ)), 1.0)
