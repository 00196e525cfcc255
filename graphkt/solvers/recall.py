"""A student's memory of one question: a stability and a difficulty that each answer updates.

Recall falls as a power of the elapsed time, and is 90% after `stability` days. A correct answer
multiplies the stability by more when recall was less likely, which is the spacing effect. The form
follows FSRS (Ye et al., KDD 2022), in continuous time and with the response time as evidence.
"""

import math
from typing import NamedTuple

import numpy as np

from graphkt.solvers import laplace
from graphkt.utils.jit import compiled

# Stored models and learner states depend on the constants and formulas of this module.
LOG_STABILITY, DIFFICULTY, LAST_TIME = TRACE_COLUMNS = range(3)
_SECONDS_PER_DAY = 86_400.0
MIN_REVIEW_SECONDS = 3 * 3600.0  # an earlier repeat is a retry, and the fit does not score it
_RETRY_DAYS = 0.2  # the time constant of the transition from a retry's update to a review's
_RETRY_STABILITY_DAYS = 4.0  # a correct retry adds little to a higher stability
_LOSS_AT_STABILITY = 0.1
_MAX_RECALL = 0.995
MAX_LOGIT = math.log(_MAX_RECALL / (1 - _MAX_RECALL))
_MIN_LOG_STABILITY, _MAX_LOG_STABILITY = -5.0, 10.5


class RecallParameters(NamedTuple):
    """The defaults are the prior means.

    A stability is in log days. A grade and a slowness are relative to the student's usual ones.
    """

    first_correct_stability: float = 0.85
    first_wrong_stability: float = -1.5
    first_wrong_difficulty: float = 0.65
    first_slowness_stability: float = -0.4
    log_growth: float = 1.55  # of the stability, after a correct answer at a recall of 90%
    growth_saturation: float = 0.17  # how much less a high stability grows
    log_spacing: float = -0.3  # of the exponent with which growth depends on 1 - recall
    grade_growth: float = 0.6
    slowness_growth: float = -0.4
    squared_slowness_growth: float = 0.0
    correct_difficulty: float = -0.02  # what a correct review adds to a difficulty of 0
    grade_difficulty: float = -0.3
    slowness_difficulty: float = 0.05
    log_max_difficulty: float = 0.9
    lapse_stability: float = -0.85
    lapse_retention: float = 0.5  # the fraction of the log stability that survives a lapse
    lapse_surprise: float = 1.6  # a lapse costs less when recall was less likely
    lapse_difficulty_effect: float = 0.0
    lapse_difficulty: float = 0.9
    correct_retry_stability: float = 0.1
    correct_retry_difficulty: float = 0.0
    retry_slowness_difficulty: float = 0.1
    wrong_retry_stability: float = -1.0
    wrong_retry_difficulty: float = 0.8
    log_decay: float = -1.75  # of the curve's exponent
    logit_offset: float = 0.0
    difficulty_logit: float = 0.0


_PRIOR_STD = dict.fromkeys(RecallParameters._fields, 0.4) | {
    **dict.fromkeys(["first_correct_stability", "first_wrong_stability", "lapse_surprise"], 1.0),
    **dict.fromkeys(["log_growth", "lapse_stability", "log_decay", "logit_offset"], 0.7),
    **dict.fromkeys(["lapse_retention", "lapse_difficulty_effect", "grade_difficulty"], 0.2),
    **dict.fromkeys(["correct_retry_difficulty", "retry_slowness_difficulty"], 0.25),
    **dict.fromkeys(["growth_saturation", "slowness_difficulty"], 0.12),
    "correct_difficulty": 0.05,
}
PRIOR = laplace.Gaussian(
    np.array(RecallParameters()), np.diag([std**-2 for std in _PRIOR_STD.values()])
)


class Reviews(NamedTuple):
    """One element per answer. A trace is the memory of one student for one question."""

    trace: np.ndarray  # the index of the trace
    horizon: np.ndarray
    time: np.ndarray  # in seconds, or NaN
    query_time: np.ndarray  # the time for which recall is predicted
    correct: np.ndarray
    grade: np.ndarray
    slowness: np.ndarray


@compiled(error_model="numpy", forceinline=True)
def compute_recall(parameters: RecallParameters, trace: np.ndarray, time: float) -> float:
    """Return the probability of recall at `time`, for an answered `trace`."""
    decay = math.exp(parameters.log_decay)
    days = max(time - trace[LAST_TIME], 0.0) / _SECONDS_PER_DAY
    factor = (1 - _LOSS_AT_STABILITY) ** (-1 / decay) - 1
    return math.exp(-decay * math.log(1 + factor * days * math.exp(-trace[LOG_STABILITY])))


@compiled(error_model="numpy", forceinline=True)
def compute_logit_loss(recall: float) -> float:
    """Return how far the logit of a correct answer at `recall` is below that at no delay."""
    probability = _MAX_RECALL * recall
    return max(MAX_LOGIT - math.log(probability / (1 - probability)), 0.0)


@compiled(error_model="numpy", forceinline=True)
def update_trace(
    parameters: RecallParameters,
    trace: np.ndarray,
    time: float,
    correct: bool,
    grade: float,
    slowness: float,
) -> None:
    """Update `trace` in place with an answer. Its `LAST_TIME` is NaN before the first."""
    if math.isnan(time):
        return
    p, stability, difficulty = parameters, trace[LOG_STABILITY], trace[DIFFICULTY]
    graded_growth, graded_difficulty = p.grade_growth * grade, p.grade_difficulty * grade
    if math.isnan(trace[LAST_TIME]):
        stability, difficulty = p.first_wrong_stability, p.first_wrong_difficulty
        if correct:
            stability = p.first_correct_stability + p.first_slowness_stability * slowness
            stability += 2 * graded_growth
            difficulty = graded_difficulty + p.slowness_difficulty * slowness
    else:
        loss = 1 - compute_recall(p, trace, time)
        days = max(time - trace[LAST_TIME], 0.0) / _SECONDS_PER_DAY
        retry_weight = math.exp(-days / _RETRY_DAYS)
        if correct:
            log_growth = p.log_growth + graded_growth - difficulty - p.growth_saturation * stability
            log_growth += (p.slowness_growth + p.squared_slowness_growth * slowness) * slowness
            spacing = (loss / _LOSS_AT_STABILITY) ** math.exp(p.log_spacing)
            retry_gain = p.correct_retry_stability + graded_growth
            retry_gain /= 1 + math.exp(stability) / _RETRY_STABILITY_DAYS
            stability += math.log(1 + math.exp(log_growth) * spacing) + retry_weight * retry_gain
            review = graded_difficulty + p.correct_difficulty + p.slowness_difficulty * slowness
            retry = graded_difficulty + p.correct_retry_difficulty
            retry += p.retry_slowness_difficulty * slowness
        else:
            lapsed = p.lapse_stability + p.lapse_retention * stability + p.lapse_surprise * loss
            lapsed = min(lapsed + p.lapse_difficulty_effect * difficulty, stability)
            stability = lapsed + retry_weight * (stability + p.wrong_retry_stability - lapsed)
            review, retry = p.lapse_difficulty, p.wrong_retry_difficulty
        headroom = min(1 - difficulty * math.exp(-p.log_max_difficulty), 1.0)
        difficulty += headroom * (review + retry_weight * (retry - review))
    trace[LOG_STABILITY] = min(max(stability, _MIN_LOG_STABILITY), _MAX_LOG_STABILITY)
    trace[DIFFICULTY] = max(difficulty, -1.0)
    trace[LAST_TIME] = time


def create_traces(count: int) -> np.ndarray:
    """Return `[count, TRACE_COLUMNS]`: traces without an answer."""
    traces = np.zeros((count, len(TRACE_COLUMNS)))
    traces[:, LAST_TIME] = np.nan
    return traces


@compiled(error_model="numpy")
def scan_traces(
    parameters: RecallParameters, reviews: Reviews, traces: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Update `traces` in place with `reviews`. Return by row, from the answers before its horizon:
    its trace, the logit lost to the delay, and the logit of a correct answer."""
    row_count = len(reviews.trace)
    row_traces = np.empty((row_count, traces.shape[1]))
    losses, logits = np.zeros(row_count), np.zeros(row_count)
    next_row = 0
    for row in range(row_count + 1):
        while next_row < (reviews.horizon[row] if row < row_count else row_count):
            update_trace(
                parameters,
                traces[reviews.trace[next_row]],
                reviews.time[next_row],
                reviews.correct[next_row] > 0,
                reviews.grade[next_row],
                reviews.slowness[next_row],
            )
            next_row += 1
        if row == row_count:
            break
        trace = traces[reviews.trace[row]]
        for column in range(len(trace)):
            row_traces[row, column] = trace[column]
        if not math.isnan(reviews.query_time[row] - trace[LAST_TIME]):
            recall = compute_recall(parameters, trace, reviews.query_time[row])
            losses[row] = compute_logit_loss(recall)
            offset = parameters.logit_offset + parameters.difficulty_logit * trace[DIFFICULTY]
            logits[row] = MAX_LOGIT + offset - losses[row]
    return row_traces, losses, logits


def mark_reviews(trace: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that come `MIN_REVIEW_SECONDS` or more after their trace's last."""
    order = np.argsort(trace, kind="stable")
    is_review = np.zeros(len(trace), bool)
    is_review[order[1:]] = (np.diff(trace[order]) == 0) & (
        np.diff(time[order]) >= MIN_REVIEW_SECONDS
    )
    return is_review


def fit_recall(
    reviews: Reviews, is_scored: np.ndarray, prior: laplace.Gaussian, max_rows: int
) -> laplace.Gaussian:
    """Return the posterior of the parameters given the rows `is_scored` of `reviews`.

    It uses evenly spaced traces with about `max_rows` rows in all.
    """
    scored_traces = np.unique(reviews.trace[is_scored])
    stride = np.isin(reviews.trace, scored_traces).sum() // max_rows + 1
    scored_traces = scored_traces[::stride]
    rows = np.flatnonzero(np.isin(reviews.trace, scored_traces))
    sample = Reviews(*(column[rows] for column in reviews))
    sample = sample._replace(
        trace=scored_traces.searchsorted(sample.trace),
        horizon=np.arange(len(rows)),
        query_time=np.where(is_scored[rows], sample.query_time, np.nan),  # skips the other logits
    )
    scored_rows = np.flatnonzero(is_scored[rows])

    def compute_logits(values: np.ndarray) -> np.ndarray:
        traces = create_traces(len(scored_traces))
        return scan_traces(RecallParameters(*values.tolist()), sample, traces)[2][scored_rows]  # type: ignore[no-any-return]

    return laplace.fit_posterior(compute_logits, sample.correct[scored_rows], prior)
