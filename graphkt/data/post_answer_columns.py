"""Detection of columns that are known only after the answer, and so would leak its label."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from graphkt.data.answers import Answers
from graphkt.data.column_names import is_outcome_name, normalize_column_name
from graphkt.data.ids import Labels

_POST_ANSWER_NAME = re.compile(
    r"time|.*(duration|elapsed|hint).*|(response|overlap)time.*|time(taken|spent).*"
    r"|msfirstresponse|firstaction|attemptcount|(num|n)?(attempts|tries)"
    r"|(user|student)?(answer|response)(text)?|score|points|grade|outcome|iscorrect"
)
_PRE_ANSWER_NAME = re.compile(r"(prior|prev|last).*")
_SAMPLE_ROWS = 100_000
_MIN_ROW_COUNT = 100
_MIN_ROW_FRACTION = 0.02
_MIN_RATE_GAP = 0.1  # between a value's observed and expected correct rates
_MAX_EXCEPTION_RATE = 0.002  # of a value's rows, with the minority label
_MAX_VALUE_COUNT = 200
_MIN_EVIDENCE_BITS = 8
_STRUCTURAL_COLUMNS = ("timestamp", "step")


def find_post_answer_columns(columns: Iterable[str], log: Answers) -> list[str]:
    """Return the `columns` of `log` that have a post-answer name or determine the label."""
    return [
        name
        for name in dict.fromkeys(columns)
        if name in log.columns and name not in _STRUCTURAL_COLUMNS
        if _has_post_answer_name(name) or _can_determine_label(name, log)
    ]


def _has_post_answer_name(column: str) -> bool:
    name = normalize_column_name(column)
    if is_outcome_name(column):
        return True
    return bool(_POST_ANSWER_NAME.fullmatch(name)) and not _PRE_ANSWER_NAME.fullmatch(name)


def _can_determine_label(column: str, log: Answers) -> bool:
    """Return whether all values of `column`, or a common one, almost determine the label."""
    sample = np.flatnonzero(log.is_target & (log.correct >= 0))[:: len(log) // _SAMPLE_ROWS + 1]
    cells = log.columns[column][sample]
    codes, values = pd.factorize(cells.codes if isinstance(cells, Labels) else cells)
    if len(values) > _MAX_VALUE_COUNT:
        return False
    correct = log.correct[sample]
    row_counts = np.bincount(codes + 1)
    correct_counts = np.bincount(codes + 1, correct)
    exception_counts = np.minimum(correct_counts, row_counts - correct_counts)
    # With random labels, every value has a single label with a probability of about
    # 2^-(minority_count - len(values)).
    minority_count = min(correct_counts.sum(), len(correct) - correct_counts.sum())
    if not exception_counts.any() and minority_count >= len(values) + _MIN_EVIDENCE_BITS:
        return True
    is_common = row_counts >= max(_MIN_ROW_COUNT, _MIN_ROW_FRACTION * len(correct))
    # Control for the questions' correct rates, since some questions are easy for everyone.
    question = log.question[sample]
    question_rates = np.bincount(question, correct) / np.maximum(np.bincount(question), 1)
    expected_counts = np.bincount(codes + 1, question_rates[question])
    is_deviating = np.abs(correct_counts - expected_counts) > _MIN_RATE_GAP * row_counts
    has_one_label = exception_counts <= _MAX_EXCEPTION_RATE * row_counts
    return bool(np.any(is_common & is_deviating & has_one_label))
