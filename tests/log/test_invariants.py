"""The invariants in `Log`'s docstring, under random chains of operations."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import graphkt as kt

deterministic = settings(max_examples=60, derandomize=True, deadline=None, database=None)
CORE_COLUMNS = ["student", "question", "correct"]
START = 1_700_006_400  # a midnight


@st.composite
def draw_table(draw, clocks=("seconds", "dates", None)):
    """Draw a table whose column `serial`, which graphkt ignores, identifies each answer."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    lengths = [12, *draw(st.lists(st.integers(1, 25), min_size=1, max_size=5))]
    student = np.repeat(np.arange(len(lengths)), lengths)
    row_count = len(student)
    table = pd.DataFrame(
        {
            "student": student.astype(str),
            "question": rng.integers(0, draw(st.sampled_from([4, 1000])), row_count).astype(str),
            "correct": rng.integers(0, 2, row_count),
            "serial": np.arange(row_count, dtype=float),
            "step": np.cumsum(rng.random(row_count) < draw(st.sampled_from([0.5, 1]))),
        }
    )
    position = table.groupby("student").cumcount()
    if clock := draw(st.sampled_from(clocks)):
        table["timestamp"] = START + (
            position * 50 + 1 if clock == "seconds" else position // 3 * 86_400
        )
    return table


def read_window(table, start, stop):
    position = table.groupby("student").cumcount()
    return kt.read_log(table[(position >= start) & (position < stop)])


def assert_invariants(log, table):
    rows = log.with_history().to_frame([*CORE_COLUMNS, "serial"])
    serial, student = rows["serial"].to_numpy(int), rows["student"].to_numpy()
    assert len(set(serial)) == len(serial)
    for name in CORE_COLUMNS:
        assert rows[name].tolist() == table[name].to_numpy()[serial].tolist()
    for name in set(student):
        assert (np.diff(serial[student == name]) > 0).all()
    assert (log.horizon <= log.step_start).all()
    assert (log.horizon >= log.offsets[log.student]).all()
    assert (np.diff(log.offsets) > log.history).all()


@pytest.mark.slow
@deterministic
@given(draw_table(), st.data())
def test_chained_operations_keep_the_invariants(table, data):
    logs = [kt.read_log(table)]
    small_integers = st.integers(1, 20)
    for _ in range(8):
        log = data.draw(st.sampled_from(list(logs)))
        operation = data.draw(st.sampled_from(["split", "select", "head", "sample", "rejoin"]))
        by, blind = data.draw(st.sampled_from(["student", "time"])), data.draw(st.booleans())
        if operation == "select":
            logs.append(
                log.select(data.draw(st.lists(st.sampled_from(log.students.names), min_size=1)))
            )
        elif operation in ("head", "sample"):
            logs.append(getattr(log, operation)(data.draw(small_integers)))
        else:
            try:
                train, test = log.split(data.draw(st.floats(0.1, 0.9)), by, blind=blind)
            except kt.DataError as error:
                assert "empty" in str(error)
                continue
            assert len(train) + len(test) == len(log)
            logs += (
                [train, test] if operation == "split" else [train.extended(test), test.after(train)]
            )
            assert operation == "split" or (len(logs[-2]), len(logs[-1])) == (len(log), len(test))
    for log in logs:
        assert_invariants(log, table)
        frame = log.to_frame(["serial"])
        assert frame.index.tolist() == frame["serial"].tolist()


@pytest.mark.slow
@deterministic
@given(draw_table(["seconds"]), st.lists(st.integers(0, 12), min_size=4, max_size=4))
def test_timed_exports_join_correctly_or_raise(table, cuts):
    (a, b), (c, d) = sorted(cuts[:2]), sorted(cuts[2:])
    assume(a < b and c < d)
    first, second = read_window(table, a, b), read_window(table, c, d)
    if c < a or d < b:
        with pytest.raises(kt.DataError, match="time order"):
            first.extended(second)
        return
    joined = first.extended(second)
    assert_invariants(joined, table)
    both = {*first.columns["serial"], *second.columns["serial"]}
    assert set(joined.to_frame(["serial"])["serial"]) == both


@pytest.mark.slow
@deterministic
@given(draw_table(), st.integers(4, 11))
def test_cumulative_export_counts_each_answer_once(table, cut):
    old, whole = read_window(table, 0, cut), kt.read_log(table)
    options = {}
    if "timestamp" not in table:
        with pytest.raises(kt.DataError, match='repeats="merge"'):
            old.extended(whole)
        options = {"repeats": "merge"}
        assert len(old.extended(whole, repeats="attempts")) == len(old) + len(whole)
    joined, new = old.extended(whole, **options), whole.after(old, **options)
    assert joined.to_frame().to_numpy().tolist() == whole.to_frame().to_numpy().tolist()
    assert f"counted once {len(old)} answers" in joined.notes[-1]
    assert len(new) == len(whole) - len(old)
    assert_invariants(new, table)


@pytest.mark.parametrize("columns", [None, CORE_COLUMNS], ids=["timed", "untimed"])
def test_join_rejects_a_log_that_is_not_later(log, columns):
    earlier, later, whole = (
        kt.read_log(part.to_frame(columns)) for part in (*log.split(0.3, "time"), log)
    )
    assert later.after(earlier).history.sum() == len(earlier)
    assert len(earlier.extended(later)) == len(whole)
    invalid_pairs = [(later, whole), (earlier, whole), (whole, whole), (whole, later)]
    for new, old in invalid_pairs + [(earlier, later)] * (columns is None):
        with pytest.raises(kt.DataError, match="not their history"):
            new.after(old)
    for repeats in (None, "merge"):
        with pytest.raises(kt.DataError):
            whole.extended(earlier, repeats=repeats)


def test_extended_rejects_a_changed_label(log):
    frame = log.to_frame()
    frame.loc[0, "correct"] ^= 1
    with pytest.raises(kt.DataError, match="'s0' has one answer in both, but correct in one"):
        log.extended(kt.read_log(frame))


def test_retaken_quiz_is_not_a_duplicate():
    student, question = np.divmod(np.arange(300), 10)
    first, second = (
        kt.read_log(pd.DataFrame({"student": student, "question": question, "correct": correct}))
        for correct in np.random.default_rng(0).random((2, 300)) < 0.9
    )
    assert len(first.extended(second)) == 600


def test_unknown_label_affects_no_prediction(slam_directory):
    (slam_directory / "es_en.slam.20190204.test.key").unlink()
    slam = kt.datasets.SLAM(path=slam_directory)
    model, earlier = kt.BKT().fit(slam.train), slam.train.extended(slam.dev)
    joined = model.predict(earlier.extended(slam.test))
    np.testing.assert_allclose(
        joined["probability"][joined["correct"].isna()], model.predict(slam.test)["probability"]
    )
    with pytest.raises(kt.DataError, match="without labels"):
        slam.test.extended(slam.dev)


@pytest.mark.parametrize("index", ["shuffled", "reset", "text", "file"])
def test_predictions_align_with_the_source_table(log, tmp_path, index):
    model = kt.BKT().fit(log)
    frame = log.to_frame().assign(expected=model.probabilities(log)).sample(frac=1, random_state=0)
    if index != "shuffled":
        frame.index = (
            [f"row {n}" for n in range(len(frame))] if index == "text" else range(len(frame))
        )
    frame.to_csv(tmp_path / "a.csv", index=False)
    reread_log = kt.read_log(tmp_path / "a.csv" if index == "file" else frame)
    frame["p"] = model.predict(reread_log).probability
    np.testing.assert_allclose(frame["p"], frame["expected"])
    test = reread_log.split(0.3, by="time")[1]
    frame["p"] = model.predict(test).probability
    assert frame["p"].count() == len(test)
    np.testing.assert_allclose(frame["p"].dropna(), frame["expected"][frame["p"].notna()])


def test_duplicate_index_labels_raise_instead_of_misaligning(log):
    model, frame = kt.BKT().fit(log), log.to_frame()
    reversed_frame = frame.iloc[::-1].set_index("student")
    for table in (reversed_frame, pd.concat([frame[900:].reset_index(), frame[:900]]).iloc[::-1]):
        with pytest.raises((ValueError, TypeError)):
            table["p"] = model.predict(kt.read_log(table)).probability


def build_letter_log(questions, **columns):
    return kt.read_log(
        pd.DataFrame({"student": "s", "question": list(questions), "correct": 1, **columns})
    )


def join_questions(log):
    return "".join(log.to_frame()["question"])


@pytest.mark.slow
def test_extended_rejects_near_duplicates(log):
    for repeats in (None, "merge"):
        for later in ("abcdefghijk", "abdeghijk", "ihgfedba"):
            with pytest.raises(kt.DataError, match="same answers in both"):
                build_letter_log("abdefghi").extended(build_letter_log(later), repeats=repeats)
    frame = log.to_frame()
    with pytest.raises(kt.DataError, match="its times"):
        log.extended(
            kt.read_log(frame.assign(timestamp=frame["timestamp"] + pd.Timedelta(days=999)))
        )
    assert (
        join_questions(
            build_letter_log("abcd").extended(build_letter_log("dabcde"), repeats="merge")
        )
        == "abcdabcde"
    )


@pytest.mark.parametrize("column", ["order_id", "log_id"])
def test_answer_ids_identify_duplicates(column):
    joined = build_letter_log("abc", **{column: [1, 2, 3]}).extended(
        build_letter_log("cde", **{column: [3, 4, 5]})
    )
    assert join_questions(joined.extended(build_letter_log("ee", **{column: [5, 6]}))) == "abcdee"
    with pytest.raises(kt.DataError, match="time order"):
        build_letter_log("def", order_id=[4, 5, 6]).extended(
            build_letter_log("abc", order_id=[1, 2, 3])
        )


def test_answers_on_a_date_in_both_exports_count_once():
    first = build_letter_log("abcd", timestamp=["2024-01-01"] + ["2024-01-02"] * 3)
    assert (
        join_questions(
            first.extended(build_letter_log("bcde", timestamp=["2024-01-02"] * 3 + ["2024-01-03"]))
        )
        == "abcde"
    )
    assert (
        join_questions(first.extended(build_letter_log("eb", timestamp="2024-01-02"))) == "abcdeb"
    )
