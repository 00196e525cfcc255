"""Fitting of mastery's fading to the forgetting curves of the model that it belongs to.

Few logs have absences of months, so their answers leave the fading over such times undetermined.
"""

from dataclasses import replace

import numpy as np
from scipy.special import logit

from graphkt.base.predictor import PinnedFit
from graphkt.data import Catalog, Ids, IndexedQuestions
from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.data.ids import Column
from graphkt.log import Log
from graphkt.solvers.irt import skill_filter
from graphkt.solvers.irt.skill_filter import Abilities
from graphkt.tutoring.mastery_model import MasteryModel, build_histories
from graphkt.utils import ragged

_DELAYS = SECONDS_PER_DAY * np.array([0.0, 1, 7, 30, 365])
_HISTORY_COUNT, _MAX_HISTORY_LENGTH = 64, 200
_MAX_SKILLS = 8  # of each history
# In answers. A probability has none of the noise of a label, but real answers must prevail where
# there are many: with 20, the log loss of mastery rose by 0.005 on one log.
_PREDICTION_WEIGHT = 4
_ANSWER_SECONDS = 30.0  # between answers that have no timestamps
_SIMULATED_SKILLS, _SIMULATED_ANSWERS, _SIMULATED_ACCURACY = 3, 6, 0.7
_EPSILON = 1e-6  # keeps logits finite


def align_fading(model: MasteryModel, fit: PinnedFit, log: Log | None, seed: int) -> MasteryModel:
    """Return `model` with a fading under which a skill's mastery falls as the predictions of `fit`
    do for its unanswered questions, after histories from `log`, or else simulated ones."""
    catalog, rng = fit.model.catalog_, np.random.default_rng(seed)
    if not (fit.has_forgetting_curves and len(catalog.questions)):
        return model
    log = _simulate_histories(catalog, rng) if log is None else _sample_histories(log, rng)
    items, histories = fit.questions.index_questions(log.catalog), build_histories(log)
    abilities = model.filter_abilities(items, histories)
    pairs, questions = _choose_questions(log, items, abilities, rng)
    if not len(pairs):
        return model
    last_times = abilities.general[:, skill_filter.CLOCK]
    students = ragged.compute_list_indices(abilities.offsets)[pairs]
    predicted = _predict_curves(fit, log, items, students, questions, last_times)
    initial_logits = _compute_logit(predicted[0])

    def compute_logits(candidate: MasteryModel) -> np.ndarray:
        """Return the predictions' initial logits, less the fall of the mastery of `candidate`."""
        inputs = candidate.dynamics, candidate.typical, candidate.filter_abilities(items, histories)
        summaries = [skill_filter.summarize_mastery(*inputs, last_times + d) for d in _DELAYS]
        logits = np.array(summaries)[:, pairs, skill_filter.NOW]
        logits = _compute_logit(candidate.calibration.compute_probabilities(logits))
        return np.repeat(initial_logits + logits[1:] - logits[0], _PREDICTION_WEIGHT)

    return model.update_fading(compute_logits, predicted[1:].repeat(_PREDICTION_WEIGHT))


def _compute_logit(probabilities: np.ndarray) -> np.ndarray:
    return logit(probabilities.clip(_EPSILON, 1 - _EPSILON))  # type: ignore[no-any-return]


def _sample_histories(log: Log, rng: np.random.Generator) -> Log:
    """Return random prefixes of the histories of random students of `log`."""
    students = rng.integers(log.num_students, size=_HISTORY_COUNT)
    starts = log.offsets[students]
    max_lengths = np.minimum(log.offsets[students + 1] - starts, _MAX_HISTORY_LENGTH)
    stops = starts + 1 + rng.integers(max_lengths)
    offsets, rows = ragged.concatenate_ranges(starts, stops)
    times = None if log.times is None or np.isnan(log.times[rows]).any() else log.times[rows]
    return _build_log(log.catalog, offsets, log.question[rows], log.correct[rows], times)


def _simulate_histories(catalog: Catalog, rng: np.random.Generator) -> Log:
    """Return sessions of random answers to up to half the questions of a few skills."""
    tag_questions, skills = ragged.compute_list_indices(catalog.items.offsets), catalog.items.skills
    sessions = []
    for _ in range(_HISTORY_COUNT):
        groups = [
            tag_questions[skills == s] for s in np.unique(rng.choice(skills, _SIMULATED_SKILLS))
        ]
        sizes = [np.clip(len(group) // 2, 1, _SIMULATED_ANSWERS) for group in groups]
        parts = [rng.choice(*pair, replace=False) for pair in zip(groups, sizes, strict=True)]
        sessions.append(np.concatenate(parts))
    offsets = ragged.compute_offsets(np.array(list(map(len, sessions))))
    correct = rng.random(offsets[-1]) < _SIMULATED_ACCURACY
    return _build_log(catalog, offsets, np.concatenate(sessions), correct, None)


def _build_log(
    catalog: Catalog,
    offsets: np.ndarray,
    questions: np.ndarray,
    correct: np.ndarray,
    times: np.ndarray | None,
) -> Log:
    students = Ids(map(str, range(len(offsets) - 1)))
    columns: dict[str, Column] = {
        "timestamp": _ANSWER_SECONDS * np.arange(len(questions)) if times is None else times
    }
    answers = questions.astype(np.int32), correct.astype(np.int8)
    return Log(students, catalog, offsets, *answers, np.zeros(len(students), np.int64), columns)


def _choose_questions(
    log: Log, items: IndexedQuestions, abilities: Abilities, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending indices into `abilities.skills`, each with a random question of that skill
    which its student has not answered."""
    tag_questions = ragged.compute_list_indices(items.offsets)
    pairs, questions = [], []
    for student in range(log.num_students):
        answered = log.question[log.offsets[student] : log.offsets[student + 1]]
        practised = np.arange(*abilities.offsets[student : student + 2])
        for pair in np.sort(rng.permutation(practised)[:_MAX_SKILLS]):
            tagged = tag_questions[items.skills == abilities.skills[pair]]
            if len(unanswered := tagged[~np.isin(tagged, answered)]):
                pairs.append(pair)
                questions.append(rng.choice(unanswered))
    return np.array(pairs, np.int64), np.array(questions, np.int64)


def _predict_curves(
    fit: PinnedFit,
    log: Log,
    items: IndexedQuestions,
    students: np.ndarray,
    questions: np.ndarray,
    last_times: np.ndarray,
) -> np.ndarray:
    """Return `[_DELAYS, questions]`: predictions after the histories of the sorted `students`."""
    states = list(fit.trace_batch(log, items, [{}] * log.num_students)[1])
    queried, counts = np.unique(students, return_counts=True)
    times = np.ravel(last_times[students, None] + _DELAYS)
    offsets, labels = ragged.compute_offsets(counts * len(_DELAYS)), np.zeros(len(times))
    query = _build_log(log.catalog, offsets, questions.repeat(len(_DELAYS)), labels, times)
    columns = {**query.columns, "step": np.zeros(len(times), np.int32)}  # no row sees another
    query = replace(query, columns=columns, blind=True)
    probabilities = fit.trace_batch(query, items, [states[student] for student in queried])[0]
    return probabilities.astype(np.float64).reshape(len(questions), -1).T
