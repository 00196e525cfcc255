"""Random course configurations, on which GraphKT and LogisticKT are pre-trained."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.simulation import deck
from graphkt.simulation.config import LogConfig, QuestionConfig, SequencingConfig, StudentConfig
from graphkt.simulation.course import SimulatedCourse
from graphkt.solvers import recall

_Value = TypeVar("_Value")
# The probability of each course type. The parameters that a type does not set vary freely.
_COURSE_TYPES = {
    "free practice": 0.26,
    "mastery": 0.24,
    "fixed order": 0.22,
    "cards": 0.16,
    "retries": 0.12,
}
_COLUMNS = {  # with the fraction of logs that have each
    "timestamp": 0.5,
    "response_time": 0.3,
    "score": 0.15,
    "hint_count": 0.15,
    "attempt_count": 0.15,
    "option": 0.15,
}
_DECK_SHIFTS = {
    "first_correct_stability": 0.5,
    "first_wrong_stability": 1.2,
    "lapse_stability": 0.8,
    "wrong_retry_stability": 0.4,
    "correct_retry_stability": 0.15,
    "log_growth": 0.3,
    "log_spacing": -0.2,
    "log_max_difficulty": -0.4,
}
_MAX_LOG_DECAY = -1.0
_DECK_PARAMETER_SPREAD = 0.6  # as a fraction of the prior's, which is wide so that a fit can move


@dataclass(frozen=True)
class _RandomSource:
    rng: np.random.Generator

    def draw_uniform(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def draw_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.draw_uniform(np.log(low), np.log(high))))

    def draw_count(self, low: int, high: int) -> int:
        return int(self.draw_log_uniform(low, high + 1))

    def draw_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def draw_uniform_or_zero(self, probability: float, low: float, high: float) -> float:
        """Return a uniform draw from `low` to `high` with `probability`, and otherwise 0."""
        return self.draw_uniform(low, high) if self.draw_bernoulli(probability) else 0.0

    def choose(self, probabilities: dict[_Value, float]) -> _Value:
        index = self.rng.choice(len(probabilities), p=list(probabilities.values()))
        return list(probabilities)[index]


def draw_course(rng: np.random.Generator) -> SimulatedCourse:
    source = _RandomSource(rng)
    course_type = source.choose(_COURSE_TYPES)
    has_few_questions = course_type in ("fixed order", "cards")
    question_config = _draw_question_config(source, has_few_questions)
    answer_count = source.draw_count(15, 200)
    length_spread = source.draw_uniform(0.3, 1.3)
    if has_few_questions:
        is_fixed = course_type == "fixed order"
        rounds = source.draw_uniform(0.5, 1.2) if is_fixed else source.draw_log_uniform(0.7, 5)
        answer_count = int(np.clip(rounds * question_config.question_count, 10, 250))
        length_spread = source.draw_uniform(0.0, 0.6)
    sequencing_config = _draw_sequencing_config(source, course_type, question_config)
    student_config = _draw_student_config(source, course_type)
    log_config = _draw_log_config(source, course_type)
    return SimulatedCourse(
        question_config, answer_count, length_spread, student_config, sequencing_config, log_config
    )


def draw_deck(rng: np.random.Generator) -> deck.SimulatedDeck:
    source = _RandomSource(rng)
    config = deck.DeckConfig(
        day_count=source.draw_count(20, 500),
        new_per_day=source.draw_count(3, 40),
        attendance=source.choose({1.0: 0.3, source.draw_uniform(0.3, 1.0): 0.7}),
        scheduler=source.choose({deck.MULTIPLYING: 0.5, deck.ADAPTIVE: 0.35, deck.RANDOM: 0.15}),
        interval_factor=source.draw_log_uniform(1.3, 3.2),
        max_errors=source.draw_count(8, 100),
        learning_steps=source.choose({0: 0.15, 1: 0.3, 2: 0.45, 3: 0.1}),
        first_logit=source.draw_uniform(-1.5, 2.5),
        retry_logit=source.draw_uniform(1.0, 4.5),
        slip=source.draw_uniform_or_zero(0.7, 0.0, 0.05),
        ability_spread=source.draw_uniform(0.1, 0.5),
        card_spread=source.draw_uniform(0.1, 0.6),
        neighbor_spread=source.draw_uniform_or_zero(0.8, 0.1, 0.5),
        neighbor_persistence=1 - source.draw_log_uniform(0.002, 0.2),
        hardness_trend=source.draw_uniform_or_zero(0.6, -0.5, 1.5),
        personal_spread=source.draw_uniform(0.2, 0.6),
        encoding_spread=source.draw_uniform(0.2, 0.8),
        mood_spread=source.draw_uniform(0.05, 0.4),
        mood_persistence=1 - source.draw_log_uniform(0.01, 0.7),
        break_probability=source.draw_log_uniform(0.001, 0.03),
        time_slope=source.draw_uniform(0.1, 0.7),
        time_noise=source.draw_uniform(0.25, 0.6),
        grade_fraction=source.draw_uniform_or_zero(0.6, 0.1, 1.0),
    )
    std = _DECK_PARAMETER_SPREAD * np.diag(recall.PRIOR.precision) ** -0.5
    parameters = recall.RecallParameters(*rng.normal(recall.PRIOR.mean, std).tolist())
    # The simulator passes the true effect of an answer as its grade. Hidden hardness and slips
    # lower recall, so the memory is raised until the prior is again right on average.
    parameters = parameters._replace(
        grade_growth=1.0,
        grade_difficulty=0.0,
        correct_retry_difficulty=0.0,
        log_decay=min(parameters.log_decay, _MAX_LOG_DECAY),
        **{name: getattr(parameters, name) + shift for name, shift in _DECK_SHIFTS.items()},
    )
    optional_columns = [name for name in ("response_time", "score") if source.draw_bernoulli(0.75)]
    return deck.SimulatedDeck(
        config,
        parameters,
        columns=("timestamp", *optional_columns),
        skill_count=source.choose({0: 0.6, source.draw_count(2, 20): 0.4}),
        is_in_order=source.draw_bernoulli(0.75),
    )


def _draw_question_config(source: _RandomSource, is_small: bool) -> QuestionConfig:
    skill_count = source.draw_count(3, 80 if is_small else 150)
    if is_small:
        question_count = source.draw_count(15, 300)
    else:
        question_count = min(skill_count * source.draw_count(4, 150), 6000)
    has_templates = source.draw_bernoulli(0.3 if is_small else 0.6)
    return QuestionConfig(
        question_count=max(question_count, skill_count),
        skill_count=skill_count,
        second_skill_fraction=source.draw_uniform_or_zero(0.5, 0.1, 1.0),
        choice_fraction=source.choose({0.0: 0.3, 1.0: 0.3, source.draw_uniform(0.1, 0.7): 0.4}),
        guess=source.draw_uniform_or_zero(0.7, 0.1, 0.3),
        easiness=source.draw_uniform(-0.9, 1.3),
        skill_spread=source.draw_uniform(0.15, 0.8),
        question_spread=source.draw_uniform(0.3, 1.3),
        template_size=source.draw_count(2, 30) if has_templates else 1,
        template_spread=source.draw_uniform(0.2, 0.9) if has_templates else 0.0,
        slope_spread=source.draw_uniform(0.0, 0.4),
        difficulty_trend=source.draw_uniform_or_zero(0.4, 0.3, 2.0),
    )


def _draw_student_config(source: _RandomSource, course_type: str) -> StudentConfig:
    has_cards, is_mastery = course_type == "cards", course_type == "mastery"
    rate = source.draw_log_uniform(0.02, 0.35)
    return StudentConfig(
        general_spread=source.draw_uniform(0.4, 1.2),
        topic_spread=source.draw_uniform(0.0, 0.5),
        skill_spread=source.draw_uniform(0.3, 1.5) if is_mastery else source.draw_uniform(0.1, 0.7),
        template_spread=source.draw_uniform_or_zero(0.6, 0.1, 0.8),
        question_spread=source.draw_uniform(*((0.5, 1.6) if has_cards else (0.0, 1.0))),
        min_learning_rate=rate / 2,
        max_learning_rate=rate * 1.5,
        max_gain=source.draw_uniform_or_zero(0.9, 0.1, 0.7)
        * source.draw_uniform(1.0, 4.0 if is_mastery else 3.0),
        one_shot_fraction=source.draw_uniform_or_zero(0.6 if is_mastery else 0.3, 0.3, 1.0),
        error_learning_factor=source.draw_log_uniform(0.3, 2.0),
        transfer=source.draw_uniform(0.0, 0.3),
        prerequisite_weight=source.draw_uniform_or_zero(0.3, 0.1, 0.6),
        forgetting_time=source.draw_log_uniform(2, 200) * SECONDS_PER_DAY,
        recall=source.draw_uniform(1.2, 4.0)
        if has_cards
        else source.draw_uniform_or_zero(0.7, 0.1, 1.2),
        recall_decay=source.draw_uniform(0.05, 0.35),
        recall_time=source.draw_log_uniform(0.01, 5) * SECONDS_PER_DAY,
        spacing_gain=source.draw_log_uniform(0.5, 5),
        absence_loss=source.draw_uniform_or_zero(0.6, 0.03, 0.3),
        drift_spread=source.draw_uniform_or_zero(0.9, 0.15, 1.2 if is_mastery else 0.8),
        drift_persistence=1 - source.draw_log_uniform(0.01, 0.25),
        slip=source.draw_uniform(0.0, 0.08),
        pace_spread=source.draw_uniform(0.1, 0.6),
        log_time_slope=source.draw_uniform(-0.1, 0.3),
    )


def _draw_sequencing_config(
    source: _RandomSource, course_type: str, question_config: QuestionConfig
) -> SequencingConfig:
    base = SequencingConfig(
        switch=source.choose({1.0: 0.35, source.draw_log_uniform(0.05, 0.8): 0.65}),
        next_skill=source.draw_uniform_or_zero(0.6, 0.3, 1.0),
        next_question=source.draw_uniform_or_zero(0.4, 0.3, 1.0),
        same_start=source.draw_uniform_or_zero(0.5, 0.3, 1.0),
        placement=source.draw_uniform_or_zero(0.3, 0.3, 1.0),
        avoid_repeat=source.choose({1.0: 0.8, 0.0: 0.2}),
        candidate_count=source.choose({1: 0.8, source.draw_count(2, 4): 0.2}),
        review=source.draw_uniform_or_zero(0.4, 0.0, 0.15),
        retry=source.draw_uniform_or_zero(0.15, 0.0, 0.5),
        retry_gain=source.draw_uniform(-0.3, 1.5),
        bundle=source.choose({1: 0.85, source.draw_count(2, 5): 0.15}),
        pause=source.draw_log_uniform(0.005, 0.15),
        mean_pause=source.draw_log_uniform(0.2, 20) * SECONDS_PER_DAY,
    )
    if course_type == "mastery":
        streak = 3 if source.draw_bernoulli(0.6) else source.draw_count(2, 8)
        return base._replace(switch=source.draw_log_uniform(0.02, 0.15), streak=streak, bundle=1)
    if course_type == "retries":
        return base._replace(retry=source.draw_uniform(0.6, 1.0), bundle=1)
    if course_type == "cards":
        switch = source.draw_uniform(0.6, 1.0)
        return base._replace(switch=switch, review=source.draw_uniform(0.1, 0.7))
    if course_type == "fixed order":
        skills_per_question = question_config.skill_count / question_config.question_count
        return base._replace(
            switch=source.choose({1.0: 0.6, min(skills_per_question, 0.9): 0.4}),
            next_skill=source.choose({1.0: 0.7, source.draw_uniform(0.6, 1.0): 0.3}),
            next_question=1.0,
            same_start=source.draw_uniform(0.8, 1.0),
        )
    return base


def _draw_log_config(source: _RandomSource, course_type: str) -> LogConfig:
    skills_only_probability = {"mastery": 0.35, "free practice": 0.1}.get(course_type, 0.0)
    quarter_probability = (1 - skills_only_probability) / 4
    return LogConfig(
        columns=tuple(name for name in _COLUMNS if source.draw_bernoulli(_COLUMNS[name])),
        has_skills=source.draw_bernoulli(0.88),
        has_types=source.draw_bernoulli(0.4),
        id_scheme=source.choose(
            {
                "round robin": quarter_probability,
                "by skill": 2 * quarter_probability,
                "random": quarter_probability,
                "skills only": skills_only_probability,
            }
        ),
        teacher_error=source.draw_uniform(0.7, 2.5) if source.draw_bernoulli(0.2) else None,
    )
