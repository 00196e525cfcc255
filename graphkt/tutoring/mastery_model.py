"""The model of students' abilities behind mastery. Only its fading depends on the predictor."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from graphkt.data import Catalog, IndexedQuestions
from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.features.difficulty import Difficulty, fit_difficulty
from graphkt.log import Log
from graphkt.solvers import laplace
from graphkt.solvers.calibration import Calibration
from graphkt.solvers.irt import skill_filter
from graphkt.solvers.irt.skill_filter import Abilities, Dynamics, Histories, TaggedQuestions
from graphkt.storage import storable
from graphkt.utils import ragged

_DEFAULT_DYNAMICS = Dynamics(
    start=0.0,
    after_wrong=0.0,
    after_right=0.5,
    difficulty_scale=1.0,
    general_variance=0.6,
    skill_variance=0.5,
    general_drift=0.002,
    skill_drift=0.02,
    absence_drift=0.2,
    most_gain=1.0,
    learning_from_right=0.1,
    learning_from_wrong=0.1,
    learning_from_repeats=0.7,
    repeat_evidence=0.7,
    gain_on_repeats=1.0,
    fading_time=SECONDS_PER_DAY,
    fading_power=0.2,
    lasting_loss=0.2,
)
_SIGNED = ("start", "after_wrong", "after_right")  # the others are fitted as logarithms
_PRIOR_STD = dict.fromkeys(Dynamics._fields, 1.0) | {
    "start": 0.25,  # the difficulties hold the course's level already
    "difficulty_scale": 0.2,
    "general_variance": 0.5,
    "skill_variance": 0.5,
    "repeat_evidence": 0.5,
    "fading_time": 3.0,
}
_FADING_FIELDS = ("fading_time", "fading_power", "lasting_loss")
_DYNAMICS_ROWS = 40_000  # enough for so few parameters
# A gain that decays within minutes is not mastery, and would inflate an estimate that is read right
# after an answer. So decay takes at least this long, and its power stays below 1.
_MIN_DECAY_TIME = SECONDS_PER_DAY / 8


@storable(
    "AbilityModel",
    1,
    "difficulty values precision by_skill questions calibration",
    questions="question_counts",
)
@dataclass(frozen=True, eq=False)
class MasteryModel:
    difficulty: Difficulty
    values: dict[str, float]  # the fields of `dynamics`
    precision: np.ndarray  # of their posterior, on the scale of `_to_unconstrained`
    by_skill: dict[str, np.ndarray]  # the fields of `typical`; skills are indexed from 1
    question_counts: np.ndarray  # by skill
    calibration: Calibration

    @cached_property
    def dynamics(self) -> Dynamics:
        return Dynamics(**{name: float(value) for name, value in self.values.items()})

    @cached_property
    def typical(self) -> skill_filter.SkillDifficulty:
        arrays = {name: np.array(values) for name, values in self.by_skill.items()}
        return skill_filter.SkillDifficulty(**arrays)

    @classmethod
    def from_difficulty(cls, difficulty: Difficulty, catalog: Catalog, counts: np.ndarray) -> Self:
        """Create one with the default dynamics. `counts`, each question's number of answers, weight
        each skill's mean and variance of `difficulty`."""
        precision = np.diag([_PRIOR_STD[name] ** -2 for name in Dynamics._fields])
        by_question, _, std = np.array(difficulty.lookup_difficulty(catalog.items), np.float64)
        mean = catalog.average_by_skill(by_question, counts + 1)
        squares = catalog.average_by_skill(by_question**2 + std**2, counts + 1)
        by_skill = skill_filter.SkillDifficulty(mean, np.maximum(squares - mean**2, 0))._asdict()
        question_counts = np.bincount(catalog.items.skills, minlength=len(catalog.skills) + 1)
        values = _DEFAULT_DYNAMICS._asdict()
        return cls(difficulty, values, precision, by_skill, question_counts, Calibration())

    @classmethod
    def fit(cls, log: Log, counts: np.ndarray, seed: int, previous: Self | None = None) -> Self:
        """Fit on the target rows of `log`. The posterior of `previous` is the prior."""
        folds = fit_difficulty(log, seed, previous_fit=previous.difficulty if previous else None)
        model = cls.from_difficulty(folds.full, log.catalog, counts)
        if previous is not None:
            model = replace(model, values=previous.values, precision=previous.precision)

        def build_inputs(subset: Log) -> tuple[TaggedQuestions, Histories]:
            """Treat each row as a separate question, with its out-of-fold difficulty."""
            difficulty, _, std = folds.lookup_rows(subset).astype(np.float64, order="C")
            offsets, skills = log.catalog.items.gather_skills(subset.question)
            table = TaggedQuestions(offsets, skills.astype(np.int64), difficulty, std**2)
            return table, build_histories(subset)._replace(question=np.arange(len(difficulty)))

        sample = log.sample(_DYNAMICS_ROWS, seed).head(_DYNAMICS_ROWS)
        model = model._fit_dynamics(*build_inputs(sample), sample.is_target)
        table, histories = build_inputs(log)
        _, labels, logits = model._find_first_attempts(table, histories, log.is_target)
        prior = (previous or model).calibration
        return replace(model, calibration=prior.update_posterior(logits, labels))

    def _fit_dynamics(
        self, table: TaggedQuestions, histories: Histories, is_target: np.ndarray
    ) -> Self:
        """Fit `values` to predict every answer, and through mastery also the first attempts."""
        tags, first_labels, _ = self._find_first_attempts(table, histories, is_target)

        def compute_logits(values: np.ndarray) -> np.ndarray:
            result = self._run_filter(_from_unconstrained(values), table, histories)
            return np.concatenate([result.logits[is_target], result.skill_logits[tags]])

        labels = np.concatenate([histories.correct[is_target], first_labels])
        prior = laplace.Gaussian(_to_unconstrained(self.dynamics), self.precision)
        values, precision = laplace.fit_posterior(compute_logits, labels, prior)
        return replace(self, values=_from_unconstrained(values)._asdict(), precision=precision)

    def update_fading(
        self, compute_logits: Callable[["MasteryModel"], np.ndarray], probabilities: np.ndarray
    ) -> "MasteryModel":
        """Fit `_FADING_FIELDS` so that `compute_logits` predicts `probabilities`, each of which
        counts as one answer. The prior is the posterior of the real answers, and keeps its
        `precision`, so that a later fit does not count `probabilities` again."""
        indices = [Dynamics._fields.index(name) for name in _FADING_FIELDS]
        initial = _to_unconstrained(self.dynamics)

        def build_model(fading: np.ndarray) -> "MasteryModel":
            values = initial.copy()
            values[indices] = fading
            return replace(self, values=_from_unconstrained(values)._asdict())

        prior = laplace.Gaussian(initial[indices], self.precision[np.ix_(indices, indices)])
        fitted = laplace.fit_posterior(
            lambda x: compute_logits(build_model(x)), probabilities, prior
        )
        return build_model(fitted.mean)

    def _find_first_attempts(
        self, table: TaggedQuestions, histories: Histories, is_target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the tags of first attempts whose skill was already practised, their labels, and
        the logits of that skill."""
        row = ragged.compute_list_indices(table.offsets)
        is_first = is_target & (histories.last_outcome == skill_filter.NEVER)
        logits = self._run_filter(self.dynamics, table, histories).skill_logits
        tags = np.flatnonzero(is_first[row] & ~np.isnan(logits))
        return tags, histories.correct[row[tags]], logits[tags]

    def _run_filter(
        self,
        dynamics: Dynamics,
        table: TaggedQuestions,
        histories: Histories,
        start: Abilities | None = None,
    ) -> skill_filter.FilterResult:
        start = start or skill_filter.init_abilities(dynamics, len(histories.offsets) - 1)
        return skill_filter.filter_abilities(dynamics, self.typical, table, histories, start)  # type: ignore[no-any-return]

    def build_question_table(self, items: IndexedQuestions) -> TaggedQuestions:
        difficulty, std = np.array(self.difficulty.lookup_posterior(items), np.float64, order="C")
        offsets, skills = items.offsets.astype(np.int64), items.skills.astype(np.int64)
        return TaggedQuestions(offsets, skills, difficulty, std**2)

    def filter_abilities(
        self, items: IndexedQuestions, histories: Histories, start: Abilities | None = None
    ) -> Abilities:
        """Return the students' abilities after `histories`, from `start` or from the prior."""
        table = self.build_question_table(items)
        return self._run_filter(self.dynamics, table, histories, start).abilities


def build_histories(log: Log) -> Histories:
    """Return the filter's input for all rows of `log`, including its history."""
    order = np.lexsort((log.question, log.student))
    is_repeat = ~ragged.mark_run_starts(log.student[order], log.question[order])
    previous_labels = np.roll(log.correct[order], 1)
    outcomes = np.empty(len(order), np.int8)
    outcomes[order] = np.where(is_repeat, encode_outcomes(previous_labels), skill_filter.NEVER)
    times = np.full(len(order), np.nan) if log.times is None else log.times.astype(np.float64)
    offsets, question = log.offsets.astype(np.int64), log.question.astype(np.int64)
    return Histories(offsets, question, log.correct.astype(np.int8), outcomes, times)


def encode_outcomes(correct: np.ndarray) -> np.ndarray:
    """Return the filter's code for each label in `correct`, as a question's previous outcome."""
    return np.where(correct == 1, skill_filter.AFTER_CORRECT, skill_filter.AFTER_WRONG)


def _to_unconstrained(dynamics: Dynamics) -> np.ndarray:
    values = dynamics._asdict()
    values["fading_time"] -= _MIN_DECAY_TIME
    values["fading_power"] /= 1 - values["fading_power"]
    return np.array([value if name in _SIGNED else np.log(value) for name, value in values.items()])


def _from_unconstrained(unconstrained: np.ndarray) -> Dynamics:
    pairs = zip(Dynamics._fields, unconstrained.tolist(), strict=True)
    values = {name: value if name in _SIGNED else math.exp(value) for name, value in pairs}
    values["fading_time"] += _MIN_DECAY_TIME
    values["fading_power"] /= 1 + values["fading_power"]
    return Dynamics(**values)
