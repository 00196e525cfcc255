"""The check that a fit on a few answers is not overconfident."""

import numpy as np

from graphkt.checks.context import CheckContext, assert_true, check
from graphkt.checks.outcomes import with_outcomes
from graphkt.reading import read_log
from graphkt.utils.logging import format_count

# The answer count, the student count, and the label of all answers.
_TINY_LOGS = ((1, 1, 1), (1, 1, 0), (5, 1, 1), (6, 3, 0))
_HISTORY_LENGTH = 6  # short, since a student's own answers are evidence too
_LAPLACE_FRACTION = 0.1  # after n equal labels, Laplace's rule gives the other 1 / (n + 2)


@check
def check_small_sample_confidence(context: CheckContext) -> None:
    """A fit on n answers, all right or all wrong, predicts nothing within 0.1/(n + 2) of 0 or 1."""
    test = context.test.head(_HISTORY_LENGTH)
    for answer_count, student_count, correct in _TINY_LOGS:
        frame = context.history(answer_count).assign(correct=correct)
        frame["student"] = np.arange(answer_count) % student_count
        tiny_log = with_outcomes(read_log(frame))
        model = context.fit(tiny_log)
        probabilities = np.concatenate([context.predict(log, model) for log in (tiny_log, test)])
        extreme = probabilities[np.argmax(np.abs(probabilities - 0.5))]
        margin = _LAPLACE_FRACTION / (answer_count + 2)
        answers = format_count(answer_count, "right answer" if correct else "wrong answer")
        assert_true(
            margin <= extreme <= 1 - margin,
            f"fitted on {answers} of {format_count(student_count, 'student')}, the model predicts "
            f"{extreme:.4f}; it needs a prior that keeps it between {margin:.3f} and "
            f"{1 - margin:.3f}",
        )
