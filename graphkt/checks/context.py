"""The registry of checks, their shared context, and `check_model`."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cache, cached_property, wraps
from unittest import SkipTest

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone

from graphkt.arguments import checked, require_known
from graphkt.checks.outcomes import OUTCOMES, with_outcomes
from graphkt.data import Ids
from graphkt.datasets import Simulated
from graphkt.errors import LeakError
from graphkt.log import Log
from graphkt.model import Model
from graphkt.online.learner import Learner
from graphkt.reading import read_log
from graphkt.training.runtime import choose_device
from graphkt.utils.logging import log_info, quiet

TOLERANCE = 1e-5
GPU_TOLERANCE = 5e-3  # a wide LSTM multiplies in float16, which keeps three digits of each gate
Check = Callable[["CheckContext"], None]
CHECKS: list[Check] = []


@cache
def _simulate_cohort(student_count: int) -> Log:
    """Return a log that all contexts share, so callers copy it.

    The seed alone fixes the questions, so cohorts of any size answer the same ones.
    """
    dataset = Simulated(students=student_count, questions=36, skills=4, answers=25, seed=1)
    return with_outcomes(dataset.log)


class CheckContext:
    """A model and the simulated `log`, `train` and `test` that the checks share.

    The model is cloned, never changed. The log has `response_time`, `score`, `hint_count`,
    `attempt_count` and `option`, which are known only after the answer.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.log = deepcopy(_simulate_cohort(160))
        self.train, self.test = self.log.split(0.25)

    def fit(self, log: Log) -> Model:
        """Return a new clone of the model, fitted on `log`."""
        return clone(self.model).fit(log)

    @cached_property
    def fitted(self) -> Model:
        """The clone that is fitted on `train`, once for all checks."""
        return self.fit(self.train)

    @cached_property
    def large_test(self) -> Log:
        """800 further students on the same questions, for checks that compare scores.

        On the 40 students of `test`, sampling error alone moves a difference of AUCs by 0.03.
        """
        log = deepcopy(_simulate_cohort(800))
        return replace(log, students=Ids(f"held out {name}" for name in log.students))

    @cached_property
    def _large_test_probabilities(self) -> np.ndarray:
        return self.fitted.probabilities(self.large_test)

    @cached_property
    def random_label_split(self) -> tuple[Log, Log]:
        """A training and a test log whose labels are random, with six answers to a question."""
        rng = np.random.default_rng(0)
        row_count = 9000
        skills = [";".join(rng.choice(list("abcdefgh"), 3, replace=False)) for _ in range(1500)]
        question = rng.integers(0, len(skills), row_count)
        frame = pd.DataFrame({"student": np.arange(row_count) // 30, "question": question})
        correct = rng.integers(0, 2, row_count)
        frame = frame.assign(skills=np.array(skills)[question], correct=correct)
        return with_outcomes(read_log(frame)).split(0.3)

    @cached_property
    def fitted_on_random_labels(self) -> Model:
        """The clone that is fitted on the training log of `random_label_split`."""
        return self.fit(self.random_label_split[0])

    @property
    def on_gpu(self) -> bool:
        """Whether the model runs on a GPU, where results vary in their last digits."""
        return choose_device(self.model.get_params().get("device", "cpu")).type != "cpu"

    def assert_close(self, a: ArrayLike, b: ArrayLike, message: str) -> None:
        """Fail with `message` unless `a` equals `b`, up to the rounding of the model's device."""
        tolerance = GPU_TOLERANCE if self.on_gpu else TOLERANCE
        assert_within_tolerance(a, b, message, tolerance=tolerance)

    def predict(self, answers: Log | pd.DataFrame, model: Model | None = None) -> np.ndarray:
        """Return the probabilities that `model`, by default `fitted`, predicts for `answers`."""
        log = answers if isinstance(answers, Log) else read_log(answers)
        return np.asarray((model or self.fitted).predict(log)["probability"])

    def predict_online(self, learner: Learner, frame: pd.DataFrame) -> np.ndarray:
        """Return `learner`'s probability of each row of `frame`, before it observes that row."""
        probabilities = []
        for row in frame.drop(columns="student").to_dict("records"):
            outcome = {name: row.pop(name) for name in OUTCOMES}
            question = row.pop("question")
            probabilities.append(learner.predict([question], **row))
            learner.observe(question, **outcome, **row)
        return np.concatenate(probabilities)

    def history(self, answers: int, student: str = "newcomer") -> pd.DataFrame:
        """Return `answers` rows of `student`, sampled from `test`, at growing intervals."""
        rows = self.test.to_frame().sample(answers, replace=True, random_state=answers)
        timestamps = 1.7e9 + 400.0 * np.arange(answers) ** 1.2
        return rows.reset_index(drop=True).assign(student=student, timestamp=timestamps)


@checked
def check_model(model: Model, *, waive: str | Sequence[str] = ()) -> None:
    """Run every check on an unfitted model, and raise an `AssertionError` that lists failures.

    A check that does not apply to the model is skipped, with a note that gives the reason.

    Args:
        waive: The names of checks that the model fails by design, such as
            "check_student_independence". They are not run, and a note names them.
    """
    waived_names = list(dict.fromkeys([waive] if isinstance(waive, str) else waive))
    require_known("check_model", "check", waived_names, [check.__name__ for check in CHECKS])
    waiver = f"waived {', '.join(waived_names)}"
    if waived_names:
        log_info(f"{model!r}: {waiver}")
    context = CheckContext(model)
    checks = [check for check in CHECKS if check.__name__ not in waived_names]
    failures = {}
    for run_check in checks:
        try:
            with quiet():
                run_check(context)
        except SkipTest as reason:
            log_info(f"skipped {run_check.__name__}: {reason}")
        except AssertionError as error:
            failures[run_check.__name__] = error
    heading = (
        f"{model!r} failed {len(failures)} of {len(checks)} checks"
        f"{f' ({waiver})' if waived_names else ''}. To waive a check that it fails by design, "
        "add its name to waive=[...]."
    )
    lines = [f"{name}: {error}" for name, error in failures.items()]
    assert_true(not failures, "\n".join([heading, *lines]))


def check(function: Check) -> Check:
    """Register `function` in `CHECKS`. An uncaught `LeakError` counts as its failure."""

    @wraps(function)
    def run_check(context: CheckContext) -> None:
        try:
            function(context)
        except LeakError as error:
            raise AssertionError(str(error)) from error

    CHECKS.append(run_check)
    return run_check


def assert_true(condition: object, message: str) -> None:
    """Raise `AssertionError` unless `condition` holds, also under `python -O`."""
    if not condition:
        raise AssertionError(message)


def assert_within_tolerance(
    actual: ArrayLike, expected: ArrayLike, message: str, *, tolerance: float
) -> None:
    """Fail with `message` if any elements differ by more than `tolerance`."""
    max_difference = np.max(np.abs(np.asarray(actual) - np.asarray(expected)))
    assert_true(max_difference <= tolerance, f"{message} (they differ by {max_difference:.2g})")
