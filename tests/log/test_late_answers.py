"""Joining logs whose new answers precede earlier ones."""

import numpy as np
import pandas as pd
import pytest

import graphkt as kt

START = 1.7e9


def read_answers(table):
    return kt.read_log(table, answer_id="answer_id", repeats="attempts")


def create_table(offsets, questions, **columns):
    answers = {"student": "ann", "question": list(questions), "correct": 1}
    times = {"timestamp": START + np.array(offsets), "answer_id": range(len(offsets))}
    return pd.DataFrame(answers | times | columns)


def get_questions(log):
    return "".join(log.catalog.questions[log.question])


@pytest.mark.parametrize("first_row", [0, 2], ids=["whole table", "new rows"])
def test_late_answer_sees_only_earlier_history(first_row):
    table = create_table([0, 600, 300, 900], "acbd")
    old, later = read_answers(table[:2]), read_answers(table[first_row:])
    new = later.after(old)
    assert (get_questions(new), new.history.tolist()) == ("abd", [1])
    assert "1 late answer" in new.notes[-1]
    assert get_questions(old.extended(later)) == get_questions(old.extended(new)) == "abcd"
    assert kt.BKT().fit(old).partial_fit(new).counts_.tolist() == [1, 1, 1, 1]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "is_cumulative"), list(enumerate([True, False] * 4)))
def test_nightly_joins_equal_one_read_and_count_each_answer_once(seed, is_cumulative):
    rng = np.random.default_rng(seed)
    row_count = 90
    table = create_table(
        60 * rng.integers(0, 15, row_count),  # with many ties
        rng.choice(list("abcdef"), row_count),
        student=rng.choice(["ann", "bob", "cy", "di"], row_count),
        correct=rng.integers(0, 2, row_count),
    )
    repeats = None if is_cumulative else "attempts"
    accumulated = read_answers(table[:30])
    model = kt.BKT().fit(accumulated)
    for start in (30, 60):
        later = read_answers(table[0 if is_cumulative else start : start + 30])
        new = later.after(accumulated, repeats=repeats)
        assert sorted(new.to_frame().index) == list(range(start, start + 30))
        model.partial_fit(new)
        with pytest.raises(kt.DataError, match="already fitted"):
            model.partial_fit(new)
        accumulated = accumulated.extended(later, repeats=repeats)
    expected = read_answers(table)
    assert model.counts_.sum() == row_count
    for student in expected.students:
        frames = (
            log.select(student).to_frame().reset_index(drop=True) for log in (accumulated, expected)
        )
        pd.testing.assert_frame_equal(*frames, check_like=True)


def test_late_answer_without_stable_ids_raises():
    table = create_table([0, 600, 300, 900], "acbd")
    old = read_answers(table[:2])
    without_ids = kt.read_log(table.drop(columns="answer_id"))
    renumbered = read_answers(table[2:].assign(answer_id=[0, 1]))
    for later in (without_ids, renumbered):
        with pytest.raises(kt.DataError, match="unique answer_id="):
            later.after(old)


def test_same_answer_under_a_new_id_needs_repeats():
    table = create_table([0, 600, 600, 900], "abbc")
    old, later = read_answers(table[:2]), read_answers(table[2:])
    with pytest.raises(kt.DataError, match="different answer ids"):
        old.extended(later)
    assert get_questions(old.extended(later, repeats="merge")) == "abc"
    assert get_questions(old.extended(later, repeats="attempts")) == "abbc"
    assert get_questions(old.extended(read_answers(table))) == "abbc"


def test_late_answer_inside_a_step_raises():
    table = create_table([0, 600, 300], "acb", step=[1, 1, 2])
    with pytest.raises(kt.DataError, match="split a step"):
        read_answers(table[:2]).extended(read_answers(table[2:]))


def test_small_overlap_is_retained_with_a_note():
    def read_untimed(students, questions):
        table = {"student": list(students), "question": list(questions), "correct": 1}
        return kt.read_log(pd.DataFrame(table))

    old, later = read_untimed("xxxyyy", "abcabc"), read_untimed("xxxyy", "bcdef")
    for joined in (old.extended(later), later.after(old)):
        assert get_questions(joined) == "abcbcdabcef"
        assert "kept as new 2 answers" in joined.notes[-1]
    assert get_questions(old.extended(later, repeats="merge")) == "abcdabcef"
    assert old.extended(read_untimed("xy", "de")).notes == old.notes
