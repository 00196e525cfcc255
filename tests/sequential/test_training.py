import weakref

import pandas as pd
import pytest

import graphkt as kt
from graphkt.sequential import training


def build_log(right_count, wrong_count):
    correct = [1] * right_count + [0] * wrong_count
    frame = pd.DataFrame({"student": "s", "question": range(len(correct)), "correct": correct})
    return kt.read_log(frame)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right_count", "wrong_count", "expected"), [(5, 0, 10 / 15), (0, 5, 5 / 15)]
)
def test_network_converges_to_smoothed_label(right_count, wrong_count, expected):
    log = build_log(right_count, wrong_count)
    fitted = kt.DKT(dropout=0, validation=0, max_epochs=100).fit(log)
    assert fitted.predict(log)["probability"].mean() == pytest.approx(expected, abs=0.03)


def test_warm_start_disables_label_smoothing(monkeypatch):
    monkeypatch.setattr(kt.DKT, "_starts_from_prior", True)
    log = build_log(5, 0)
    assert kt.DKT(validation=0).fit(log).predict(log)["probability"].mean() > 0.9


@pytest.mark.parametrize("block_count", [2, 5])
def test_at_most_two_blocks_stay_in_memory(block_count, monkeypatch):
    live_inputs, live_counts = weakref.WeakSet(), []
    compute_targets = training._compute_targets

    def record_load(inputs, smoothing):
        live_inputs.add(inputs)
        live_counts.append(len(live_inputs))
        return compute_targets(inputs, smoothing)

    monkeypatch.setattr(training, "_compute_targets", record_load)
    monkeypatch.setattr(training, "_TRAINING_BLOCK", 10)
    rows = range(10 * block_count)
    answers = [{"student": row // 10, "question": row % 10, "correct": row % 2} for row in rows]
    kt.DKT(dim=4, validation=0, max_epochs=3, device="cpu").fit(kt.read_log(pd.DataFrame(answers)))
    assert max(live_counts) == 2
    assert len(live_counts) == 2 if block_count == 2 else len(live_counts) > 2 * block_count
