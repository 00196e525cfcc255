"""Detection of target leakage: model inputs that were computed from the scored answers."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from graphkt.data import Catalog
from graphkt.data.attributes import convert_attribute
from graphkt.data.column_names import is_outcome_name
from graphkt.data.ids import Column, Labels, is_vectors
from graphkt.evaluation.devices import has_only_built_in_code, list_estimators
from graphkt.graph.leak_summary import GraphSummary, hash_sets
from graphkt.log import Log
from graphkt.model import Model
from graphkt.solvers.leaks import exact
from graphkt.solvers.leaks.attributes import find_category_leak, find_number_leak, find_vector_leak
from graphkt.solvers.leaks.counts import AnswerCounts, SplitCounts
from graphkt.solvers.leaks.residuals import find_group_leak, find_residual_leak
from graphkt.utils import ragged

# These cannot hold a question's statistic, or are not read for the predicted answer.
_UNTESTED_COLUMNS = ("student", "question", "correct", "skills", "step", "timestamp")
_MIN_GROUPS_PER_CATEGORY = 20  # with fewer, a category's rate overfits each group's labels

_TestResults = Iterator[tuple[str, str | None]]  # an input's description, and any leak's evidence


def find_input_leak(model: Model, log: Log, rows: np.ndarray, predicted: np.ndarray) -> str | None:
    """Describe an input of the fitted `model` that depends on the answers of `log`, or return None.

    Args:
        log: It must hold no answer that the model was fitted on.
        rows, predicted: The mask of the scored rows, and their predicted probabilities.
    """
    names = model._list_inputs(log)
    for description, evidence in _test_inputs(model, log, names):
        if evidence is not None:
            return f"{description} was computed from the scored answers: {evidence}"
    sources = [name for name in names if _is_tested(name, model)] + model.record_.list_edits()
    if not has_only_built_in_code(model):
        sources.append("what your own code reads")
    if not sources:
        return None
    residual = log.correct[rows] - predicted
    if evidence := find_residual_leak(log.question[rows], log.student[rows], residual):
        return f"one of its inputs ({', '.join(sources)}) depends on the scored answers: {evidence}"
    return None


def is_sorted_by_label(log: Log) -> bool:
    """Return whether `log` has no timestamps, and its row order determines its labels.

    Retries of a question, which end at a correct answer, and rows of one step are ignored.
    """
    if log.times is not None:
        return False
    student = log.student
    rows = ragged.mark_run_starts(student, log.question) & ragged.mark_run_starts(log.step_start)
    return exact.are_labels_sorted(student[rows], log.correct[rows])


def _is_tested(name: str, model: Model) -> bool:
    """Whether to test the input `name`. Outcome columns are exempt: a model reads them only for
    earlier answers, or else they are listed in `Result.hindsight`."""
    is_exempt = name in (*_UNTESTED_COLUMNS, "response_time", *model._post_answer_columns)
    return not is_exempt and (name in model.catalog_.attributes or not is_outcome_name(name))


def _test_inputs(model: Model, log: Log, names: list[str]) -> _TestResults:
    record, catalog = model.record_, model.catalog_
    # `log` may describe new questions, and a PEBG that was fitted earlier has a separate catalog.
    nested = [part.catalog_ for part in list_estimators(model)[1:] if "catalog_" in vars(part)]
    for other in (log.catalog, *nested):
        if other is not model.catalog_:
            catalog = catalog.union(_select_attributes(other, names))
    question_count = len(catalog.questions)
    recorded = record.answer_counts, record.correct_counts
    training = AnswerCounts(*(_pad_rows(column, question_count, 0) for column in recorded))
    indices = catalog.questions.find(log.catalog.questions)
    question = indices[log.question[log.is_target]]
    scored = AnswerCounts.from_answers(question, log.correct[log.is_target], question_count)
    counts = SplitCounts(training, scored)

    for name in names:
        if name in log.columns:
            if _is_tested(name, model) and not model._can_read_everything():
                yield f"the column {name!r}", _test_column(name, log, question, counts)
        elif name in catalog.attributes:
            description = f"the question attribute {name!r}"
            yield description, _test_attribute(name, catalog.attributes[name], counts)
            column = log.catalog.attributes.get(name)  # an FM's field reads these values instead
            if column is not None and column is not model.catalog_.attributes.get(name):
                yield description, _test_attribute(name, column, counts.take(indices))
    yield from _test_tags(catalog, counts)
    yield from _test_graph(record.graph, catalog, counts)
    if record.graph.neighbour_sets:
        for student_sets in _hash_answer_sets(log):
            for description, node_sets in record.graph.neighbour_sets.items():
                evidence = exact.find_matching_sets(node_sets, student_sets)
                yield f"the index of {description}", evidence


def _select_attributes(catalog: Catalog, names: list[str]) -> Catalog:
    attributes = {name: catalog.attributes[name] for name in names if name in catalog.attributes}
    return Catalog(catalog.questions, catalog.skills, catalog.offsets, catalog.tags, {}, attributes)


def _pad_rows(values: np.ndarray, length: int, fill_value: float) -> np.ndarray:
    """Extend `values` to `length` rows, since the catalog may have grown after the fit."""
    padded = np.full((length, *values.shape[1:]), fill_value, np.float64)
    padded[: len(values)] = values
    return padded


def _test_attribute(name: str, column: Column, counts: SplitCounts) -> str | None:
    values = convert_attribute(name, column)
    if values is None:
        return None
    if isinstance(values, Labels):
        return find_category_leak(values.codes, counts)
    if is_vectors(values):
        return find_vector_leak(values, counts)
    return find_number_leak(values.astype(np.float64), counts)


def _test_column(name: str, log: Log, question: np.ndarray, counts: SplitCounts) -> str | None:
    """Test the column `name` as a question attribute if it is constant for each question; else as a
    statistic of a student's answers, or of any group of answers that share a value.

    `question` is each target row's index in `counts`.
    """
    is_target = log.is_target
    values = convert_attribute(name, log.columns[name][is_target])
    if values is None:
        return None
    correct = log.correct[is_target]
    is_category = isinstance(values, Labels)
    if isinstance(values, Labels):  # ranked by their rate, since they may be bins of a number
        rates = AnswerCounts.from_answers(values.codes + 1, correct, len(values.ids) + 1).rate
        values = np.argsort(np.argsort(rates))[values.codes + 1].astype(np.float64)
    by_question = np.full(len(counts.scored.total), np.nan)
    by_question[question] = values
    if np.array_equal(by_question[question], values, equal_nan=True):
        if is_category:
            return find_category_leak(np.nan_to_num(by_question, nan=-1), counts)
        return find_number_leak(by_question, counts)
    levels, level = np.unique(values, return_inverse=True)
    for key in (0, log.catalog.items.skill_set[log.question[is_target]], question):
        group = pd.factorize(log.student[is_target].astype(np.int64) << 32 | key)[0]
        order = np.argsort(group, kind="stable")
        has_previous = ~ragged.mark_run_starts(group[order])[1:]
        changes = np.nan_to_num(np.diff(values[order]))[has_previous]
        if changes.any():
            labels = correct[order][1:][has_previous]
            evidence = None if is_category else exact.find_running_statistic(changes, labels)
        else:
            is_testable = not is_category or len(levels) * _MIN_GROUPS_PER_CATEGORY <= group.max()
            evidence = find_group_leak(level, group, correct) if is_testable else None
        if evidence is not None:
            return evidence
    if is_category:
        return None
    by_level = AnswerCounts.from_answers(level, correct, len(levels))
    return find_number_leak(levels, SplitCounts(AnswerCounts(*np.zeros_like(by_level)), by_level))


def _test_tags(catalog: Catalog, counts: SplitCounts) -> _TestResults:
    """Test each skill whose questions are exactly those with the highest or the lowest rates."""
    pooled = counts.pooled
    answered = np.flatnonzero(pooled.total)
    tag_questions = ragged.compute_list_indices(catalog.offsets)
    for signed_rate in (pooled.rate[answered], -pooled.rate[answered]):
        extreme_question = answered[np.argmax(signed_rate)]
        for skill in catalog.tags[tag_questions == extreme_question]:
            has_skill = np.zeros(len(pooled.total), np.int64)
            has_skill[tag_questions[catalog.tags == skill]] = 1
            is_tagged = has_skill[answered] > 0
            if signed_rate[is_tagged].min() > signed_rate[~is_tagged].max(initial=-np.inf):
                evidence = find_category_leak(has_skill, counts)
                yield f"the skill {catalog.skills.names[skill]!r}", evidence


def _test_graph(summary: GraphSummary, catalog: Catalog, counts: SplitCounts) -> _TestResults:
    for description, values in summary.questions.items():
        values = _pad_rows(values, len(catalog.questions), np.nan)
        yield description, find_vector_leak(values, counts)
    if summary.skills:
        tags = catalog.build_tag_matrix().T
        by_skill = SplitCounts(*(AnswerCounts(tags @ n.total, tags @ n.correct) for n in counts))
        for description, values in summary.skills.items():
            values = _pad_rows(values, len(catalog.skills), np.nan)
            yield description, find_vector_leak(values, by_skill)


def _hash_answer_sets(log: Log) -> Iterator[np.ndarray]:
    """Yield the hashes of the students' sets of questions with label 1, then with label 0.

    A set is excluded if it needs no scored label: if it equals the set of the student's history
    rows, or the set of all questions that they answered.
    """

    def hash_rows(rows: np.ndarray) -> np.ndarray:
        hashes = log.catalog.questions.hashes
        return hash_sets(log.student[rows], log.question[rows], hashes, log.num_students)

    answered = hash_rows(np.ones(len(log.question), bool))
    for label in (1, 0):
        has_label = log.correct == label
        sets, history_sets = hash_rows(has_label), hash_rows(has_label & ~log.is_target)
        yield sets[(sets > 0) & (sets != history_sets) & (sets != answered)]
