"""The upgrade of a format 1 state that needs the model, and so cannot be a storage migration."""

from collections.abc import Iterable

import numpy as np
from scipy.special import logit

from graphkt.data import IndexedQuestions
from graphkt.online.mastery_state import MasteryState
from graphkt.solvers.irt import skill_filter
from graphkt.solvers.irt.skill_filter import Abilities
from graphkt.tutoring.mastery_model import MasteryModel, encode_outcomes
from graphkt.utils import ragged

_MIN_PROBABILITY = 0.01


def estimate_mastery_state(
    model: MasteryModel, questions: Iterable[str], items: IndexedQuestions, predicted: np.ndarray
) -> MasteryState:
    """Estimate abilities, which format 1 lacks, from the `predicted` probabilities of the answered
    `questions`. Each counts as one answer, which is correct with its present probability."""
    table = model.build_question_table(items)
    question = ragged.compute_list_indices(table.offsets)
    skills, inverse = np.unique(table.skills, return_inverse=True)
    ability = logit(predicted.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)) + table.difficulty
    posteriors = np.tile(skill_filter.init_skill_state(model.dynamics), (len(skills), 1))
    counts = np.bincount(inverse, minlength=len(skills))
    posteriors[:, skill_filter.ANSWER_COUNT] = counts
    correct_counts = np.bincount(inverse, predicted[question], len(skills))
    posteriors[:, skill_filter.CORRECT_COUNT] = correct_counts
    ability_sums = np.bincount(inverse, ability[question], len(skills))
    posteriors[:, skill_filter.OFFSET] = ability_sums / counts
    general = skill_filter.init_abilities(model.dynamics, 1).general
    abilities = Abilities(general, np.array([0, len(skills)]), skills, posteriors)
    outcomes = encode_outcomes(predicted.round()).tolist()
    return MasteryState(dict(zip(questions, outcomes, strict=True)), abilities)
