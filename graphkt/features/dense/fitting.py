"""Updating the training statistics with a log's answers, and cross-fitting them."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import expit

from graphkt.data import IndexedQuestions
from graphkt.features import co_practice
from graphkt.features.dense import history
from graphkt.features.dense.context import ContextInputs
from graphkt.features.dense.extractor import DIFFICULTY, FoldStatistics, TrainingStatistics
from graphkt.features.dense.names import find_feature_indices
from graphkt.features.dense.question_stats import AUDIENCE
from graphkt.features.difficulty import CrossFittedDifficulty, fit_difficulty
from graphkt.features.ingredients import select_feature_names
from graphkt.log import Log
from graphkt.solvers.logistic import fit_logistic
from graphkt.utils.threads import map_in_threads

BLOCK_ROWS = 20_000
_ABILITY_ROWS = 30_000
_ABILITY_L2 = 30
_PRIOR_WEIGHTS = {DIFFICULTY: -1.0, "all: ability": 1.0}
# Prior scales of the effects that neighbors share: by co-practice reach, and in an id cell.
_CO_PRACTICE_SCALES = {co_practice.NEAR_REACH: 1.4, co_practice.FAR_REACH: 2.2}
_CELL_SCALE = 0.18
_MIN_REVIEW_FRACTION, _MAX_DECK_STUDENTS = 0.2, 3
_FIRST_PASS = (DIFFICULTY, *history.NAMES)


def fit_statistics(
    log: Log, sample: Log, seed: int, without: Collection[str], previous: TrainingStatistics
) -> tuple[TrainingStatistics, FoldStatistics | None]:
    """Return `previous` updated with the target rows of `log`, and the folds' part.

    Only the difficulties use all of `log`; the other statistics use its `sample`.
    """
    catalog, constants, cells = log.catalog, previous.history_constants, previous.cells
    if not previous.is_prior:  # the catalog may have been extended since
        cells = co_practice.assign_id_cells(catalog, constants.cell_widths, constants.grid_count)
    topics = previous.topics and previous.topics.extend_catalog(catalog)
    memory = previous.memory and previous.memory.add_answers(sample, constants.session_seconds)
    previous = replace(previous, cells=cells, topics=topics, memory=memory)
    if _is_personal_deck(sample, previous):
        return previous, None
    plain = fit_difficulty(log, seed, previous_fit=previous.plain)
    items = catalog.items if topics is None else topics.tag_questions(catalog.items)
    first_pass = _compute_first_pass(sample, items, cells, plain, constants)
    audience = first_pass[:, find_feature_indices(AUDIENCE, available=_FIRST_PASS)]
    abilities = _estimate_abilities(sample, first_pass, select_feature_names(without))
    uses_row_abilities = sample is log and {"momentary_ability", "history"}.isdisjoint(without)
    refined = fit_difficulty(
        log,
        seed,
        neighbor_design=None if "co_practice" in without else _build_co_practice_design(sample),
        previous_fit=previous.refined,
        abilities=abilities if uses_row_abilities else None,
        cell_design=None
        if "bank_order" in without
        else _CELL_SCALE * co_practice.build_membership_matrix(cells),
    )
    difficulty, _, _ = refined.lookup_rows(sample)
    residual, _ = constants.compute_residuals(sample.correct, difficulty)
    fold = plain.get_row_folds(sample)
    uses_time = "time" not in without
    by_question = previous.question_statistics.recenter(sample, audience, uses_time)
    by_question, fold_sums = by_question.add_answers(sample, audience, residual, fold)
    contexts, outcomes = previous.contexts, previous.outcomes
    if contexts is not None:
        previous_question = sample.last_before(sample.question, -1)
        context_inputs = ContextInputs(sample.question, previous_question, first_pass[:, 1:])
        probability = expit(abilities - difficulty)
        contexts, new_sums = contexts.add_answers(sample, context_inputs, probability, fold)
        fold_sums |= new_sums
    if outcomes is not None and "outcomes" not in without:
        ability = audience[:, AUDIENCE.index("all: ability")]
        outcomes, new_sums = outcomes.add_answers(sample, ability, fold, uses_time)
        fold_sums |= new_sums
    fitted = replace(
        previous,
        plain=plain.full,
        refined=refined.full,
        question_statistics=by_question,
        contexts=contexts,
        outcomes=outcomes,
    )
    return fitted, FoldStatistics(plain, refined, fold_sums)


def _is_personal_deck(log: Log, statistics: TrainingStatistics) -> bool:
    """Whether `log` mostly holds reviews of questions that very few students share.

    The questions' statistics are then left empty. In training they would lack a student's own
    answers, and in that student's later reviews they would consist of them.
    """
    review_count = statistics.memory.review_count if statistics.memory else 0
    if statistics.answer_count or review_count < _MIN_REVIEW_FRACTION * len(log):
        return False
    pairs = np.unique(log.student.astype(np.int64) * log.num_questions + log.question)
    student_counts = np.bincount(pairs % log.num_questions)
    return bool(np.median(student_counts[log.question]) <= _MAX_DECK_STUDENTS)


def _compute_first_pass(
    log: Log,
    items: IndexedQuestions,
    cells: np.ndarray,
    plain: CrossFittedDifficulty,
    constants: history.HistoryConstants,
) -> np.ndarray:
    """Return `[rows, _FIRST_PASS]`: history summaries under the `plain` difficulty alone."""

    def summarize_block(block: Log) -> np.ndarray:
        difficulty, _, _ = plain.lookup_rows(block)
        keys = history.HistoryKeys.build(block, items, cells, constants)
        summaries, _ = history.summarize_history(block, keys, difficulty, constants)
        return np.column_stack([difficulty, summaries])

    return np.concatenate(map_in_threads(summarize_block, list(log.iter_blocks(BLOCK_ROWS))))


def _build_co_practice_design(log: Log) -> sparse.csr_array:
    """Return the design matrix of the effects that co-practiced questions share."""

    def build_block(reach: int) -> sparse.csr_array:
        means = co_practice.build_neighbor_mean_matrix(co_practice.count_co_practice(log, reach))
        return (_CO_PRACTICE_SCALES[reach] * means).tocsr()

    return sparse.hstack(map_in_threads(build_block, list(_CO_PRACTICE_SCALES)), format="csr")


def _estimate_abilities(log: Log, first_pass: np.ndarray, names: list[str]) -> np.ndarray:
    """Return each row's logit from its history, by a regression that adjusts for difficulty."""
    is_selected = np.array([name in names for name in _FIRST_PASS])
    rows = np.flatnonzero(log.is_target)[:: len(log) // _ABILITY_ROWS + 1]
    prior_mean = [*(_PRIOR_WEIGHTS.get(name, 0.0) for name in _FIRST_PASS), 0.0]
    prior = np.array([prior_mean, np.full(len(prior_mean), _ABILITY_L2)])
    weights, _ = fit_logistic(first_pass[rows] * is_selected, log.correct[rows], prior)
    weights[_FIRST_PASS.index(DIFFICULTY)] = 0
    coefficients = (is_selected * weights[:-1]).astype(np.float32)
    return np.asarray(first_pass @ coefficients + weights[-1], float)
