"""Detection of miskeyed and uninformative questions."""

import numpy as np
import pandas as pd

from graphkt.arguments import checked
from graphkt.data.answers import UNKNOWN
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.solvers.irt import two_pl
from graphkt.utils import ragged

MISKEYED = "possibly miskeyed"
UNINFORMATIVE = "tells nothing: strong and weak students do alike"
TOO_EASY = "tells nothing: nearly everyone is right"
_SLOPE_VARIANCE = 1.0  # wide, so that the other questions do not mask a bad one
_MIN_ANSWERS = 20
_STANDARD_ERRORS = 2.0  # by which a discrimination must clear a bound
_LOW_DISCRIMINATION = 0.4
_NEGLIGIBLE_RATE = 0.02
_GUESSING_RATE = 0.2  # the correct rate of a random choice among five options
_PSEUDO_COUNT = 2  # of the rarer label, so that a few equal answers raise no flag


@checked
def audit(log: Log) -> pd.DataFrame:
    """Return each question's `difficulty`, `discrimination`, `answers` and `flag`, from the first
    attempts in `log`.

    The parameters are those of two-parameter IRT, in standard deviations of ability, and are NaN
    for a question without answers. `flag` is empty, or a problem that the answers support:
    "possibly miskeyed" where stronger students do worse or nearly nobody is right, or
    "tells nothing: ..." with the reason.

    Example:
        kt.audit(log).query("flag != ''")
    """
    responses = _select_first_attempts(log)
    answered, question = np.unique(responses.question, return_inverse=True)  # of a large catalog
    responses = responses._replace(question=question.astype(responses.question.dtype))
    tags = log.catalog.build_tag_matrix(with_null_skill=True)[answered]
    tags = tags[:, np.unique(tags.indices)]
    is_counted = responses.is_target
    answers = np.bincount(question[is_counted], minlength=len(answered))
    # If no question can be flagged, unconstrained slopes would only be noise.
    slope_variance = _SLOPE_VARIANCE if answers.max() >= _MIN_ANSWERS else None
    fitted = two_pl.calibrate(responses, tags, slope_variance=slope_variance, min_slope=-np.inf)
    correct_counts = np.bincount(question[is_counted], responses.correct[is_counted], len(answered))
    columns = {
        "difficulty": np.where(answers, two_pl.compute_difficulty(fitted.parameters), np.nan),
        "discrimination": np.where(answers, fitted.parameters[:, two_pl.SLOPE], np.nan),
        "answers": answers,
        "flag": _compute_flags(fitted, answers, correct_counts),
    }
    table = pd.DataFrame(columns, answered).reindex(range(log.num_questions))
    table = table.fillna({"answers": 0, "flag": ""}).astype({"answers": np.int64})
    return table.set_axis(pd.Index(log.catalog.questions.names, name="question"))


def _select_first_attempts(log: Log) -> two_pl.TwoPLResponses:
    """Later attempts come after the student saw the key, so they say little about a question."""
    pairs = log.student.astype(np.int64) * log.num_questions + log.question
    rows = np.flatnonzero(~pd.Index(pairs).duplicated() & (log.correct != UNKNOWN))
    if not log.is_target[rows].any():
        raise DataError(f"{log.name} has no first attempt with a label, so nothing to audit")
    offsets = ragged.compute_offsets(np.bincount(log.student[rows]))
    question, correct, is_target = log.question[rows], log.correct[rows], log.is_target[rows]
    return two_pl.TwoPLResponses(offsets, question, correct, is_target)


def _compute_flags(
    fitted: two_pl.TwoPLFit, answers: np.ndarray, correct_counts: np.ndarray
) -> np.ndarray:
    slope = fitted.parameters[:, two_pl.SLOPE]
    highest_slope = slope + _STANDARD_ERRORS * fitted.std[:, two_pl.SLOPE]
    # A wrong key on an easy question leaves too few right answers for a precise slope.
    rare_rate = np.where(slope < 0, _GUESSING_RATE, _NEGLIGIBLE_RATE)
    is_rarely_correct = correct_counts + _PSEUDO_COUNT <= rare_rate * answers
    is_rarely_wrong = answers - correct_counts + _PSEUDO_COUNT <= _NEGLIGIBLE_RATE * answers
    conditions = {  # the first that holds is returned
        "": answers < _MIN_ANSWERS,
        MISKEYED: (highest_slope < 0) | is_rarely_correct,
        TOO_EASY: is_rarely_wrong,
        UNINFORMATIVE: highest_slope < _LOW_DISCRIMINATION,
    }
    return np.select(list(conditions.values()), list(conditions), "")
