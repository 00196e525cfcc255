import numpy as np
import pytest

import graphkt as kt
from graphkt.checks import leaks


class CohortMean(kt.Model):
    """Predicts the mean label of the whole log, so it reads other students' and later answers."""

    def __init__(self, seed=0):
        self.seed = seed

    def learn(self, fit):
        pass

    def trace(self, log, items, state):
        return np.full(len(log.correct), log.correct.mean()), {}


@pytest.fixture(autouse=True)
def _select_two_checks(monkeypatch):
    checks = [leaks.check_causality, leaks.check_student_independence]
    monkeypatch.setattr("graphkt.checks.context.CHECKS", checks)


def test_failure_explains_how_to_waive():
    with pytest.raises(AssertionError, match=r"failed 2 of 2 checks\. .*waive=\["):
        kt.checks.check_model(CohortMean())


def test_waiver_covers_only_the_named_check():
    with pytest.raises(AssertionError) as failure:
        kt.checks.check_model(CohortMean(), waive="check_student_independence")
    heading, line = str(failure.value).splitlines()
    assert "failed 1 of 1 checks (waived check_student_independence)" in heading
    assert line.startswith("check_causality: ")


def test_waived_checks_are_named_in_a_note(capsys):
    kt.checks.check_model(CohortMean(), waive=["check_causality", "check_student_independence"])
    assert "waived check_causality, check_student_independence" in capsys.readouterr().err


def test_unknown_check_raises_with_suggestion():
    with pytest.raises(kt.ArgumentError, match="did you mean 'check_student_independence'"):
        kt.checks.check_model(CohortMean(), waive=["student_independence"])
