import json
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import graphkt as kt
from graphkt.cli import app
from graphkt.leaderboard import board

SOURCE = """
import graphkt as kt

class Forgetful(kt.BKT):
    pass

instance = Forgetful(forgets=True)
number = 3

def create_model():
    return kt.IRT(l2=7)

def create_with_argument(l2):
    return kt.IRT(l2=l2)
"""


@pytest.fixture(autouse=True)
def _working_directory(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    log.to_frame().to_csv("a.csv", index=False)
    Path("mine.py").write_text(SOURCE)
    yield
    sys.modules.pop("mine", None)


def run_cli(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


def test_compare_takes_class_instance_and_factory():
    names = "bkt,mine:Forgetful,mine:instance,mine:create_model"
    options = "--folds 2 --seeds 2 --baseline mine:Forgetful --jobs 1 --seed 3 --json"
    output = json.loads(run_cli(f"compare a.csv --models {names} {options}"))
    table = pd.DataFrame(output["table"]).set_index("model")
    assert table.loc["bkt", ["gap", "p_holm", "runs"]].tolist() == [0, 1, 4]
    parameters = {run["model"]: run["parameters"] for run in output["runs"]}
    assert parameters["mine:instance"]["forgets"] and parameters["mine:create_model"]["l2"] == 7
    assert {run["seed"] for run in output["runs"]} == {3, 4}


def test_leaderboard_takes_user_model_and_baseline(monkeypatch):
    monkeypatch.setattr(board.Leaderboard, "save", lambda self, directory: None)
    options = "--baseline mine:instance --trials 1 --folds 2 --out out"
    output = run_cli(f"leaderboard a.csv --models irt,mine:instance {options}")
    assert "| mine:instance | 0." in output and "lower than mine:instance" in output


def test_saved_user_model_is_evaluated_by_group(monkeypatch):
    run_cli("fit a.csv --model mine:Forgetful --set forgets=true --test 0.2 --out m")
    del sys.modules["mine"]
    monkeypatch.delitem(kt.storage.serialization._BY_TAG, "user.Forgetful")
    output = run_cli("--import mine evaluate m a.csv --test 0.2 --group-by skill --json")
    test = kt.read_log("a.csv").split(0.2)[1]
    expected = kt.evaluate(kt.load("m"), test, group_by="skill")
    assert json.loads(output) == expected.to_dict() and expected.parameters["forgets"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing:Model", "no module 'missing'"),
        ("mine.py:Forgetful", "mine for mine.py"),
        ("./mine:Forgetful", "mine for mine.py"),
        ("mine:Forgetfull", "did you mean 'Forgetful'"),
        ("mine:number", "mine:number must be a Model"),
        ("mine:create_with_argument", "callable without arguments"),
    ],
)
def test_invalid_user_model_is_rejected(name, message):
    with pytest.raises(kt.SettingError, match=message):
        run_cli(f"compare a.csv --models {name}")


def test_import_error_inside_user_module_is_not_hidden():
    Path("mine.py").write_text("import missing_dependency")
    with pytest.raises(ModuleNotFoundError, match="missing_dependency"):
        run_cli("compare a.csv --models mine:Model")
