"""Best-LR and DAS3H against loops over the answers and scikit-learn's logistic regression."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

import graphkt as kt
from graphkt.features.sparse.encoder import FeatureEncoder
from graphkt.features.sparse.time_windows import TimeWindows

HOUR, DAY = 3600, 86_400
WINDOWS = (HOUR, DAY, 7 * DAY, 30 * DAY, np.inf)
SKILLS = ["a", "b", "a;b", "c", "b;c", ""]


def simulate_frame(students, questions, seed):
    """Return answers with steps, equal timestamps, and gaps that end exactly on a window's edge."""
    rng = np.random.default_rng(seed)
    student = np.arange(students).repeat(30)
    question = rng.integers(0, questions, len(student))
    gaps = rng.choice([0, 60, 590, 1800, HOUR, DAY, 6 * DAY, 23 * DAY], len(student))
    columns = {
        "student": [f"s{seed}-{index}" for index in student],
        "question": [f"q{index}" for index in question],
        "skills": [SKILLS[index % len(SKILLS)] for index in question],
        "correct": (rng.random(len(student)) < rng.random(students)[student]).astype(int),
        "timestamp": 1.7e9 + gaps.cumsum(),
        "step": (rng.random(len(student)) < 0.7).cumsum(),
    }
    return pd.DataFrame(columns)


def count_answers(name, history):
    wins = sum(answer.correct for answer in history)
    return {f"wins {name}": np.log1p(wins), f"attempts {name}": np.log1p(len(history))}


def filter_by_skill(skill, history):
    return [answer for answer in history if skill in answer.skills.split(";")]


def compute_best_lr_features(row, history):
    features = {row.question: 1} | count_answers("in all", history)
    features |= count_answers("on the question", [a for a in history if a.question == row.question])
    for skill in row.skills.split(";"):
        features |= {skill: 1} | count_answers(skill, filter_by_skill(skill, history))
    return features


def compute_das3h_features(row, history, windows=WINDOWS):
    now = row.timestamp
    if history and now - history[-1].timestamp < 600:
        now = history[-1].timestamp
    features = {row.question: 1}
    for skill in row.skills.split(";"):
        features[skill] = 1
        for window in windows:
            within = [a for a in filter_by_skill(skill, history) if now - a.timestamp < window]
            features |= count_answers(f"{skill} {window}", within)
    return features


def compute_reference_features(formula, frame):
    features = []
    for _, student_rows in frame.groupby("student", sort=False):
        rows = list(student_rows.itertuples())
        features += [formula(row, [a for a in rows if a.step < row.step]) for row in rows]
    return features


def read_frame(frame):
    log = kt.read_log(frame, repeats="attempts")
    assert log.to_frame().index.tolist() == frame.index.tolist()
    return log


@pytest.fixture(scope="module")
def frames():
    # The second has four new questions.
    return simulate_frame(30, 12, seed=0), simulate_frame(6, 16, seed=1)


def sort_nonzero_columns(matrix):
    """Return the columns of `matrix` that are not all 0, in sorted order."""
    return sorted(map(tuple, matrix[:, matrix.any(axis=0)].T.astype(float).round(4)))


parametrize_models = pytest.mark.parametrize(
    ("name", "formula"), [("best-lr", compute_best_lr_features), ("das3h", compute_das3h_features)]
)


@parametrize_models
def test_features_match_paper(frames, name, formula):
    log = read_frame(frames[0])
    actual = kt.models.create(name).fit(log).encoder_.build_matrix(log).toarray()
    expected = DictVectorizer(sparse=False).fit_transform(
        compute_reference_features(formula, frames[0])
    )
    np.testing.assert_allclose(
        sort_nonzero_columns(actual), sort_nonzero_columns(expected), atol=2e-4
    )


def predict_with_sklearn(formula, frames):
    train, test = (compute_reference_features(formula, frame) for frame in frames)
    vectorizer = DictVectorizer().fit(train)
    regression = LogisticRegression(C=1, tol=1e-10, max_iter=5000)
    regression.fit(vectorizer.transform(train), frames[0]["correct"])
    return regression.predict_proba(vectorizer.transform(test))[:, 1]


@pytest.mark.slow
@parametrize_models
def test_predictions_match_sklearn_in_batch_and_online(frames, name, formula):
    expected = predict_with_sklearn(formula, frames)
    model = kt.models.create(name).fit(read_frame(frames[0]))
    np.testing.assert_allclose(model.probabilities(read_frame(frames[1])), expected, atol=1e-4)
    learner = model.learner()
    for row in frames[1].head(30).itertuples():
        known = {"skills": row.skills, "step": row.step, "timestamp": row.timestamp}
        assert learner.predict(row.question, **known) == pytest.approx(
            expected[row.Index], abs=1e-4
        )
        learner.observe(row.question, row.correct, **known)


def test_das3h_without_timestamps_uses_unbounded_window_and_logs_it(frames, capsys):
    model = kt.DAS3H().fit(read_frame(frames[0].drop(columns="timestamp")))
    assert "no timestamps, so windows(wins) is left out" in capsys.readouterr().err
    expected = predict_with_sklearn(
        lambda row, history: compute_das3h_features(row, history, [np.inf]), frames
    )
    np.testing.assert_allclose(model.probabilities(read_frame(frames[1])), expected, atol=1e-4)


def build_single_skill_log(timestamps):
    answers = {"student": "s", "question": "q", "skills": "a", "correct": 1}
    return read_frame(pd.DataFrame(answers | {"timestamp": 1.7e9 + np.array(timestamps, float)}))


def count_attempts_by_window(log):
    matrix = FeatureEncoder.fit(["windows(attempts)"], log).build_matrix(log).toarray()
    return np.expm1(matrix[:, len(TimeWindows().seconds) :]).round().tolist()


def test_windows_do_not_depend_on_response_duration():
    quick, slow = (
        count_attempts_by_window(build_single_skill_log([0, 3500, end]))[2] for end in (3510, 4000)
    )
    assert quick == slow == [2, 2, 2, 2]
    assert count_attempts_by_window(build_single_skill_log([0, 3500, 4200]))[2] == [1, 2, 2, 2]


def test_windows_do_not_advance_on_missing_or_decreasing_timestamps():
    log = build_single_skill_log(range(5))
    log = replace(
        log, columns={"timestamp": np.array([np.nan, 2 * DAY, np.nan, 0, 2 * DAY + HOUR])}
    )
    assert [row[:2] for row in count_attempts_by_window(log)] == [
        [0, 0],
        [0, 0],
        [1, 1],
        [2, 2],
        [0, 3],
    ]


def test_window_and_state_are_bounded_per_skill():
    max_answers = TimeWindows().max_answers
    log = build_single_skill_log(range(max_answers + 50))
    assert count_attempts_by_window(log)[-1] == [max_answers] * 4
    for history, expected_length in (
        (log, max_answers),
        (build_single_skill_log([0, 1, 20 * DAY, 40 * DAY]), 2),
    ):
        encoder = FeatureEncoder.fit(["windows(wins)"], history)
        _, state = encoder.encode(history, history.catalog.items, history.catalog, {})
        assert [len(column) for column in state["windows(wins)"]] == [expected_length] * 3


def test_shared_count_sums_over_skills(frames):
    log = read_frame(frames[0])
    shared, separate = (
        FeatureEncoder.fit([f], log).build_matrix(log) for f in ("shared(fails)", "fails")
    )
    np.testing.assert_allclose(shared.toarray()[:, 0], separate.sum(axis=1), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("model", [kt.FM(sweeps=20), kt.DeepFM(max_epochs=2)], ids=repr)
def test_count_fields_work_in_factorization_machines(frames, model, timed, tmp_path):
    train, test = (
        read_frame(frame if timed else frame.drop(columns="timestamp")) for frame in frames
    )
    features = "skills,windows(fails(question)),shared(wins(skills)),total(wins),total(fails)"
    model.set_params(features=features).fit(train).save(tmp_path / "model")
    probabilities = kt.load(tmp_path / "model").probabilities(test)
    np.testing.assert_allclose(probabilities, model.probabilities(test), atol=1e-6)
    assert probabilities.std() > 0


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("windows(question)", "takes wins, fails or attempts"),
        ("shared(windows(wins))", "takes wins, fails or attempts"),
        ("total(wins(question))", r"write shared\(wins\(question\)\)"),
        ("window(wins)", "did you mean 'windows'"),
        ("shared(wins(correct))", "cannot be a feature"),
    ],
)
def test_fm_rejects_invalid_count_fields(log, field, message):
    with pytest.raises(kt.SettingError, match=message):
        kt.FM([field]).fit(log)
