import io

import pandas as pd
import pytest
from half_life import DAY, START, fit_half_life
from typer.testing import CliRunner

import graphkt as kt
from graphkt import cli

LATER = START + 10 * DAY


@pytest.fixture
def model(tmp_path, monkeypatch):
    """The model in the file m, beside a.csv."""
    monkeypatch.chdir(tmp_path)
    table = {
        "student": ["ana", "ana", "ana", "=bo"],
        "question": ["q0", "q3", "q1", "q2"],
        "correct": 1,
        "timestamp": [START, START + 60, START + 120, START + 20 * DAY],
    }
    pd.DataFrame(table).to_csv("a.csv", index=False)
    model = fit_half_life(repeated_count=3)
    model.save("m")
    return model


def run_command(line):
    return CliRunner().invoke(cli.app, line.split(), catch_exceptions=False)


def test_due_command_equals_get_due_dates(model):
    run_command(f"due m a.csv --student-id ana --retention 0.8 --as-of {LATER} --out d.csv")
    actual = pd.read_csv("d.csv", index_col="question", parse_dates=["due"])
    expected = model.learner("ana", "a.csv").get_due_dates(0.8, timestamp=LATER)
    assert actual.pop("student").tolist() == ["ana"] * 3
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, check_index_type=False)


def test_due_command_lists_all_students(model):
    result = run_command("due m a.csv")
    assert pd.read_csv(io.StringIO(result.stdout))["student"].tolist() == [*["ana"] * 3, "'=bo"]


def test_recommend_command_takes_a_retention(model):
    line = f"recommend m a.csv --as-of {START + 21 * DAY} --retention"
    counts = [run_command(f"{line} {value}").stdout.count("is due") for value in (0.97, 0.5, 0)]
    assert counts == [3, 1, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (f"--as-of {LATER}", "all of them before it"),
        ("--retention 90", "retention must be"),
        ("--student-id dee", "'dee'"),
        ("--timestamp none", "due dates need timestamps"),
        ("--out a.csv", "would replace an input"),
    ],
)
def test_due_command_rejects_invalid_options(model, options, message):
    with pytest.raises(kt.GraphKTError, match=message):
        run_command(f"due m a.csv {options}")
