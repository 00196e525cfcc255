from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.loader import TemporalDataLoader
from torch_geometric.nn.models.tgn import IdentityMessage, LastAggregator, TGNMemory

import graphkt as kt

ANSWERS = pd.DataFrame(
    [
        ("ann", "a", 1, 10.7, 0),
        ("ann", "b", 0, 30.0, 1),
        ("ann", "c", 1, 30.0, 1),
        ("ann", "a", 1, 50.0, 2),
        ("bob", "b", 0, 10.2, 0),
        ("bob", "c", 1, 40.0, 1),
    ],
    columns=["student", "question", "correct", "timestamp", "step"],
)


@pytest.fixture(scope="module")
def small_log():
    return kt.read_log(ANSWERS, step="step")


def test_events_equal_hand_calculation(small_log):
    data = small_log.to_temporal_data()
    assert data.ids == ["ann", "bob", "a", "b", "c"]
    assert {name: values.tolist() for name, values in data.to_dict().items()} == {
        "src": [1, 0, 0, 0, 1, 0],
        "dst": [3, 2, 3, 4, 4, 2],
        "t": [10, 10, 30, 30, 40, 50],
        "y": [0, 1, 0, 1, 1, 1],
        "msg": [[0, 1], [1, 0], [0, 1], [1, 0], [1, 0], [1, 0]],
        "row": [4, 0, 1, 2, 5, 3],
        "step": [0, 1, 2, 2, 3, 4],
        "is_scored": [False, False, True, True, True, True],
    }


def test_step_with_several_timestamps_stays_contiguous(small_log):
    times = np.array([10.7, 30, 45, 50, 10.2, 40])
    data = replace(small_log, columns=small_log.columns | {"timestamp": times}).to_temporal_data()
    assert data.row.tolist() == [4, 0, 1, 2, 5, 3]
    assert data.t.tolist() == [10, 10, 30, 30, 40, 50]


@pytest.mark.parametrize("missing_count", [6, 1])
def test_missing_timestamps_give_step_indices(small_log, capsys, missing_count):
    columns = {"step": small_log.columns["step"]}
    if missing_count == 1:
        columns["timestamp"] = np.append(small_log.times[:-1], np.nan)
    data = replace(small_log, columns=columns).to_temporal_data()
    assert data.t.tolist() == [0, 0, 1, 1, 1, 2]
    assert data.row.tolist() == [0, 4, 1, 2, 5, 3]
    assert f"no timestamp for {missing_count} row" in capsys.readouterr().err


def test_unlabelled_row_has_no_message(small_log):
    correct = np.array([1, 0, 1, -1, 0, 1], np.int8)
    last = replace(small_log, correct=correct).to_temporal_data()[-1:]
    assert (last.y.tolist(), last.msg.tolist()) == ([-1], [[0, 0]])


@pytest.mark.parametrize("blind", [False, True])
def test_history_is_unscored_and_rows_lead_back_to_frame(log, blind):
    test = log.split(0.4, by="time", blind=blind)[1]
    data = test.to_temporal_data()
    history, own = data[data.row < 0], data[data.row >= 0]
    assert (len(data), len(own)) == (len(log), len(test))
    assert not history.is_scored.any() and own.is_scored.all()
    assert (history.msg.sum(dim=1) == 1).all()
    assert (own.msg.sum(dim=1) == int(not blind)).all()
    frame = test.to_frame().iloc[own.row.numpy()]
    assert np.take(own.ids, own.src.numpy()).tolist() == frame["student"].tolist()
    assert np.take(own.ids, own.dst.numpy()).tolist() == frame["question"].tolist()
    assert own.y.tolist() == frame["correct"].tolist()


def test_events_update_tgn_memory(small_log):
    data = small_log.to_temporal_data()
    memory = TGNMemory(len(data.ids), 2, 4, 4, IdentityMessage(2, 4, 4), LastAggregator())
    memory.eval()
    for batch in TemporalDataLoader(data, batch_size=2, neg_sampling_ratio=1):
        assert batch.ids == data.ids and batch.neg_dst.min() >= small_log.num_students
        memory.update_state(batch.src, batch.dst, batch.t, batch.msg)
    states, last_update = memory(torch.arange(5))
    assert last_update.tolist() == [50, 40, 50, 30, 40]
    assert states.abs().sum(dim=1).min() > 0
