"""Baseline predictors. Like the model, they read only the student's previous steps."""

import numpy as np
from scipy.special import expit, logit

from graphkt.features.student_sums import Keys, running_sums
from graphkt.log import Log
from graphkt.model import Model
from graphkt.utils import ragged

_PRIOR_ANSWERS = 2
_PRIOR_MEAN = 0.65
_ABILITY_PRIOR_PRECISION = 1.0
_MIN_PROBABILITY = 0.01  # a question's probability is clipped this far from 0 and 1


def predict_running_mean(log: Log) -> np.ndarray:
    """Return, for each row, the smoothed mean of the student's previous labels."""
    correct_counts, answer_counts = _sum_previous(log, log.correct, np.ones(len(log.correct))).T
    return smooth_mean(correct_counts, answer_counts, _PRIOR_MEAN, _PRIOR_ANSWERS)


def predict_running_skill_mean(log: Log) -> np.ndarray:
    """Return the running mean on each row's skills, shrunk towards the student's running mean."""
    items = log.catalog.items
    skills = Keys(log.question, items.offsets, items.skills)
    by_tag = _sum_previous(log, log.correct, np.ones(len(log.correct)), keys=skills)
    offsets, _ = items.gather_skills(log.question)
    correct_counts, answer_counts = ragged.average_lists(offsets, by_tag).T
    return smooth_mean(correct_counts, answer_counts, predict_running_mean(log), _PRIOR_ANSWERS)


def predict_difficulty_and_residual(model: Model, log: Log) -> np.ndarray:
    """Predict from the question's difficulty, adjusted by the student's previous residuals.

    The adjustment is one Newton step for an ability, in logits. The difficulties are `model`'s,
    and so come from its training answers; a question that it lacks gets their mean.
    """
    difficulties = model.difficulties()["difficulty"]
    mean_difficulty = difficulties.mean() if len(difficulties) else 1 - _PRIOR_MEAN
    difficulty = difficulties.reindex(log.catalog.questions.names, fill_value=mean_difficulty)
    easiness = np.clip(1 - difficulty.to_numpy(), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    expected = easiness[log.question]
    gradient, information = _sum_previous(log, log.correct - expected, expected * (1 - expected)).T
    ability = gradient / (information + _ABILITY_PRIOR_PRECISION)
    return expit(logit(expected) + ability)


def smooth_mean(
    correct: np.ndarray, total: np.ndarray, prior: float | np.ndarray, prior_answers: int
) -> np.ndarray:
    """Return `correct / total`, shrunk towards `prior` by `prior_answers` pseudo-answers."""
    return (correct + prior_answers * prior) / (total + prior_answers)


def _sum_previous(log: Log, *columns: np.ndarray, keys: Keys | None = None) -> np.ndarray:
    """Sum `columns` over each student's previous steps, separately for each of any `keys`."""
    if keys is None:
        keys = Keys.from_single_key(np.zeros(1), np.zeros(len(log.question), np.int64))
    no_decay = np.ones(len(columns))
    return running_sums(log, keys, np.column_stack(columns), no_decay)[0]
