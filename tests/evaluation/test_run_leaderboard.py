import joblib
import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.evaluation.significance import GAP_COLUMNS
from graphkt.leaderboard import board, cells, fits

USER_STATE = {"power": 1.0, "fit_count": 0}


class QuestionRate(kt.Model):
    """It has no `search_space` and no `seed`, and depends on state outside its source."""

    def __init__(self, weight=2.0):
        self.weight = weight

    def learn(self, fit):
        USER_STATE["fit_count"] += 1
        log = fit.log
        counts = np.bincount(log.question, minlength=log.num_questions)
        rights = np.bincount(log.question, log.correct, log.num_questions)
        self.rate_ = ((rights + self.weight / 2) / (counts + self.weight)) ** USER_STATE["power"]

    def trace(self, log, items, state):
        return self.rate_[log.question], {}


class FailingIRT(kt.IRT):
    def learn(self, fit):
        raise ZeroDivisionError


@pytest.fixture(autouse=True)
def _skip_warm_up(monkeypatch):
    for module in (cells, fits):
        monkeypatch.setattr(module, "warm_up", lambda model: None)


def test_gaps_equal_those_of_compare(log, parts):
    models = {"irt": kt.IRT(), "my_rate": QuestionRate()}
    options = {"baseline": "my_rate", "folds": 2, "protocol": "pykt"}
    leaderboard = kt.run_leaderboard(models, {"whole": log, "pair": parts}, trials=1, **options)
    table = leaderboard.table.set_index(["log", "model"])
    columns = ["auc", "behind_low", *GAP_COLUMNS]
    for name, train, test in (("whole", *log.split(0.2)), ("pair", *parts)):
        expected = kt.compare(models, train, test=test, **options).table
        pd.testing.assert_frame_equal(
            table.loc[name].loc[expected.index, columns], expected[columns]
        )
    rows = {line.split(" & ")[0]: line for line in leaderboard.to_latex().splitlines()}
    assert rows["irt"].count(r"\textbf") == 2
    is_marked = [r"\uparrow" in cell for cell in rows["irt"].split(" & ")[1:]]
    assert is_marked == (table["p_holm"].dropna() < 0.05).tolist() == [True, False]
    assert "textbf" not in rows[r"my\_rate"] and "arrow" not in rows[r"my\_rate"]
    assert r"lower than my\_rate" in leaderboard.to_latex()
    assert not list(kt.storage.get_cache_directory().glob("unfinished/*"))


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_changed_user_code_is_fitted_again(log, tmp_path, monkeypatch, n_jobs):
    monkeypatch.setattr(board.Leaderboard, "save", lambda self, directory: None)

    def run_leaderboard(**options):
        monkeypatch.setitem(USER_STATE, "fit_count", 0)
        with joblib.parallel_config(backend="threading"):
            models, logs = {"rate": QuestionRate()}, {"log": log}
            return kt.run_leaderboard(models, logs, folds=3, n_jobs=n_jobs, **options).table.iloc[0]

    before = run_leaderboard(output_directory=tmp_path)
    assert (before.status, before.trials, USER_STATE["fit_count"]) == ("scored", 1, 3)
    assert run_leaderboard(output_directory=tmp_path).log_loss == before.log_loss
    assert USER_STATE["fit_count"] == 1
    monkeypatch.setitem(USER_STATE, "power", 2.0)
    assert run_leaderboard(output_directory=tmp_path, tables_only=True).status == "not run"
    after = run_leaderboard(output_directory=tmp_path)
    assert USER_STATE["fit_count"] == 3
    assert after.log_loss == run_leaderboard().log_loss != before.log_loss


@pytest.mark.slow
def test_workers_give_serial_table_with_search_and_failure(log, tmp_path):
    models = {"irt": kt.IRT(), "rate": QuestionRate(), "failing": FailingIRT()}
    options = {"trials": 2, "folds": 2, "baseline": "failing"}
    expected = kt.run_leaderboard(models, {"log": log}, **options)
    with joblib.parallel_config(backend="threading"):
        actual = kt.run_leaderboard(
            models, {"log": log}, n_jobs=2, output_directory=tmp_path / "new", **options
        )
    columns = [name for name in expected.table if "seconds" not in name]
    pd.testing.assert_frame_equal(actual.table[columns], expected.table[columns], check_exact=True)
    assert actual.table["status"].tolist() == ["scored", "scored", "failed"]
    markdown = (tmp_path / "new/leaderboard.md").read_text("utf-8")
    assert "where failing has no score" in markdown and "only the given settings: rate" in markdown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logs": {}}, "logs must be a dict"),
        ({"logs": {"a": "a.csv"}}, r"logs\['a'\].* must be a Log"),
        ({"models": {}}, "models must be a dict"),
        ({"models": {"irt": kt.IRT}}, "pass an instance"),
        ({"baseline": "bkt"}, "baseline must name"),
        ({"tables_only": True}, "output_directory"),
    ],
)
def test_invalid_arguments_are_rejected(log, options, message):
    with pytest.raises(kt.SettingError, match=message):
        kt.run_leaderboard(**{"models": {"irt": kt.IRT()}, "logs": {"a": log}} | options)
