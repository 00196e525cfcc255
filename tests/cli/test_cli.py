import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout, suppress

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt import cli

pytestmark = pytest.mark.slow


@pytest.fixture
def run_cli(log, tmp_path, monkeypatch, capsys):
    """Return a function that runs a command line beside all.csv, and returns its output or
    error."""
    monkeypatch.chdir(tmp_path)
    log.to_frame().replace({"s0": "=1+1"}).to_csv("all.csv", index=False)

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["graphkt", *line.split()])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        output = capsys.readouterr()
        assert bool(exit_info.value.code) == fails, output.err
        return output.err if fails else output.out

    return run


def test_fit_evaluate_and_predict_agree_with_python(run_cli):
    train, test = kt.read_log("all.csv").split(0.2)
    model = kt.BKT(forgets=True).fit(train)
    fitted = run_cli("fit all.csv --model BKT --set forgets=true --test 0.2 --out m --json")
    for output in (fitted, run_cli("evaluate m all.csv --test 0.2 --json")):
        assert json.loads(output)["auc"] == kt.evaluate(model, test).auc
    assert "--allow-seen" in run_cli("evaluate m all.csv", fails=True)
    assert "in-sample" in run_cli("evaluate m all.csv --allow-seen --breakdown")
    assert run_cli("predict m all.csv --out p.csv") == ""
    written = pd.read_csv("p.csv")
    np.testing.assert_allclose(written["probability"], model.probabilities(kt.read_log("all.csv")))
    assert written["student"][0] == "'=1+1"


def test_predict_export_report_and_update_agree_with_python(run_cli, tmp_path):
    run_cli("fit all.csv --model logistic --out m")
    model, log = kt.load("m"), kt.read_log("all.csv")
    (tmp_path / "pairs.csv").write_text("User ID;Item\ns5;q1\n")
    (tmp_path / "quiz.csv").write_text("question\nq1\nq2\n")

    def read_table(line):
        return pd.read_csv(io.StringIO(run_cli(line)), index_col=0)

    learner = model.learner("s5", log)
    pairs = read_table("predict m all.csv --pairs pairs.csv")
    assert pairs.loc["s5", "probability"] == pytest.approx(learner.predict("q1")[0])
    assert len(read_table("predict m all.csv --pairs quiz.csv")) == 2 * log.num_students
    np.testing.assert_allclose(
        read_table("predict m all.csv --mastery").loc["s5"], learner.mastery(), atol=1e-6
    )
    np.testing.assert_allclose(
        read_table("export m difficulties")["difficulty"], model.difficulties()["difficulty"]
    )
    run_cli("report m all.csv --out r.html")
    assert "in-sample" in (tmp_path / "r.html").read_text("utf-8")
    run_cli("fit simulated --sample 20 --update m --out m")
    assert kt.load("m").counts_.sum() == len(log) + 1200


def test_skills_recommendations_and_the_audit_agree_with_python(run_cli, tmp_path):
    run_cli("fit all.csv --model bkt --out m")
    model = kt.load("m")
    kt.read_log("all.csv").select(["s5", "=1+1"]).head(6).to_frame().to_csv("two.csv", index=False)
    two_students = kt.read_log("two.csv")
    midway = two_students.times[two_students.offsets[:-1] + 2].max()
    later = two_students.times.max() + 1e7

    def read_table(line, keys):
        written = pd.read_csv(io.StringIO(run_cli(line)), keep_default_na=False)
        assert keys[0] != "student" or "'=1+1" in set(written["student"])
        return written.replace({"'=1+1": "=1+1"}).set_index(keys)

    def assert_tables_equal(written, expected):
        assert list(written.columns) == list(expected.columns)
        compared = [name for name in expected if name != "last_practised"]
        pd.testing.assert_frame_equal(
            written[compared], expected[compared], check_dtype=False, check_index_type=False
        )

    pair = ["student", "skill"]
    assert_tables_equal(read_table("skills m two.csv", pair), model.skills(two_students))
    assert_tables_equal(
        read_table(f"skills m two.csv --as-of {midway} --threshold 0.5 --practised-only", pair),
        model.skills(two_students, timestamp=midway, threshold=0.5, practised_only=True),
    )
    mastery = read_table(f"predict m two.csv --mastery --as-of {midway}", ["student"])
    np.testing.assert_allclose(mastery, model.mastery(two_students, timestamp=midway))
    assert not np.allclose(mastery, model.mastery(two_students))
    recommendations = read_table(f"recommend m two.csv --top-k 2 --as-of {later}", ["student"])
    expected = model.learner("s5", two_students).recommend(2, timestamp=later)
    assert_tables_equal(recommendations.loc["s5"].reset_index(drop=True), expected)
    assert "still to come" in run_cli(f"recommend m two.csv --as-of {midway}", fails=True)
    assert_tables_equal(read_table("audit all.csv", ["question"]), kt.audit(kt.read_log("all.csv")))
    run_cli("report m two.csv --as-of 2031-05-06 --help-below 0.4")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "as of 2031-05-06" in page
    assert "below 40%" in page
    assert "lower --help-below" in run_cli("report m two.csv --threshold 0.5", fails=True)


def test_audit_flags_miskeyed_question(run_cli):
    answers = kt.datasets.Simulated(students=300, questions=20, skills=2).log.to_frame()
    answers.loc[answers["question"] == "q7", "correct"] ^= 1
    answers.replace({"q7": "=7"}).to_csv("keyed.csv", index=False)
    flagged = pd.read_csv(io.StringIO(run_cli("audit keyed.csv --flagged")), index_col=0)
    assert flagged["flag"].notna().all()
    assert flagged.loc["'=7", "flag"] == "possibly miskeyed"


def test_inspect_reports_how_file_was_read(run_cli, log):
    assert "separated by ','" in run_cli("inspect all.csv")
    summary = json.loads(run_cli("inspect all.csv --json --skills none"))
    assert (summary["answers"], summary["skills"]) == (len(log), 0)


def test_compare_tune_and_demo_print_results(run_cli):
    assert "behind the best" in run_cli("compare all.csv --models bkt,pfa --folds 2 --out c.csv")
    assert set(pd.read_csv("c.csv")["model"]) == {"bkt", "pfa"}
    assert "AUC" in run_cli("tune all.csv --model pfa --trials 2 --test 0.2")
    assert "BKT() on simulated students" in run_cli("demo --model bkt")


def test_slam_prediction_file_scores_as_evaluate(run_cli, slam_directory):
    run_cli(f"fit slam --path {slam_directory} --model irt --out m")
    run_cli(f"predict m slam --path {slam_directory} --part test --slam --out p")
    auc = json.loads(run_cli(f"evaluate m slam --path {slam_directory} --part test --json"))["auc"]
    key = slam_directory / "es_en.slam.20190204.test.key"
    assert kt.slam.score("p", key)["auc"] == pytest.approx(auc)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit all.csv --model magic --out m", "choose from graphkt"),
        ("fit all.csv --set width=3 --out m", "no setting 'width'"),
        ("fit all.csv", "nothing would be kept"),
        ("fit all.csv --out all.csv", "would replace an input"),
        ("fit all.csv --out m --checkpoint m", "would replace an input"),
        ("audit all.csv --out all.csv", "would replace an input"),
        ("skills m all.csv --out m", "would replace an input"),
        ("recommend m all.csv --out m", "would replace an input"),
        ("skills m all.csv --as-of soon", "takes a date such as"),
        ("report m all.csv --as-of nan", "takes a date such as"),
        ("predict m all.csv --as-of 2026-03-31", "needs --mastery"),
        ("inspect nowhere.csv", "neither a file"),
        ("fit all.csv --test 20", "--test takes a fraction such as 0.2"),
        ("inspect all.csv --correct none", "Name it with --correct"),
        ("inspect all.csv --track es_en", "does not apply"),
        ("evaluate all.csv all.csv", "not a graphkt model"),
        ("inspect al.csv", "did you mean 'all.csv'"),
        ("inspect all.csv --skills skils", "did you mean 'skills'"),
        ("inspect all.csv --sheet 1", "not a workbook"),
        ("inspect all.csv --repeats merged", "did you mean 'merge'"),
        ("fit all.csv --model dkvm --out m", "did you mean 'dkvmn'"),
        ("fit all.csv --set dims=3 --out m", "did you mean 'dim'"),
        ("fit all.csv --set dim=wide --out m", "dim must be a whole number"),
        ("fit all.csv --model bkt --device cdua --out m", "did you mean 'cuda'"),
        ("fit all.csv --model bkt --by time --out m", "needs --test"),
        ("fit all.csv --model bkt --out all.csv/m", "not a writable directory"),
    ],
)
def test_user_error_prints_one_line(run_cli, line, message):
    assert message in run_cli(line, fails=True).splitlines()[-1]


def test_cohort_hint_resolves_leak_error(run_cli):
    run_cli("fit all.csv --model bkt --out m")
    error = run_cli("evaluate m all.csv", fails=True)
    assert '--cohort "a name"' in error
    assert "the same --test and --seed" in error
    assert "AUC" in run_cli("evaluate m all.csv --cohort 2026")
    run_cli("fit all.csv --model bkt --for-serving --out serving")
    assert "(unverified)" in run_cli("evaluate serving all.csv")
    assert "--model does not apply" in run_cli("fit all.csv --update m --model dkt --out n", True)


@pytest.mark.parametrize(
    "line", ["fit --model bkt", "tune --model pfa --trials 1", "compare --models bkt"]
)
def test_output_file_is_saved_when_stdout_is_closed(line, run_cli, tmp_path, monkeypatch):
    read_end, write_end = os.pipe()
    os.close(read_end)
    monkeypatch.setattr(sys, "argv", ["graphkt", *f"{line} all.csv --test 0.2 --out saved".split()])
    pipe = os.fdopen(write_end, "w", buffering=1)
    with redirect_stdout(pipe), redirect_stderr(pipe), pytest.raises(SystemExit):
        cli.main()
    with suppress(BrokenPipeError):
        pipe.close()
    assert (tmp_path / "saved").stat().st_size


def test_suggested_skills_agree_with_python_and_stay_text(run_cli, log):
    answers = log.to_frame().replace({"q7": "=7"})
    answers.loc[answers["question"] == "=7", "skills"] = ""
    answers.to_csv("some.csv", index=False)
    assert run_cli("suggest-skills some.csv --top-k 2 --out s.csv") == ""
    expected = kt.suggest_skills(kt.read_log("some.csv"), top_k=2).assign(question="'=7")
    pd.testing.assert_frame_equal(pd.read_csv("s.csv"), expected)
    assert "alternative" in run_cli("suggest-skills some.csv --doubtful")
    assert "some.csv" in run_cli("suggest-skills some.csv --out some.csv", fails=True)


def test_exit_prints_no_library_warning(python):
    """A named data set imports PyG and, where it is installed, Triton."""
    process = python("-m", "graphkt", "inspect", "simulated", "--sample", "5")
    assert "simulated students" in process.stdout
    assert process.stderr == ""


@pytest.mark.parametrize(
    ("command", "output", "supported_suffix"),
    [
        ("audit missing.csv", "out.xlsx", ".csv"),
        ("predict missing missing.csv", "out.parquet", ".csv"),
        ("skills missing missing.csv", "out.json", ".csv"),
        ("recommend missing missing.csv", "out.tsv", ".csv"),
        ("suggest-skills missing.csv", "out.tex", ".csv"),
        ("export missing embeddings", "out.npy", ".csv"),
        ("compare missing.csv", "out.md", ".tex"),
        ("report missing missing.csv", "out.pdf", ".html"),
    ],
)
def test_unsupported_suffix_is_rejected_before_reading_input(
    run_cli, command, output, supported_suffix
):
    error = run_cli(f"{command} --out {output}", fails=True)
    assert f"cannot write {output}" in error
    assert supported_suffix in error
