import re
import runpy
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

SCRIPT = Path(__file__).parents[2] / "examples/callbacks.py"


@pytest.fixture
def run_example(log, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log.head(10).to_frame(["student", "question", "skills", "correct"]).to_csv("a.csv", index=False)

    def run_script(arguments):
        monkeypatch.setattr(sys, "argv", [SCRIPT.name, *arguments.split(), "--data", "a.csv"])
        runpy.run_path(str(SCRIPT), run_name="__main__")
        return capsys.readouterr()

    return run_script


def test_tensorboard_events_equal_logged_scores(run_example):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    output = run_example("tensorboard --epochs 2 --out events")
    expected = [float(score) for score in re.findall(r"validation AUC (\S+)", output.err)]
    accumulator = events.EventAccumulator("events").Reload()
    assert [event.step for event in accumulator.Scalars("DKT/loss")] == [1, 2]
    actual = [event.value for event in accumulator.Scalars("DKT/score")]
    assert actual == pytest.approx(expected, abs=1e-4)


def test_optuna_prunes_some_trials(run_example):
    pytest.importorskip("optuna")
    output = run_example("optuna --epochs 2 --trials 6").out
    assert 0 < int(re.search(r"pruned (\d+) of 6 trials", output)[1]) <= 4
    assert "answers scored" in output
