import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphkt as kt
from graphkt.log.batches import plan_windows
from graphkt.log.summary import summarize_log

pytestmark = pytest.mark.slow

deterministic = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@st.composite
def draw_log(draw):
    """Draw a log in which each answer has a unique question, which identifies it after a split."""
    lengths = [6, *draw(st.lists(st.integers(1, 60), min_size=1, max_size=8))]
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    student = np.repeat(np.arange(len(lengths)), lengths)
    step = np.cumsum(
        (rng.random(len(student)) < draw(st.sampled_from([0.1, 0.6, 1]))) | (student == 0)
    )
    columns = {"student": student, "question": np.arange(len(student)), "step": step}
    return kt.read_log(pd.DataFrame(columns | {"correct": rng.integers(0, 2, len(student))}))


@deterministic
@given(draw_log(), st.floats(0.05, 0.95), st.sampled_from(["student", "time"]), st.booleans())
def test_split_partitions_the_answers(log, fraction, by, blind):
    train, test = log.split(fraction, by, blind=blind)
    train_frame, test_frame = train.to_frame(), test.to_frame()
    assert (
        sorted([*train_frame["question"], *test_frame["question"]], key=int)
        == log.to_frame()["question"].tolist()
    )
    assert len(train) + len(test) == len(log)
    assert train.num_questions == test.num_questions == log.num_questions
    assert (train.split_by, train.split_blind, train.blind, test.blind) == (by, blind, False, blind)
    if by == "student":
        assert not set(train_frame["student"]) & set(test_frame["student"])
        return
    last, first = (
        train_frame.groupby("student")["step"].max(),
        test_frame.groupby("student")["step"].min(),
    )
    assert (last[first.index] < first).all()
    assert (
        test.history.tolist() == train_frame.groupby("student").size()[list(test.students)].tolist()
    )
    pd.testing.assert_frame_equal(train.extended(test).to_frame(), log.to_frame())


@deterministic
@given(draw_log(), st.integers(1, 80), st.integers(1, 30), st.booleans())
def test_windows_cover_each_row_once_in_order_and_split_no_step(log, batch_size, max_length, blind):
    log = log.split(0.5, "time", blind=True)[1] if blind else log
    cover_counts, stops_by_group = np.zeros(len(log.question), int), {}
    for window in plan_windows(log, batch_size, max_length, np.random.default_rng(0)):
        assert np.array_equal(stops_by_group.pop(window.group, window.starts), window.starts)
        if window.continues:
            stops_by_group[window.group] = window.stops
        for shard in (window.get_shard(rank, 3) for rank in range(3)):
            for start, stop in zip(shard.starts, shard.stops, strict=True):
                cover_counts[start:stop] += 1
                assert (log.horizon[start:stop] >= start).all()
    assert (cover_counts == 1).all()
    assert not stops_by_group


@deterministic
@given(draw_log(), st.integers(1, 50))
def test_blocks_hold_whole_students(log, row_count):
    frames = [block.to_frame() for block in log.iter_blocks(row_count)]
    pd.testing.assert_frame_equal(pd.concat(frames), log.to_frame())
    assert sum(frame["student"].nunique() for frame in frames) == log.num_students


def test_split_depends_on_seed_and_not_on_row_order(log):
    shuffled = kt.read_log(log.to_frame().sample(frac=1, random_state=0))
    assert set(shuffled.split(0.2, seed=3)[1].students) == set(log.split(0.2, seed=3)[1].students)
    assert set(log.split(0.2, seed=4)[1].students) != set(log.split(0.2, seed=3)[1].students)
    assert log.split(0.2)[1].num_students == 24


def test_split_holds_out_listed_students_and_validates_arguments(log):
    assert list(log.split(["s3", "s5"])[1].students) == ["s3", "s5"]
    for test, by, message in [
        (["nobody"], "student", "nobody"),
        (1.5, "student", "below 1"),
        (0.2, "day", "by must"),
        ([], "student", "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            log.split(test, by)


def test_summary_matches_a_manual_calculation():
    answers = {
        "student": list("aaab"),
        "question": list("xxyz"),
        "correct": [1, 0, 1, 1],
        "skills": ["s", "s", "s;t", ""],
    }
    summary = summarize_log(kt.read_log(pd.DataFrame(answers)))
    expected = {
        "tags": 3,
        "share_right": 0.75,
        "sparsity": 0.5,
        "repeated_attempts": 1,
        "graph_components": 2,
        "nodes_in_the_largest_component": 4,
    }
    assert {name: summary[name] for name in expected} == expected
