"""Simulation of a course from its configuration, as a log with ground truth."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from graphkt.data import Catalog, Ids, Labels
from graphkt.data.answers import reindex_steps
from graphkt.data.ids import Column
from graphkt.log import Log
from graphkt.simulation.config import (
    TOPIC_SIZE,
    LogConfig,
    QuestionConfig,
    SequencingConfig,
    StudentConfig,
)
from graphkt.simulation.students import QuestionParameters, SimulatedAnswers, get_simulator
from graphkt.utils import ragged

_CHOICE_EASINESS = 0.4
_OPTIONS = Ids("abcd")  # the correct option, then increasingly poor ones
_OPTION_BOUNDS = (0.5, -1.0)  # of the logit, between the wrong ones
_OUTCOME_NOISE = 1.2
_LOG_HELP_SLOPE = 0.4  # the increase in log hints or extra attempts per logit less
_MAX_HELP_RATE = 5
_MIN_CREDIT = 0.5


class SimulationResult(NamedTuple):
    log: Log
    difficulty: np.ndarray
    knowledge: np.ndarray  # [students, skills] after the last answers, if `keep_knowledge`


@dataclass(frozen=True)
class SimulatedCourse:
    question_config: QuestionConfig
    answers: int  # per student, on average
    length_spread: float = 0.6  # of the logarithms of the answer counts
    student_config: StudentConfig = field(default_factory=StudentConfig)
    sequencing_config: SequencingConfig = field(default_factory=SequencingConfig)
    log_config: LogConfig = field(default_factory=LogConfig)

    def run(self, student_count: int, seed: int, keep_knowledge: bool = False) -> SimulationResult:
        rng = np.random.default_rng(seed)
        questions, has_options = _draw_questions(rng, self.question_config)
        weights = rng.lognormal(0, self.length_spread, student_count)
        lengths = 1 + rng.multinomial(student_count * (self.answers - 1), weights / weights.sum())
        offsets = ragged.compute_offsets(lengths)
        retained_count = student_count if keep_knowledge else 0
        knowledge = np.zeros((retained_count, questions.skill_count), np.float32)
        answers = SimulatedAnswers.allocate(offsets[-1])
        simulate = get_simulator(offsets[-1])
        simulate(
            rng, offsets, questions, self.student_config, self.sequencing_config, answers, knowledge
        )
        catalog = _build_catalog(rng, questions, has_options, self.log_config)
        columns = {name: _build_column(rng, name, answers) for name in self.log_config.columns}
        if self.sequencing_config.bundle > 1:
            student = ragged.compute_list_indices(offsets)
            columns["step"] = reindex_steps(student, np.cumsum(answers.opens_step))
        log = Log(
            students=Ids(f"s{s}" for s in range(student_count)),
            catalog=catalog,
            offsets=offsets,
            question=answers.question % len(catalog.questions),
            correct=answers.correct,
            history=np.zeros(student_count, np.int64),
            columns=columns,
            name="simulated students",
            notes=(f"simulated with seed {seed}: these are not real students",),
        )
        return SimulationResult(log, questions.difficulty, knowledge)

    def list_prerequisites(self) -> pd.DataFrame:
        """Return the edges on which `prerequisite_weight` acts: a chain through each topic."""
        weight = float(self.student_config.prerequisite_weight)
        skill_count = self.question_config.skill_count
        ids = pd.Series(list(_create_skill_ids(skill_count)), dtype=str)
        table = pd.DataFrame({"prerequisite": ids.shift(), "skill": ids, "score": weight})
        has_prerequisite = (np.arange(skill_count) % TOPIC_SIZE > 0) & (weight > 0)
        return table[has_prerequisite].assign(stability=1.0).reset_index(drop=True)


def _create_skill_ids(skill_count: int) -> Ids:
    return Ids(f"skill{s}" for s in range(skill_count))


def _draw_questions(
    rng: np.random.Generator, config: QuestionConfig
) -> tuple[QuestionParameters, np.ndarray]:
    """Return the questions' parameters, and the mask of the questions with options."""
    question_count, skill_count = config.question_count, config.skill_count

    def draw_normal(spread: float) -> np.ndarray:
        return rng.normal(0, spread, question_count) if spread else np.zeros(question_count)

    index_in_skill, main = np.divmod(np.arange(question_count), skill_count)
    same_topic_skill = main - main % TOPIC_SIZE + rng.integers(0, TOPIC_SIZE, question_count)
    has_second = rng.random(question_count) < config.second_skill_fraction
    second = np.where(has_second, np.minimum(same_topic_skill, skill_count - 1), main)
    has_options = rng.random(question_count) < config.choice_fraction
    template = main + skill_count * (index_in_skill // config.template_size)
    by_skill = rng.normal(0, config.skill_spread, skill_count)
    difficulty = by_skill[main] + draw_normal(config.question_spread)
    difficulty -= _CHOICE_EASINESS * has_options
    difficulty += draw_normal(config.template_spread)[template]
    difficulty += config.difficulty_trend * (main / skill_count - 0.5) - config.easiness
    slope = np.exp(draw_normal(config.slope_spread))
    guess = config.guess * has_options[template]
    second = second[template]
    return QuestionParameters(skill_count, second, template, difficulty, slope, guess), has_options


def _build_catalog(
    rng: np.random.Generator,
    questions: QuestionParameters,
    has_options: np.ndarray,
    config: LogConfig,
) -> Catalog:
    """Build the catalog. With "skills only" ids, each skill's first question represents it."""
    is_by_skill = config.id_scheme == "skills only"
    indices = np.arange(questions.skill_count if is_by_skill else len(has_options))
    main = indices % questions.skill_count
    ranks = indices
    if config.id_scheme == "by skill":
        ranks = np.argsort(np.argsort(main, kind="stable"))
    elif config.id_scheme == "random":
        ranks = rng.permutation(indices)
    ids = Ids(f"q{rank}" for rank in ranks)
    attributes: dict[str, Column] = {}
    if config.has_types and not is_by_skill:
        attributes["question_type"] = Labels(has_options.astype(np.int32), Ids(["open", "choice"]))
    if config.teacher_error is not None and not is_by_skill:
        error = rng.normal(0, config.teacher_error, len(indices))
        attributes["teacher_difficulty"] = np.round(questions.difficulty + error)
    if not config.has_skills:
        return Catalog.from_tags(ids, indices[:0], Labels.create_missing(0), attributes=attributes)
    tags = np.concatenate([main, main if is_by_skill else questions.second_skill])
    skills = Labels(tags, _create_skill_ids(questions.skill_count))
    return Catalog.from_tags(ids, np.tile(indices, 2), skills, attributes=attributes)


def _build_column(rng: np.random.Generator, name: str, answers: SimulatedAnswers) -> Column:
    """Return the column `name`. A wrong answer's other outcomes depend on its noisy logit."""
    if name in answers._fields:
        return np.asarray(getattr(answers, name))
    is_wrong = answers.correct == 0
    noisy_logit = answers.logit + rng.normal(0, _OUTCOME_NOISE, len(is_wrong))
    if name == "option":
        wrong_option = 1 + np.digitize(noisy_logit, _OPTION_BOUNDS).astype(np.int32)
        return Labels(is_wrong * wrong_option, _OPTIONS)
    if name == "score":
        credit = expit(noisy_logit)
        return np.where(is_wrong, credit * (credit > _MIN_CREDIT), 1.0)
    help_rate = np.exp(-_LOG_HELP_SLOPE * noisy_logit).clip(max=_MAX_HELP_RATE)
    return is_wrong * rng.poisson(help_rate) + {"hint_count": 0.0, "attempt_count": 1.0}[name]
