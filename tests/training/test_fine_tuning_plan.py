import pandas as pd
import pytest

import graphkt as kt
from graphkt.training.fine_tuning_plan import FineTuningPlan


def test_large_log_gets_few_epochs():
    answer_counts = (1_999_999, 2_000_000, 3_500_000)
    assert [FineTuningPlan.from_answer_count(n).epochs for n in answer_counts] == [10, 3, 2]


@pytest.mark.parametrize(("large_log_answers", "expected"), [(199, ["frequent"]), (200, None)])
def test_default_fit_learns_question_vectors_only_on_large_log(
    large_log_answers, expected, monkeypatch
):
    monkeypatch.setattr("graphkt.models.graphkt.LARGE_LOG_ANSWERS", large_log_answers)
    rows = [
        {"student": student, "question": question, "correct": student % 2}
        for question, answer_count in {"rare": 99, "frequent": 100}.items()
        for student in range(answer_count)
    ]
    model = kt.GraphKT(max_epochs=1).fit(kt.read_log(pd.DataFrame(rows)))
    indices = model.vector_questions_
    assert (None if indices is None else list(model.catalog_.questions[indices])) == expected
