import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

import graphkt as kt
from graphkt.features.sparse.encoder import FeatureEncoder


def simulate_bkt_log(prior, learn, forget, guess, slip, student_count=4000, answer_count=15):
    rng = np.random.default_rng(0)
    known, correct = rng.random(student_count) < prior, []
    for _ in range(answer_count):
        correct.append(rng.random(student_count) < np.where(known, 1 - slip, guess))
        known = rng.random(student_count) < np.where(known, 1 - forget, learn)
    return kt.read_log(
        pd.DataFrame(
            {
                "student": np.tile(np.arange(student_count), answer_count),
                "question": "q",
                "skills": "s",
                "correct": np.concatenate(correct),
            }
        )
    )


@pytest.mark.parametrize("true_parameters", [(0.3, 0.15, 0, 0.2, 0.1), (0.6, 0.2, 0.07, 0.3, 0.05)])
def test_bkt_recovers_true_parameters(true_parameters):
    log = simulate_bkt_log(*true_parameters)
    model = kt.BKT(forgets=true_parameters[2] > 0, restarts=1).fit(log)
    np.testing.assert_allclose(model.parameters().loc["s"], true_parameters, atol=0.03)
    assert model.log_likelihood_ == pytest.approx(
        -len(log) * kt.metrics.log_loss(log.correct, model.probabilities(log))
    )


def test_bkt_matches_closed_form_with_two_skills():
    answers = {"student": "a", "question": ["x", "xy"], "skills": ["x", "x;y"], "correct": [1, 0]}
    model = kt.BKT(joint=False).fit(log := kt.read_log(pd.DataFrame(answers)))
    model.parameters_[:] = 0.5, 0.1, 0, 0.2, 0.1
    known = 0.45 / 0.55 + (1 - 0.45 / 0.55) * 0.1
    np.testing.assert_allclose(
        model.probabilities(log), [0.55, (known * 0.9 + (1 - known) * 0.2 + 0.55) / 2]
    )


def test_bkt_treats_known_skill_set_as_one_skill():
    answers = pd.DataFrame(
        {
            "student": "a",
            "question": ["x", "y", "xz"],
            "skills": ["x", "y", "x;z"],
            "correct": [1, 0, 1],
        }
    )
    model = kt.BKT().fit(kt.read_log(answers))
    assert model.parameters().index.tolist() == ["x", "y", "x;z"]
    learner = model.learner()
    learner.observe("x", True)
    assert learner.predict("xz") == model.learner().predict("xz")
    assert learner.predict("xy", skills="x;y") == pytest.approx(learner.predict(["x", "y"]).mean())


def test_bkt_stays_bounded_when_students_get_worse():
    table = (
        kt.BKT(restarts=3)
        .fit(simulate_bkt_log(0.1, 0.3, 0, 0.9, 0.8, student_count=300))
        .parameters()
    )
    assert (table["guess"] + table["slip"] < 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("l2", [0.1, 1, 10])
def test_fm_of_rank_zero_matches_sklearn_logistic_regression(parts, l2):
    columns = ["student", "question", "question_type"]
    train, test = (part.to_frame() for part in parts)
    one_hot = OneHotEncoder(handle_unknown="ignore").fit(train[columns])
    reference = LogisticRegression(C=1 / l2, tol=1e-10, max_iter=5000).fit(
        one_hot.transform(train[columns]), train["correct"]
    )
    model = kt.FM(columns, rank=0, link="logit", l2=l2).fit(parts[0])
    for part, frame in zip(parts, (train, test), strict=True):
        np.testing.assert_allclose(
            model.probabilities(part),
            reference.predict_proba(one_hot.transform(frame[columns]))[:, 1],
            atol=1e-4,
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        kt.FM(["a", "b"], 2),
        kt.FM(["a", "b"], 4, "logit"),
        kt.DeepFM(["a", "b"], link="probit"),
        kt.DeepFM(["a", "b"], field_aware=True),
    ],
    ids=repr,
)
def test_fm_recovers_simulated_interaction(model):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 12, (2, 30_000))
    probability = ndtr(0.3 + (rng.normal(size=(12, 2)) @ rng.normal(size=(2, 12)))[a, b] * 0.7)
    frame = pd.DataFrame(
        {
            "student": np.arange(30_000) // 100,
            "question": "q",
            "a": a,
            "b": b,
            "correct": rng.random(30_000) < probability,
        }
    )
    log = kt.read_log(frame)
    assert np.abs(model.fit(log).probabilities(log) - probability).mean() < 0.03


def encode_features(features, train, test=None):
    log = kt.read_log(pd.DataFrame({"question": "q", "correct": 1, "student": "a", **train}))
    other = (
        log
        if test is None
        else kt.read_log(pd.DataFrame({"question": "q", "correct": 1, "student": "a", **test}))
    )
    return (
        FeatureEncoder.fit(features, log)
        .encode(other, log.catalog.index_questions(other.catalog), log.catalog)[0]
        .toarray()
    )


def test_count_fields_use_only_earlier_steps_of_same_student():
    answers = {
        "student": list("aaaabb"),
        "question": list("xzxzxx"),
        "skills": ["s", "s;t", "s", "s;t", "s", "s"],
        "correct": [1, 0, 1, 1, 0, 1],
        "step": [1, 2, 2, 3, 1, 2],
    }
    counts = np.expm1(encode_features(["wins", "fails"], answers)).round()[:, [1, 2, 4, 5]]
    assert counts.tolist() == [
        [0, 0, 0, 0],
        [1, 0, 0, 0],
        [1, 0, 0, 0],
        [2, 0, 1, 1],
        [0, 0, 0, 0],
        [0, 0, 1, 0],
    ]
    assert np.expm1(encode_features(["attempts(question)"], answers).sum(1)).round().tolist() == [
        0,
        0,
        1,
        1,
        0,
        1,
    ]


def test_field_types_encode_missing_and_unseen_values():
    train = {"c": ["x", "y"], "m": ["p;q", "q"], "n": ["0", "2.5"]}
    test = {"c": ["y", "new", ""], "m": ["q;new", "p; q", ""], "n": ["2.5", "0", ""]}
    assert encode_features(["c"], train, test).tolist() == [[0, 0, 1], [1, 0, 0], [1, 0, 0]]
    assert encode_features(["m"], train, test).tolist() == [[1, 0, 1], [0, 1, 1], [1, 0, 0]]
    assert encode_features(["n"], train, test).tolist() == [[0, 1], [0, -1], [1, 0]]
    assert encode_features(["c*bins(n)"], train, test).argmax(1).tolist() == [2, 0, 0]


def test_default_features_exclude_post_answer_columns(log):
    assert FeatureEncoder.fit(None, log).names == [
        "question",
        "skills",
        "wins",
        "fails",
        "question_type",
    ]
    assert FeatureEncoder.fit(None, log.split(by="time")[0]).names[0] == "question"


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (["hints"], "need a column 'hints'"),
        (["correct"], "cannot be a feature"),
        (["skills*question"], "crossed"),
        (["log(question)"], "not one of"),
    ],
)
def test_fm_rejects_invalid_features(log, features, message):
    with pytest.raises(ValueError, match=message):
        kt.FM(features).fit(log)


@pytest.mark.slow
def test_deepfm_with_slam_fields_saves_and_traces_online(slam_directory, tmp_path):
    slam = kt.datasets.SLAM(path=slam_directory)
    features = [
        "student",
        "words(sentence)",
        "countries",
        "number(time)",
        "bins(time)*format",
        "wins(word)",
        "pebg",
    ]
    kt.DeepFM(features, max_epochs=3).fit(slam.train, slam.dev).save(tmp_path / "m")
    model = kt.load(tmp_path / "m")
    rows = slam.test.select("u+3")
    learner = model.learner("u+3", slam.train.extended(slam.dev))
    frame = rows.to_frame()
    online = learner.predict(
        frame["question"], **frame[["sentence", "countries", "time", "format", "word"]]
    )
    np.testing.assert_allclose(online, model.predict(rows)["probability"], atol=1e-5)
