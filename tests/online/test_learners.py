"""States as bytes, forks, repeated and late events, and many learners at once."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import safetensors

import graphkt as kt
from graphkt.data import Labels
from graphkt.data.source_rows import hash_answer_ids

QUESTIONS = ["q1", "q2", "q30"]
DAY = 86_400
START = 1.7e9


@pytest.fixture(scope="module")
def log():
    return kt.datasets.Simulated(students=60, questions=40, skills=5, answers=20).log


@pytest.fixture(scope="module")
def model(log):
    return kt.GraphKT(max_epochs=1).fit(log)


@pytest.fixture(scope="module")
def answers(log):
    return log.to_frame().assign(answer_id=lambda frame: [f"a{n}" for n in range(len(frame))])


def assert_same_state(learner, other):
    assert learner.num_answers == other.num_answers
    np.testing.assert_allclose(learner.predict(QUESTIONS), other.predict(QUESTIONS), atol=1e-5)
    pd.testing.assert_frame_equal(learner.skills(), other.skills(), atol=1e-6)


def observe_separately(model, records):
    learners = {}
    for record in records:
        student = record["student"]
        learners.setdefault(student, model.learner(student)).observe(**record)
    return learners


def test_to_bytes_equals_the_saved_file_and_is_deterministic(model, log, tmp_path):
    learner = model.learner("s1", log)
    content = learner.to_bytes()
    learner.save(tmp_path / "state")
    assert (tmp_path / "state").read_bytes() == content
    with safetensors.safe_open(tmp_path / "state", "numpy") as file:
        assert file.metadata()["graphkt"] == "learner"
    for source in (content, bytearray(content), memoryview(content), tmp_path / "state"):
        loaded = model.load_learner(source)
        assert loaded.to_bytes() == content
        assert_same_state(loaded, learner)


def test_to_bytes_is_smaller_than_the_state_arrays(model, log):
    learner = model.learner("s1", log)
    keys, sums = learner._state.trace_state["memory"]
    assert len(learner.to_bytes()) < keys.nbytes + sums.nbytes


def test_load_learner_detects_corrupt_bytes(model, log):
    content = model.learner("s1", log).to_bytes()
    corrupt = [content[:size] for size in (0, 5, 50, len(content) - 1)] + [content + b"\0"]
    for index in [*range(200), *range(200, len(content), 97)]:
        corrupt.append(content[:index] + bytes([content[index] ^ 0x10]) + content[index + 1 :])
    for other in corrupt:
        with pytest.raises(kt.StoredFileError, match="bytes"):
            model.load_learner(other)


def test_load_learner_rejects_another_fit_and_a_model_file(model, log, tmp_path):
    other = kt.BKT().fit(log)
    with pytest.raises(kt.StoredFileError, match=r"another model.*model\.learners\(history\)"):
        other.load_learner(model.learner().to_bytes())
    other.save(tmp_path / "model")
    with pytest.raises(kt.StoredFileError, match="holds a graphkt model, not a learner"):
        other.load_learner((tmp_path / "model").read_bytes())


@pytest.mark.parametrize("step", [None, "exam"])
def test_fork_is_independent_of_its_source(model, log, step):
    learner = model.learner("s1", log)
    learner.observe("q3", True, step=step, answer_id=1)
    before = learner.to_bytes()
    fork = learner.fork()
    assert fork.observe("new", False, step=step, skills="skill1", answer_id=2)
    assert learner.to_bytes() == before
    after = fork.to_bytes()
    assert learner.observe("q4", True, step=step, answer_id=2)
    assert fork.to_bytes() == after != before


def test_repeated_answer_id_counts_once(model):
    learner = model.learner("ann")
    assert learner.observe("q1", True, answer_id=7, timestamp=START)
    assert learner.observe("q1", True, answer_id=8, timestamp=START + 20 * DAY)
    before = learner.to_bytes()
    for current in (learner, model.load_learner(before)):
        assert not current.observe("q1", True, answer_id="7", timestamp=START)
        assert not current.observe("q1", 1, answer_id=7.0, timestamp=START + 30 * DAY)
        assert current.to_bytes() == before
    assert learner.observe("q1", True) and learner.observe("q1", True)
    assert learner.num_answers == 4


@pytest.mark.parametrize("other", [("q2", True), ("q1", False)])
def test_answer_id_of_another_answer_is_rejected(model, other):
    learner = model.learner()
    learner.observe("q1", True, answer_id="B")
    with pytest.raises(kt.DataError, match="'B' was already counted"):
        learner.observe(*other, answer_id="B")


def test_failed_observe_records_neither_id_nor_timestamp(model):
    learner = model.learner()
    with pytest.raises(kt.DataError, match="knows no question"):
        learner.observe("typo", True, answer_id=1, timestamp=START + DAY)
    assert learner.observe("q1", True, answer_id=1, timestamp=START)


def test_late_answer_raises_and_a_rebuild_counts_it(model, answers):
    student_rows = answers[answers["student"] == "s1"]
    late = student_rows.iloc[3].to_dict()
    learner = model.learner("s1", student_rows.drop(student_rows.index[3]))
    before = learner.to_bytes()
    for current in (learner, model.load_learner(before)):
        with pytest.raises(kt.LateAnswerError, match=r"'s1'.*model\.learner\(student, history\)"):
            current.observe(**late)
        assert current.to_bytes() == before
    rebuilt = model.learner("s1", student_rows)
    assert_same_state(rebuilt, observe_separately(model, student_rows.to_dict("records"))["s1"])
    assert not rebuilt.observe(**late)


def test_answer_without_timestamp_keeps_the_last_timestamp(model):
    learner = model.learner()
    learner.observe("q1", True, timestamp=START)
    learner.observe("q2", True, timestamp=START)
    learner.observe("q3", True)
    with pytest.raises(kt.LateAnswerError):
        learner.observe("q4", True, timestamp=START - 1)


@pytest.mark.parametrize("join", ["whole", "extended", "after"])
@pytest.mark.parametrize("column", ["answer_id", "log_id"])
def test_history_registers_its_answer_ids(model, answers, join, column):
    student_rows = answers[answers["student"].isin(["s1", "s2"])]
    table = student_rows.rename(columns={"answer_id": column})
    is_early = table.groupby("student").cumcount() < 5
    early, later = kt.read_log(table[is_early]), kt.read_log(table[~is_early])
    history = {
        "whole": lambda: kt.read_log(table),
        "extended": lambda: early.extended(later),
        "after": lambda: later.after(early),
    }[join]()
    assert not model.learners(history).observe(student_rows).any()


def test_answer_hashes_are_stable():
    assert hash_answer_ids(Labels.from_strings(["a1", "", "é"])).tolist() == [
        5117438720084766524,
        0,
        16908809132758853863,
    ]


@pytest.mark.slow
def test_learners_equal_separate_learners(model, answers):
    """With steps, new questions that learners describe differently, and uneven columns."""
    rng = np.random.default_rng(0)
    selected = answers[answers["student"].isin([f"s{n}" for n in range(8)])].sort_values(
        "timestamp"
    )
    records = selected.drop(columns=["skills", "question_type"]).to_dict("records")
    for record in records:
        if rng.random() < 0.5:
            record["step"] = "quiz"
        if rng.random() < 0.2:
            del record["response_time"]
        if rng.random() < 0.1:
            record |= {"question": "new", "skills": f"skill{int(record['student'][1:]) % 2}"}
    learners = model.learners()
    for part in np.array_split(np.arange(len(records)), 5):
        assert learners.observe([records[row] for row in part]).all()
        learners = model.load_learners(learners.to_bytes())
    separate = observe_separately(model, records)
    assert learners.keys() == separate.keys()
    pairs = [(s, q, step) for q in QUESTIONS for s in separate for step in ("quiz", None)]
    actual = learners.predict(pd.DataFrame(pairs, columns=["student", "question", "step"]))
    expected = [separate[s].predict(q, step=step)[0] for s, q, step in pairs]
    np.testing.assert_allclose(actual["probability"], expected, atol=1e-5)
    for student, learner in separate.items():
        assert_same_state(learners[student], learner)


@pytest.mark.slow
@pytest.mark.parametrize("model_class", [kt.GraphKT, kt.SAINTPlus])
def test_replay_handles_histories_of_any_length(model_class, log, answers):
    model = model_class(max_epochs=1).fit(log)
    long = answers.sample(1300, replace=True, random_state=0).drop(columns="answer_id")
    times = pd.to_datetime(START + 500 * np.arange(1300), unit="s")
    long = long.assign(student="long", timestamp=times)
    long.iloc[5, long.columns.get_loc("question")] = "new"
    history = kt.read_log(pd.concat([answers.drop(columns="answer_id"), long]))
    learners = model.learners(history)
    assert list(learners) == history.students.names
    for student in ("long", "s0", "s59"):
        assert_same_state(learners[student], model.learner(student, history))
    expected = model.predict_next(history, QUESTIONS).reset_index(drop=True)
    pd.testing.assert_frame_equal(learners.predict(QUESTIONS), expected, atol=1e-5)


def test_batch_is_sorted_by_time_and_deduplicated(model, answers):
    student_rows = answers[answers["student"].isin(["s1", "s2"])]
    delivered = pd.concat([student_rows, student_rows[:5]]).sample(frac=1, random_state=0)
    delivered["timestamp"] = delivered["timestamp"].astype(str)
    learners = model.learners()
    counted = learners.observe(delivered)
    assert counted.tolist() == (~delivered["answer_id"].duplicated()).tolist()
    assert_same_state(learners["s1"], model.learner("s1", student_rows))


@pytest.mark.parametrize(
    ("invalid", "message"),
    [
        ({"timestamp": 1e9}, "older than their last"),
        ({"question": "typo"}, "knows no question 'typo'"),
        ({"correct": 0.5}, "True or False"),
        ({"student": None}, "row 2 names no student"),
        ({"timestmap": START}, "did you mean 'timestamp'"),
    ],
)
def test_batch_with_an_invalid_row_changes_nothing(model, log, invalid, message):
    learners = model.learners(log.select(["s1", "s2"]))
    before = learners.to_bytes()
    valid = [{"student": s, "question": "q1", "correct": 1} for s in ("s1", "newcomer", "s2")]
    with pytest.raises(kt.GraphKTError, match=message):
        learners.observe([*valid[:2], valid[2] | invalid])
    assert learners.to_bytes() == before


def test_predict_for_an_unknown_student_adds_no_learner(model, log):
    learners = model.learners(log.select("s1"))
    pairs = pd.DataFrame({"student": ["unknown", "s1"], "question": "q1"}, index=[7, 3])
    actual = learners.predict(pairs)["probability"]
    assert actual[7] == pytest.approx(model.learner().predict("q1")[0], abs=1e-6)
    assert list(learners) == ["s1"]
    assert learners.predict([]).empty and not len(learners.observe([]))


def test_load_learners_rejects_missing_and_duplicate_students(model):
    with pytest.raises(kt.DataError, match="names no student"):
        model.load_learners([model.learner().to_bytes()])
    with pytest.raises(kt.DataError, match="two states of student 'a'"):
        model.load_learners([model.learner("a").to_bytes()] * 2)


def test_learners_call_an_overridden_trace(log):
    class Halved(kt.LogisticKT):
        def trace(self, log, items, state):
            probabilities, state = super().trace(log, items, state)
            return probabilities / 2, state

    model = Halved().fit(log)
    actual = model.learners(log).predict(["q1"])["probability"]
    np.testing.assert_allclose(actual, model.predict_next(log, ["q1"])["probability"], atol=1e-6)


def test_threads_and_copies_lose_no_answer(model):
    learners = model.learners()
    learners.observe({"student": "a", "question": "q0", "correct": 1})
    frozen = copy.copy(learners)

    def send_answer(index):
        event = {"question": "q1", "correct": 1, "answer_id": index // 2}
        if index % 3:
            return learners["a"].observe(**event)
        return learners.observe([event | {"student": "a"}])[0]

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(send_answer, range(40))) == 20
    assert (learners["a"].num_answers, frozen["a"].num_answers) == (21, 1)


def create_deliveries(**columns):
    return pd.DataFrame({"student": "ann", "question": "q1", "correct": 1} | columns)


@pytest.mark.parametrize("column", ["answer_id", "Answer ID"])
@pytest.mark.parametrize("as_file", [False, True])
def test_history_table_is_deduplicated_by_answer_id(model, tmp_path, column, as_file):
    """A retry with a later time is one answer; two ids at one time are two."""
    times = START + np.array([0, 9, 12, 30, 30])
    table = create_deliveries(timestamp=times, log_id=range(5), **{column: list("xyyzw")})
    table.to_csv(tmp_path / "answers.csv", index=False)
    learner = model.learner("ann", tmp_path / "answers.csv" if as_file else table)
    assert learner.num_answers == 4
    assert [learner.observe("q1", 1, answer_id=name) for name in "yzwv"] == [False] * 3 + [True]
    with pytest.raises(kt.DataError, match="different answers under one answer_id"):
        model.learners(table.assign(correct=[1, 0, 1, 0, 1]))


@pytest.mark.parametrize("column", ["answer_id", "student", "question"])
def test_ids_rounded_by_floats_are_rejected(model, column):
    table = create_deliveries(timestamp=[START, START + 1], **{column: [2.0**60, 2.0**61]})
    for call in (model.learners().observe, model.learners):
        with pytest.raises(kt.DataError, match="too large to be exact"):
            call(table)


def test_nullable_blanks_are_not_ids(model):
    table = create_deliveries(answer_id=["a", None, None], step=[None, 1, 1]).convert_dtypes()
    assert model.learners().observe(table).all()
    assert model.learner().observe("q1", True) is True


def test_late_answer_error_lists_all_students_and_rebuilt_states_can_be_set(model, answers):
    student_rows = answers[answers["student"].isin(["s1", "s2", "s3"])]
    late = student_rows.groupby("student").nth(2)[:2]
    learners = model.learners(student_rows.drop(late.index))
    with pytest.raises(kt.LateAnswerError) as caught:
        learners.observe(late)
    assert caught.value.students == ("s1", "s2")
    for student in caught.value.students:
        learners[student] = model.learner(student, student_rows)
    assert not learners.observe(student_rows).any()
    with pytest.raises(kt.DataError, match="is that of 's1'"):
        learners["s2"] = learners["s1"]


def test_load_learners_names_the_invalid_state(model):
    valid = model.learner("a").to_bytes()
    for states, message in [
        ({"a": valid, "b": valid[:-1]}, r"states\['b'\].*damaged"),
        ([valid, None], r"states\[1\] must be bytes"),
        ({"b": valid}, "under 'b' is that of 'a'"),
        (valid, "use load_learner"),
    ]:
        with pytest.raises(kt.GraphKTError, match=message):
            model.load_learners(states)
    with pytest.raises(kt.StoredFileError, match="bytes as bytes"):
        model.load_learner(valid.hex())
