"""`infer_prerequisites`: the choice of skills and method, and the resulting acyclic table."""

import numpy as np
import pandas as pd
from scipy import sparse

from graphkt.arguments import Count, Natural, Probability, checked
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.prerequisites.co_practice import score_by_co_practice
from graphkt.prerequisites.order import has_order
from graphkt.prerequisites.outcomes import score_by_outcomes
from graphkt.prerequisites.skill_answers import ScoredEdges, SkillAnswers
from graphkt.utils.logging import format_count, log_info

DEFAULT_MIN_STABILITY = 0.5
DEFAULT_RESAMPLES = 50
COLUMNS = ("prerequisite", "skill", "score", "stability")
_MIN_STUDENTS = 30  # of a skill
_MAX_SKILLS = 2000  # bounds the matrices of skills by skills
_MAX_ROWS = 5_000_000


@checked
def infer_prerequisites(
    log: Log,
    *,
    ordered: bool | None = None,
    min_stability: Probability = DEFAULT_MIN_STABILITY,
    resamples: Count = DEFAULT_RESAMPLES,
    seed: Natural = 0,
) -> pd.DataFrame:
    """Return a table of `prerequisite`, `skill`, `score` and `stability`, best score first.

    `stability` is the fraction of bootstrap resamples of the students that select the edge. The
    table has no cycle, and may be empty. Skills with fewer than 30 students get no edge. In a log
    without skills, each question is its own skill.

    The table is computed from labels. For a model that reads it and is then scored, use
    `transforms.AddInferredPrerequisites`, which each fit runs on its own training answers.

    Args:
        ordered: Whether each student's rows are in time order. If so, `score` is the z statistic
            of the effect of knowing `prerequisite` on later answers to `skill`. If not, it
            measures how far the students of `skill` are a subset of those of `prerequisite`. By
            default, a log is ordered if it has timestamps or its rows differ from a shuffle.
        min_stability: Omit less stable edges. With 0, every candidate of positive score is listed.
        resamples: The number of bootstrap resamples.
    """
    answers, skill_ids = _select_answers(log, seed)
    if answers.skill_count < 2:
        log_info(f"{log.name}: no prerequisites: fewer than 2 skills have {_MIN_STUDENTS} students")
        indices, values = np.zeros(0, np.int64), np.zeros(0)
        return _build_table(ScoredEdges(indices, indices, values, values), skill_ids)
    is_ordered = has_order(answers, seed) if ordered is None else ordered
    score_edges = score_by_outcomes if is_ordered else score_by_co_practice
    candidates = _build_table(score_edges(answers, resamples, seed), skill_ids)
    table = candidates[candidates["stability"] >= min_stability].reset_index(drop=True)
    log_info(
        f"{log.name}: {format_count(len(table), 'prerequisite')} among {len(skill_ids):,} skills, "
        f"from {'order and outcomes' if is_ordered else 'co-practice, without the order of rows'}; "
        f"{len(candidates) - len(table):,} more have a stability below {min_stability}"
    )
    return table


def _select_answers(log: Log, seed: int) -> tuple[SkillAnswers, np.ndarray]:
    """Return the labelled answers with the skills that have enough students, and their ids."""
    if not log.labelled:
        stops = log.labelled_stops
        students = np.flatnonzero(stops > log.offsets[:-1])
        if not len(students):
            raise DataError(f"{log.name} has no labels, from which to infer prerequisites")
        log = log.with_history().take(students, stops[students])
    log = log.sample(_MAX_ROWS, seed)
    if log.num_skills:
        ids, tags = log.catalog.skills, log.catalog.build_tag_matrix()
    else:
        log_info(f"{log.name} has no skills, so each question is its own skill")
        ids, tags = log.catalog.questions, sparse.eye_array(log.num_questions, format="csr")
    student_counts = SkillAnswers(log, tags).practised.sum(axis=0)
    skills = np.argsort(-student_counts, kind="stable")[: np.sum(student_counts >= _MIN_STUDENTS)]
    if len(skills) > _MAX_SKILLS:
        log_info(f"{log.name}: only the {_MAX_SKILLS:,} most practised skills get prerequisites")
    skills = np.sort(skills[:_MAX_SKILLS])
    return SkillAnswers(log, tags[:, skills]), ids[skills]


def _build_table(edges: ScoredEdges, skill_ids: np.ndarray) -> pd.DataFrame:
    """Return the edges of positive score, except those that close a cycle with better ones."""
    reaches = np.eye(len(skill_ids), dtype=bool)
    acyclic_indices = []
    for index in np.argsort(-edges.score, kind="stable")[: np.sum(edges.score > 0)]:
        source, target = edges.prerequisite[index], edges.skill[index]
        if not reaches[target, source]:
            reaches[reaches[:, source] & ~reaches[:, target]] |= reaches[target]
            acyclic_indices.append(index)
    ends = (pd.Series(skill_ids[indices[acyclic_indices]], dtype=str) for indices in edges[:2])
    columns = (*ends, edges.score[acyclic_indices].astype(float), edges.stability[acyclic_indices])
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))
