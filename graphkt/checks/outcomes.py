"""Post-answer columns whose values reveal the label, for the leak checks."""

from dataclasses import replace

import numpy as np

from graphkt.data import Ids, Labels
from graphkt.data.ids import Column
from graphkt.log import Log

OUTCOMES = ("correct", "response_time", "score", "hint_count", "attempt_count", "option")
_OPTIONS = Ids(["a", "b", "c", "d"])  # the first is the key
_FLIPPED_SECONDS = 500.0  # the response time of a flipped row


def with_outcomes(log: Log) -> Log:
    """Return `log` with a score, hints, attempts and an option, each of which reveals its label.

    They depend on no other answer, so changing some labels leaves the other rows unchanged.
    """
    distractor_count = len(_OPTIONS) - 1
    distractor = 1 + (log.position + log.question) % distractor_count
    misses = np.where(log.correct, 0, distractor)
    columns: dict[str, Column] = {
        "score": 1 - misses / distractor_count,
        "hint_count": misses.astype(np.float64),
        "attempt_count": misses + 1.0,
        "option": Labels(misses.astype(np.int32), _OPTIONS),
    }
    return replace(log, columns=log.columns | columns)


def flip_outcome_columns(log: Log, rows: np.ndarray) -> Log:
    """Return `log` with every one of the `OUTCOMES` changed where the mask `rows` is True."""
    correct = np.where(rows, 1 - log.correct, log.correct)
    response_times = np.where(rows, _FLIPPED_SECONDS, np.asarray(log.columns["response_time"]))
    columns = log.columns | {"response_time": response_times}
    return with_outcomes(replace(log, correct=correct, columns=columns))
