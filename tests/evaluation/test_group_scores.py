import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import graphkt as kt
from graphkt.evaluation.group_scores import Grouping, compute_group_scores

METRICS = ["auc", "accuracy", "log_loss", "rmse"]


@pytest.fixture(scope="module")
def split(log):
    """Each question has 0, 1 or 2 skills, and a quarter of the students have no `school`."""
    frame, rng = log.to_frame(["student", "question", "correct"]), np.random.default_rng(0)
    question, student = pd.factorize(frame["question"])[0], pd.factorize(frame["student"])[0]
    frame["skills"] = np.array(["a", "b", "a;b", "b;c", ""])[question % 5]
    frame["school"] = np.array(["10", "9", "100", None])[student % 4]
    frame["response_time"] = np.array([5.0, 20.0, np.nan])[rng.integers(0, 3, len(frame))]
    frame["x17"] = frame["correct"] * rng.integers(0, 2, len(frame))
    questions = pd.DataFrame({"question": frame["question"].unique()})
    questions["chapter"] = np.array(["one", "two"])[np.arange(len(questions)) % 2]
    return kt.read_log(frame, questions=questions).split(0.5)


@pytest.fixture(scope="module")
def model(split):
    return kt.BKT().fit(split[0])  # its predictions have many ties


@pytest.fixture(scope="module")
def predictions(model, split):
    return split[1].to_frame().assign(probability=model.probabilities(split[1]).astype(float))


def select_scored_rows(predictions):
    return predictions[predictions.groupby("student").cumcount() > 0]


def compute_sklearn_scores(rows):
    correct, probability = rows["correct"].to_numpy(), rows["probability"].to_numpy()
    return [
        metrics.roc_auc_score(correct, probability) if 0 < correct.mean() < 1 else np.nan,
        metrics.accuracy_score(correct, probability >= 0.5),
        metrics.log_loss(correct, probability, labels=[0, 1]),
        metrics.mean_squared_error(correct, probability) ** 0.5,
    ]


def assert_scores_equal(table, rows, column):
    groups = rows.groupby(column, dropna=False)
    assert len(table) == groups.ngroups
    for value, group in groups:
        actual = table.iloc[-1] if pd.isna(value) else table.loc[value]
        assert (actual["count"], actual["students"]) == (len(group), group["student"].nunique())
        np.testing.assert_allclose(actual[METRICS], compute_sklearn_scores(group), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("column", ["question", "student", "school", "chapter", "response_time"])
def test_group_scores_equal_sklearn(model, split, predictions, column):
    table = kt.evaluate(model, split[1], group_by=column).by_group
    assert table.index.name == column
    assert_scores_equal(table, select_scored_rows(predictions), column)


@pytest.mark.parametrize("group_by", ["skill", "skills"])
def test_answer_counts_in_each_of_its_skills(model, split, predictions, group_by):
    result = kt.evaluate(model, split[1], group_by=group_by)
    rows = select_scored_rows(predictions)
    rows = rows.assign(skill=rows["skills"].str.split(";")).explode("skill")
    assert_scores_equal(result.by_group, rows.replace({"skill": {"": None}}), "skill")
    assert result.by_group["count"].sum() > result.count
    assert "(missing)" in str(result)


def test_groups_cover_the_rows_of_the_protocol(model, split, predictions):
    options = {"first_attempts": True, "skip_first": False}
    result = kt.evaluate(model, split[1], group_by="chapter", **options)
    first_attempts = predictions.drop_duplicates(["student", "question"])
    assert result.count == len(first_attempts) < len(predictions)
    assert_scores_equal(result.by_group, first_attempts, "chapter")
    assert result.auc == kt.evaluate(model, split[1], **options).auc


def test_groups_exclude_history_rows(split):
    train, test = split[0].split(0.3, by="time")
    model = kt.BKT().fit(train)
    rows = test.to_frame().assign(probability=model.predict(test)["probability"].astype(float))
    assert_scores_equal(kt.evaluate(model, test, group_by="chapter").by_group, rows, "chapter")


def test_intervals_equal_independent_bootstrap(model, split, predictions):
    actual = kt.evaluate(model, split[1], group_by="chapter").by_group.loc["one"]
    rows = select_scored_rows(predictions).query("chapter == 'one'")
    correct, probability = rows["correct"].to_numpy() == 1, rows["probability"].to_numpy()
    student_rows = list(rows.groupby("student").indices.values())
    rng, samples = np.random.default_rng(1), []
    for _ in range(1000):
        drawn = rng.integers(0, len(student_rows), len(student_rows))
        indices = np.concatenate([student_rows[index] for index in drawn])
        y, p = correct[indices], probability[indices]
        log_loss, rmse = -np.log(np.where(y, p, 1 - p)).mean(), np.mean((p - y) ** 2) ** 0.5
        samples.append([kt.metrics.auc(y, p), np.mean((p >= 0.5) == y), log_loss, rmse])
    for name, (low, high) in zip(METRICS, np.percentile(samples, [2.5, 97.5], 0).T, strict=True):
        bounds = actual[[f"{name}_low", f"{name}_high"]]
        np.testing.assert_allclose(bounds, [low, high], atol=0.1 * (high - low))


def test_intervals_do_not_narrow_when_students_repeat_their_rows():
    rng = np.random.default_rng(0)
    columns = rng.integers(0, 2, 200).astype(np.int8), rng.random(200), np.arange(200) // 5
    records = []
    for repeat_count in (1, 10):
        rows = np.arange(200 * repeat_count)
        grouping = Grouping("x", [0, None], rows, np.zeros_like(rows), {})
        records += compute_group_scores(grouping, *(x.repeat(repeat_count) for x in columns))
    assert records[0]["auc_high"] - records[0]["auc_low"] > 0.1
    assert records[1] == pytest.approx(records[0] | {"count": 2000}, rel=1e-5)


def test_single_student_groups_have_no_intervals(model, split):
    result = kt.evaluate(model, split[1], group_by="student")
    assert result.by_group.filter(regex="_low|_high").isna().all(axis=None)
    assert "intervals are missing for 60 of 60 groups" in result.notes[-1]
    assert str(result).endswith("the 20 largest of 60 groups")


def test_numeric_labels_sort_by_value_with_missing_last(model, split):
    result = kt.evaluate(model, split[1], group_by="school")
    records = json.loads(result.to_json())["breakdowns"]["group"]
    assert [record["group"] for record in records] == ["9", "10", "100", None]
    assert not any("group" in note for note in result.notes)


def test_single_class_group_has_no_auc(model, split):
    result = kt.evaluate(model, split[1], group_by="correct")
    table = result.by_group
    assert table[["auc", "auc_low", "auc_high"]].isna().all(axis=None)
    assert (table["accuracy_low"] < table["accuracy"]).all()
    assert "no AUC for 2 of 2 groups" in result.notes[-1]
    assert "NaN" not in result.to_json()


@pytest.mark.parametrize("column", ["correct", "response_time", "x17"])
def test_post_answer_column_is_marked(model, split, column, capsys):
    result = kt.evaluate(model, split[1], group_by=column)
    message = f"group_by={column!r} is known only after the answer"
    assert message in str(result)
    assert message in capsys.readouterr().err
    assert result.hindsight == []  # the overall score is not affected


def test_skill_names_are_a_column():
    frame = pd.DataFrame({"student": np.arange(40) // 4, "question": [1, 2] * 20})
    frame = frame.assign(skills=["s1", "s2"] * 20, skill_name=["Sums", "Ratios"] * 20)
    train, test = kt.read_log(frame.assign(correct=np.arange(40) % 3 > 0)).split(0.3)
    table = kt.evaluate(kt.BKT().fit(train), test, group_by="skill").by_group
    assert table["name"].to_dict() == {"s1": "Sums", "s2": "Ratios"}


def test_invalid_group_by_raises(model, split):
    with pytest.raises(kt.DataError, match="no column 'shcool'; did you mean 'school'"):
        kt.evaluate(model, split[1], group_by="shcool")
    with pytest.raises(kt.ArgumentError, match="group_by must be text or None"):
        kt.evaluate(model, split[1], group_by=["school"])
    untagged = kt.read_log(split[1].to_frame(["student", "question", "correct"]))
    with pytest.raises(kt.DataError, match="has no skills"):
        kt.evaluate(model, untagged, group_by="skill")
    with pytest.raises(kt.SettingError, match="by_group needs a group_by"):
        _ = kt.evaluate(model, split[1]).by_group
