"""Dense features of outcomes besides the label, and of a question's context."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.features.dense.outcomes import MEASURES, OutcomeStatistics
from graphkt.features.dense.pipeline import FeaturePipeline
from graphkt.features.keyed_sums import HeldOutSums
from graphkt.reading.outcome_columns import find_outcome_columns
from graphkt.simulation.config import LogConfig, QuestionConfig, SequencingConfig, StudentConfig
from graphkt.simulation.course import SimulatedCourse

COLUMNS = ("score", "hint_count", "attempt_count", "option")


def test_outcome_deviation_matches_formula():
    rows = {"student": list("abcd"), "question": list("xxyy"), "correct": 0}
    log = kt.read_log(pd.DataFrame(rows | {"score": [0.2, 0.4, 0.6, 0.8]}))
    fold = np.array([0, 1, 1, 1])
    outcomes, by_fold = OutcomeStatistics.create_empty().add_answers(
        log, np.zeros(4), fold, uses_time=True
    )

    def compute_first_deviation(held_out):
        return outcomes.compute_deviations(log, log.catalog.items, np.nan, held_out)[
            0, MEASURES.index("credit")
        ]

    assert compute_first_deviation(None) == pytest.approx(
        (0.2 - (0.6 + 5 * 0.5) / 7) / np.std([0.2, 0.4, 0.6, 0.8]), abs=1e-4
    )
    held_out_deviation = (0.2 - (0.4 + 5 * 0.6) / 6) / np.std([0.4, 0.6, 0.8])
    assert compute_first_deviation(HeldOutSums(fold, by_fold)) == pytest.approx(
        held_out_deviation, abs=1e-4
    )


@pytest.fixture(scope="module")
def outcome_log():
    course = SimulatedCourse(
        QuestionConfig(8, 2, easiness=-1.5),
        8,
        student_config=StudentConfig(general_spread=1.5),
        log_config=LogConfig(COLUMNS),
    )
    return course.run(1500, seed=0).log


def compute_test_loss(log, without=()):
    train, test = log.split(0.5)
    return kt.evaluate(kt.LogisticKT(without=without).fit(train), test).log_loss


@pytest.fixture(scope="module")
def loss_without_outcomes(outcome_log):
    return compute_test_loss(outcome_log, without=["outcomes"])


@pytest.mark.slow
@pytest.mark.parametrize("column", COLUMNS)
def test_outcome_column_improves_later_predictions(outcome_log, loss_without_outcomes, column):
    log = replace(outcome_log, columns={column: outcome_log.columns[column]})
    assert compute_test_loss(log) < loss_without_outcomes - 0.001


def test_learner_matches_batch_on_outcome_columns(tmp_path):
    course = SimulatedCourse(
        QuestionConfig(12, 3), 15, log_config=LogConfig(("timestamp", *COLUMNS))
    )
    frame = course.run(20, seed=0).log.to_frame().astype({"hint_count": int, "attempt_count": int})
    frame.to_csv(tmp_path / "answers.csv", index=False)
    train, test = kt.read_log(tmp_path / "answers.csv").split(["s0"])
    model = kt.GraphKT().fit(train)
    assert set(model.evidence_.statistics.outcomes.columns) == set(MEASURES)
    learner = model.learner()
    rows = frame.query("student == 's0'").to_dict("records")
    for row, expected in zip(rows, model.probabilities(test), strict=True):
        actual = learner.predict(row["question"], timestamp=row["timestamp"])
        assert actual[0] == pytest.approx(expected, abs=1e-5)
        keywords = {name: row[name] for name in ("timestamp", *COLUMNS)}
        keywords["hints"] = keywords.pop("hint_count")
        learner.observe(row["question"], row["correct"], **keywords)


def test_outcome_columns_exclude_totals_copied_to_previous_rows():
    course = SimulatedCourse(
        QuestionConfig(40, 4),
        40,
        sequencing_config=SequencingConfig(retry=1.0),
        log_config=LogConfig(()),
    )
    frame = course.run(30, seed=0).log.to_frame()
    by_question = frame.groupby(
        ["student", (frame["question"] != frame["question"].shift()).cumsum()]
    )
    by_quiz = frame.groupby(["student", frame.groupby("student").cumcount() // 10])["correct"]
    totals = {
        "attempts": by_question["correct"].transform("size"),
        "score": by_quiz.transform("mean"),
        "hints": 10 - by_quiz.transform("sum"),
    }

    def detect_columns(**columns):
        return find_outcome_columns(kt.read_log(frame.assign(**columns), repeats="attempts"))

    assert detect_columns(**totals) == {}
    assert detect_columns(attempts=by_question.cumcount() + 1) == {"attempts": "attempts"}


def test_context_feature_detects_effect_of_previous_question():
    rng = np.random.default_rng(0)
    question = rng.integers(0, 4, 12_000)
    is_cued = (question == 1) & (np.roll(question, 1) == 0)
    correct = rng.random(len(question)) < np.where(is_cued, 0.9, 0.5)
    frame = pd.DataFrame({"student": np.arange(len(question)) // 20, "question": question})
    log = kt.read_log(frame.assign(correct=correct), repeats="attempts")
    pipeline, folds = FeaturePipeline.fit(log, seed=0)
    x = pipeline.transform(log, log.catalog.items, None, folds)[0]
    context = x[:, pipeline.names.index("context: after the last answer")]
    assert kt.metrics.auc(is_cued[log.position > 0], (context[log.position > 0] > 2) * 1.0) > 0.99


def test_incremental_statistics_are_centered_on_pooled_means(log):
    first, second = log.split(0.5)
    slow = replace(second, columns={"response_time": 10 * second.columns["response_time"]})
    previous, _ = FeaturePipeline.fit(first, seed=0)
    statistics = FeaturePipeline.fit(slow, seed=0, previous=previous)[
        0
    ].statistics.question_statistics
    seconds = np.concatenate([first.columns["response_time"], slow.columns["response_time"]])
    assert statistics.centres["log time"] == pytest.approx(np.log1p(seconds).mean())
    assert statistics.questions[np.arange(log.num_questions)]["log time"].sum() == pytest.approx(
        0, abs=0.01
    )
