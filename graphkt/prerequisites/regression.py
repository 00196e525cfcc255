"""The regression of one skill's answers on what the student then knew of the similar skills."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from graphkt.prerequisites.knowledge import PRIOR_WEIGHT, KnowledgeTrace
from graphkt.utils import ragged

RIDGE = 1e-3
_MAX_ROWS = 20_000  # of one skill; above it, students are sampled
_MIN_STUDENTS = 20  # who practised a candidate before an answer to the skill
_MIN_PRECEDENCE = 0.35  # the fraction of the students of both skills who began the candidate first
_SQUARED_MEAN_DEVIATION = 2 / np.pi  # of a standard normal variable


class SkillRegression(NamedTuple):
    """Whitened columns, from which the controls are projected out. Rows are grouped by student."""

    response: np.ndarray
    transfer: np.ndarray  # the practice of all similar skills, whose slope all skills share
    features: np.ndarray  # [candidates, rows]: minus the shortfall of each candidate
    candidates: np.ndarray
    students: np.ndarray
    student_starts: np.ndarray


def build_regression(
    trace: KnowledgeTrace, skill: int, similarity: np.ndarray, student_rank: np.ndarray
) -> SkillRegression:
    """`similarity` is 0 for the skills to ignore. `student_rank` is a random order of students."""
    answers, log = trace.answers, trace.answers.log
    span = slice(*answers.rows_by_skill.indptr[skill : skill + 2])
    rows, share = answers.rows_by_skill.indices[span], answers.rows_by_skill.data[span]
    if len(rows) > _MAX_ROWS:
        ranks = student_rank[answers.student[rows]]
        is_sampled = ranks <= np.partition(ranks, _MAX_ROWS)[_MAX_ROWS]
        rows, share = rows[is_sampled], share[is_sampled]
    is_start = ragged.mark_run_starts(answers.student[rows])
    starts = np.flatnonzero(is_start)
    students = answers.student[rows[starts]]
    similar = np.flatnonzero(similarity)
    questions, question_index = np.unique(log.question[rows], return_inverse=True)
    is_tagged = answers.tags[questions].toarray().T[similar][:, question_index] > 0

    # Index 0 of these arrays is `skill`, and the others are `similar`.
    practice, residual_sum, weight_sum = trace.compute_states(np.append(skill, similar), rows)
    variance = 1 / (weight_sum + PRIOR_WEIGHT)
    total, total_weight = (sums[rows] for sums in trace.student_sums)
    ability = (total - residual_sum[0]) / (total_weight - weight_sum[0] + PRIOR_WEIGHT)
    skill_ability = (residual_sum - ability * weight_sum) * variance
    knowledge = skill_ability + trace.gain * practice
    level = (knowledge[0] + np.sum(knowledge[1:] * is_tagged, 0)) / (1 + is_tagged.sum(axis=0))

    is_begun = weight_sum[1:] > 0
    exposed_counts = np.logical_or.reduceat(is_begun, starts, axis=1).sum(axis=1)
    shared_counts = answers.practised[:, similar].toarray()[students].sum(axis=0)
    is_earlier = is_begun[:, starts].sum(axis=1) >= _MIN_PRECEDENCE * shared_counts
    is_candidate = (exposed_counts >= _MIN_STUDENTS) & is_earlier
    gap = level - knowledge[1:][is_candidate]
    gap_variance = variance[0] + variance[1:][is_candidate]
    # An approximation of the posterior mean of max(gap, 0).
    shortfall = (gap + np.sqrt(gap**2 + _SQUARED_MEAN_DEVIATION * gap_variance)) / 2
    transfer = similarity[similar] @ (practice[1:] * ~is_tagged) * (1 - practice[0])
    tested = [trace.measurement[rows], transfer, *(-shortfall * share * ~is_tagged[is_candidate])]
    position = rows - log.offsets[answers.student[rows]]
    other_ability = share * np.sum(skill_ability[1:] * is_tagged, 0)
    varying = np.array([*tested, trace.practice[rows], np.log1p(position), other_ability])
    estimates = np.array([skill_ability[0], ability, *skill_ability[1:]])

    weight = trace.weight[rows]
    by_question = sparse.csr_array((weight, (np.arange(len(rows)), question_index)))
    for matrix in (varying, estimates):
        matrix -= (matrix @ by_question / by_question.sum(axis=0))[:, question_index]
    whitened = _whiten(varying, estimates, weight, share, ragged.find_run_starts(is_start))
    columns, controls = whitened[: len(tested)], whitened[len(tested) :]
    columns = project_out(columns, controls)
    candidates = similar[is_candidate]
    return SkillRegression(columns[0], columns[1], columns[2:], candidates, students, starts)


def project_out(columns: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return the least-squares residuals of `columns` on `controls`. Both are `[count, rows]`."""
    gram = controls @ controls.T + RIDGE * np.eye(len(controls))
    return np.asarray(columns - np.linalg.solve(gram, controls @ columns.T).T @ controls)


def _whiten(
    varying: np.ndarray,
    estimates: np.ndarray,
    weight: np.ndarray,
    share: np.ndarray,
    first_rows: np.ndarray,
) -> np.ndarray:
    """Return the standardized innovations of a model with a random intercept for each student.

    `estimates` are of constant abilities, so their latest values also explain the earlier rows.
    The first is of the intercept itself. It gives two controls, which absorb the autocorrelation
    that a wrong `PRIOR_WEIGHT` leaves.
    """
    terms = np.vstack([varying, share]) * (weight * share)
    sums = np.cumsum(terms, axis=1) - terms
    sums -= sums[:, first_rows]
    variance = 1 / (sums[-1] + PRIOR_WEIGHT)
    gain = share * variance
    innovations = [varying - gain * sums[:-1], estimates[1:] * (1 - gain * sums[-1])]
    columns = np.vstack([*innovations, estimates[0], estimates[0] * variance])
    return np.asarray(columns / np.sqrt(1 / weight + share * gain))
