import datetime
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import graphkt as kt
from graphkt.cli import app
from graphkt.cli.options import parse_test_option
from graphkt.embeddings.text import _TextModel
from graphkt.evaluation.samplers import RandomSampler
from graphkt.leaderboard import board, cells
from graphkt.leaderboard.figure import plot_auc_against_time
from graphkt.leaderboard.fits import FAILED


@pytest.fixture(autouse=True)
def _working_directory(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.setattr(cells, "warm_up", lambda model: None)  # it would count as a fit
    log.to_frame().to_csv("a.csv", index=False)


@pytest.fixture
def fits(monkeypatch):
    """The fits of IRT."""
    learn, recorded_fits = kt.IRT.learn, []

    def record_fit(self, fit):
        recorded_fits.append(fit)
        learn(self, fit)

    monkeypatch.setattr(kt.IRT, "learn", record_fit)
    return recorded_fits


@pytest.fixture
def csv_only(monkeypatch):
    """Write only the CSV file, since the plot takes longer than these fits."""
    monkeypatch.setattr(
        board.Leaderboard,
        "save",
        lambda self, out: self.table.to_csv(out / "leaderboard.csv", index=False),
    )


def run_cli(line, *arguments):
    return CliRunner().invoke(app, [*line.split(), *arguments], catch_exceptions=False).stdout


def run_leaderboard(options, *data):
    run_cli(f"leaderboard --out out {options}", *(data or ["a.csv"]))
    return pd.read_csv("out/leaderboard.csv", index_col="model")


@pytest.mark.slow
@pytest.mark.usefixtures("csv_only")
def test_leaderboard_equals_compare_under_pykt_protocol():
    table = run_leaderboard("--models irt,bkt --trials 1 --folds 2 --protocol pykt")
    run_cli("compare a.csv --models irt,bkt --folds 2 --protocol pykt --out c.csv")
    expected = pd.read_csv("c.csv", index_col="model")
    shared = ["auc", "auc_std", "behind", "protocol"]
    pd.testing.assert_frame_equal(table.loc[expected.index, shared], expected[shared])
    assert table["behind_low"].min() < table["behind"].min() < 0


@pytest.mark.usefixtures("csv_only")
def test_search_excludes_test_students_and_later_folds_reuse_settings(fits, log):
    row = run_leaderboard("--models irt --trials 3 --folds 2 --max-train 1000 --max-test 200").iloc[
        0
    ]
    trials = json.loads(row["trial_scores"])
    assert (len(fits), len(trials), trials[0]["settings"]) == (4, 3, {})
    assert json.loads(row["settings"]) == max(trials, key=lambda trial: trial["score"])["settings"]
    tested = set(log.split(0.2)[1].students)
    assert not any(tested & set(part.students) for fit in fits for part in fit.given)
    assert 1000 <= row["train_answers"] < 1100 and row["scored_answers"] < 250


@pytest.mark.slow
@pytest.mark.usefixtures("csv_only")
def test_leaderboard_resumes_only_with_same_data_settings_and_code(fits, log, monkeypatch):
    def count_new_fits(options):
        fits.clear()
        run_leaderboard(f"--models irt --trials 1 {options}")
        return len(fits)

    assert [
        count_new_fits("--folds 1"),
        count_new_fits("--folds 3"),
        count_new_fits("--folds 3"),
    ] == [1, 2, 0]
    assert run_leaderboard("--models irt --trials 1 --tables-only")["folds"].item() == 3
    assert (
        count_new_fits("--folds 1 --set l2=7") == count_new_fits("--folds 1 --first-attempts") == 1
    )
    log.head(20).to_frame().to_csv("a.csv", index=False)
    assert count_new_fits("--folds 1") == 1
    monkeypatch.setattr(kt.storage, "compute_code_digest", lambda: "other code")
    assert count_new_fits("--folds 1") == 1


@pytest.mark.slow
@pytest.mark.usefixtures("csv_only")
def test_locked_cell_is_skipped(monkeypatch):
    options = "--models irt,bkt --trials 1 --folds 1"
    learn, concurrent_statuses = kt.IRT.learn, []

    def run_second_leaderboard(self, fit):
        concurrent_statuses.append(run_leaderboard(options)["status"].tolist())
        learn(self, fit)

    monkeypatch.setattr(kt.IRT, "learn", run_second_leaderboard)
    assert run_leaderboard(options)["status"].tolist() == ["scored", "scored"]
    assert concurrent_statuses == [["not run", "scored"]]


@pytest.mark.usefixtures("csv_only")
def test_failed_cell_is_marked_and_retried(monkeypatch):
    options = "--models irt,bkt --trials 1 --folds 1"
    Path("bad.csv").write_text("nothing,useful\n1,2\n")
    with monkeypatch.context() as broken:
        broken.setattr(kt.IRT, "learn", lambda self, fit: 1 / 0)
        table = run_leaderboard(options, "bad.csv", "a.csv")
    assert table["status"].tolist() == ["refused", "refused", "failed", "scored"]
    assert "ZeroDivisionError" in table["error"].iloc[2]
    assert run_leaderboard(options)["status"].tolist() == ["scored", "scored"]


@pytest.mark.slow
def test_log_name_is_escaped_in_every_output():
    name = "=a_b|$x^{$ &<i>%.csv"
    Path("a.csv").rename(name)
    table = run_leaderboard("--models irt --trials 1 --folds 1 --max-train 500", name)
    markdown, latex = (Path(f"out/leaderboard.{end}").read_text("utf-8") for end in ("md", "tex"))
    assert table["log"].item() == "'=a_b|$x^{$ &<i>%"
    assert r"| =a_b\|\$x^{\$ \&\<i\>% |" in markdown
    assert r"=a\_b\textbar{}\$x\textasciicircum{}\{\$ \&\textless{}i\textgreater{}\% \\" in latex
    for text in (markdown, latex):
        assert f"{table['auc'].item():.4f}" in text
        assert "has one fold" in text and "about 500 answers" in text
        assert "over folds" not in text
    assert f"| {cells.format_seconds(table['seconds'].item())} |" in markdown
    assert Path("out/leaderboard.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("csv_only")
def test_benchmark_directory_keeps_its_test_students():
    directory = Path("data/forget_se")
    directory.mkdir(parents=True)
    Path("a.csv").rename(directory / "forget_se.csv")
    (directory / "test_students.txt").write_text("s1\ns2\n")
    row = run_leaderboard("--models irt --trials 1 --folds 1", "data").iloc[0]
    tested = kt.read_log(directory / "forget_se.csv").select(["s1", "s2"])
    assert (row["log"], row["scored_answers"]) == ("forget_se", len(tested) - 2)
    for option in ("--test 0.5", "--cohort a"):
        with pytest.raises(kt.SettingError, match=option.split()[0]):
            run_leaderboard(option, "data")


@pytest.mark.slow
@pytest.mark.usefixtures("csv_only")
def test_text_suffix_embeds_english_text_of_xes3g5m(log, monkeypatch):
    encoded_texts = []

    def encode_texts(texts):
        encoded_texts.extend(texts)
        return np.array([[len(cell), cell.count("1")] for cell in texts])

    text_model = _TextModel(encode_texts)
    monkeypatch.setattr("graphkt.embeddings.text._load_text_model", lambda name: text_model)
    directory = Path("data/xes3g5m")
    directory.mkdir(parents=True)
    answers = log.head(10).to_frame(["student", "question", "correct"])
    folds = pd.factorize(answers["student"])[0] % 5 + 1
    for fold, rows in answers.groupby(folds):
        rows.to_csv(directory / f"fold{fold}.csv.gz", index=False)
    questions = log.to_frame(["question", "skills"]).drop_duplicates()
    questions["text"] = "Solve " + questions["question"]
    questions["text_zh"] = "解 " + questions["question"]
    questions.to_csv(directory / "questions.csv.gz", index=False)

    options = "--trials 1 --folds 1 --set max_epochs=1 --models"
    run_leaderboard(f"{options} graphkt", "data")
    assert not encoded_texts
    table = run_leaderboard(f"{options} graphkt,graphkt+text", "data", "a.csv")
    assert set(encoded_texts) == set(questions["text"])
    assert table["status"].tolist() == ["scored", "scored", "scored", "refused"]
    assert "no text in a column 'text'" in table["error"].iloc[3]
    test_answers = answers[folds == 1]
    expected_count = len(test_answers) - test_answers["student"].nunique()
    assert table["scored_answers"].iloc[:2].tolist() == [expected_count] * 2
    assert table["auc"].iloc[0] != table["auc"].iloc[1]


def test_text_suffix_rejects_model_without_embedding():
    with pytest.raises(kt.SettingError, match=r"irt\+text: IRT has no setting 'embedding'"):
        run_leaderboard("--models irt+text")


@pytest.mark.parametrize(
    "options", ["--logs b", "--models irtt", "--models irt --set dim=3", "b.csv", "--folds 6"]
)
def test_invalid_options_are_rejected_before_any_fit(options, fits):
    with pytest.raises(kt.GraphKTError):
        run_leaderboard(options if "--models" in options else f"--models irt {options}")
    assert not fits


@pytest.mark.slow
@pytest.mark.parametrize("name", kt.models.MODELS)
def test_random_sampler_gives_valid_settings_without_optuna(name):
    sampler = RandomSampler(kt.models.create(name), seed=0, fixed=["lr"])
    for settings in map(sampler.sample_settings, range(1, 10)):
        assert "lr" not in settings
        kt.models.create(name, **settings)._check_settings()


@pytest.mark.slow
def test_protocol_options_equal_python_api(log):
    day = str(pd.Timestamp(log.times.mean(), unit="s").date())
    for by, test in (("date", day), ("question", 0.2)):
        split = f"--by {by} --test {test}"
        run_cli(f"fit a.csv --model irt --out m {split}")
        output = run_cli(
            f"evaluate m a.csv {split} --ahead 3 --first-attempts --protocol pykt --json"
        )
        test_log = kt.read_log("a.csv").split(test, by)[1]
        expected = kt.evaluate(
            kt.load("m"), test_log, ahead=3, first_attempts=True, protocol="pykt"
        )
        assert json.loads(output) == expected.to_dict()
        assert by in run_cli(f"compare a.csv --models irt {split}")


@pytest.mark.parametrize("text", ["20210901", "2021-9-1", "2021/09/01", "1 Sep 2021"])
def test_split_date_accepts_date_formats(text):
    assert parse_test_option(text, "date") == datetime.datetime(2021, 9, 1, tzinfo=datetime.UTC)


def test_split_fraction_is_not_a_date_and_ambiguous_date_is_rejected():
    assert parse_test_option("0.2", "date") == 0.2
    with pytest.raises(kt.SettingError, match="such as 2026-03-31"):
        parse_test_option("03/04/2021", "date")


@pytest.mark.usefixtures("csv_only")
def test_rerun_logs_reused_folds_and_replaced_tables(monkeypatch):
    messages = []
    monkeypatch.setattr(board, "log_info", messages.append)
    run_leaderboard("--models irt,bkt --trials 1 --folds 2")
    assert not messages
    run_leaderboard("--models irt --trials 1 --folds 3")
    assert messages[0] == "a: reusing 2 finished folds"
    assert "only this run's 1 model and 1 log" in messages[1]


def test_unknown_setting_suggests_closest_name():
    with pytest.raises(
        kt.GraphKTError, match="none of the models takes 'sed'; did you mean 'seed'"
    ):
        run_leaderboard("--models irt --set sed=3")


def test_seconds_have_two_significant_digits():
    formatted = [cells.format_seconds(seconds) for seconds in (0.00884, 0.5, 3.14, 9.97, 123.4)]
    assert formatted == ["0.0088", "0.50", "3.1", "10", "123"]


def test_plot_aligns_model_names_with_markers():
    columns = {"model": list("abc"), "auc": [0.7, 0.8, 0.75], "seconds": [0.1, 2.0, 5.0]}
    table = pd.DataFrame(columns).assign(log="log", status=cells.SCORED)
    scores, times = plot_auc_against_time(table).axes
    assert [label.get_text() for label in scores.get_yticklabels()] == list("bca")
    assert scores.collections[0].get_offsets().tolist() == [[0.8, 0], [0.75, 1], [0.7, 2]]
    assert times.collections[0].get_offsets().tolist() == [[2, 0], [5, 1], [0.1, 2]]
    assert times.lines[0].get_xydata().tolist() == [[2, 0], [0.1, 2]]
    assert not plot_auc_against_time(table.assign(status=FAILED)).axes
