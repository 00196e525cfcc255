import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import graphkt as kt
from graphkt.plot.report import analysis, baselines, overview, questions

SKILLS = ["sums", "fractions", "angles", "graphs"]
START = pd.Timestamp("2026-02-02")
LONG_TEXT = "A <b>long</b> story. " + "It goes on. " * 40 + "How many are left?"
QUESTION_TABLE = pd.DataFrame(
    [(f"{skill}{n}", skill, f"Task {n} on {skill}?") for skill in SKILLS for n in range(10)],
    columns=["question", "skills", "text"],
).replace({"Task 3 on angles?": LONG_TEXT})


def read_rows(rows, **options):
    answers = pd.DataFrame(rows, columns=["student", "question", "correct"])
    answers["timestamp"] = START + pd.to_timedelta(answers.groupby("student").cumcount(), "D")
    return kt.read_log(answers, **options)


@pytest.fixture(scope="module")
def training_log():
    """The key of "angles3" is wrong."""
    rng = np.random.default_rng(0)
    rows = []
    for student in range(150):
        abilities = dict(zip(SKILLS, rng.normal(0.7, 1.2) + rng.normal(0, 0.7, 4), strict=True))
        for question, skill, _ in QUESTION_TABLE.to_numpy():
            is_right = rng.random() < expit(abilities[skill])
            rows.append((f"e{student}", question, is_right != (question == "angles3")))
    return read_rows(rows, questions=QUESTION_TABLE)


@pytest.fixture(scope="module")
def model(training_log):
    return kt.IRT().fit(training_log)


@pytest.fixture(scope="module")
def class_log():
    answers_by_student = {
        "Pupil 10": {"sums": [1] * 10, "fractions": [1] * 10},
        "Pupil 2": {"sums": [1] * 10, "fractions": [0] * 10},
        "Weak": {"sums": [0] * 10, "fractions": [0] * 10},
        "Brief": {"sums": [0, 0]},
    }
    rows = [
        (student, f"{skill}{n}", correct)
        for student, skills in answers_by_student.items()
        for skill, answers in skills.items()
        for n, correct in enumerate(answers)
    ]
    return read_rows(rows)


@pytest.fixture
def render_report(model, tmp_path, monkeypatch):
    """Return a function that renders a report without its figures, which test_plot.py covers."""
    monkeypatch.setattr(analysis, "_render_svg", lambda *_: "")

    def render(log, **options):
        kt.plot.write_report(model, log, tmp_path / "r.html", **options)
        page = (tmp_path / "r.html").read_text("utf-8")
        assert set(re.findall(r'href="#([^"]*)"', page)) <= set(re.findall(r' id="([^"]*)"', page))
        return page

    return render


def strip_tags(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup)).split())


def get_section(page, name):
    return page.split(f'<h2 id="{name}"')[1].split("<h2")[0]


def parse_rows(markup):
    """Return the cell texts of each table body row in `markup`."""
    rows = re.findall(r"<tr>(.*?)</tr>", re.sub(r"<thead>.*?</thead>", "", markup), re.S)
    return [
        [strip_tags(cell) for cell in re.findall(r"<t[dh].*?</t[dh]>", row, re.S)] for row in rows
    ]


def parse_entries(page, name):
    matches = re.findall(
        r"<summary><b[^>]*>(.*?)</b>(.*?)</details>", get_section(page, name), re.S
    )
    return dict(matches)


@pytest.mark.slow
def test_report_opens_with_students_and_skills_needing_help(render_report, class_log):
    page = render_report(class_log)
    assert re.findall(r'<h2 id="(\w+)"', page)[:3] == ["help", "teach", "questions"]
    weak, mixed = parse_rows(get_section(page, "help"))
    assert weak[:2] == ["Weak", "Needs help with 2 of 2 skills practised"]
    assert mixed[:2] == ["Pupil 2", "Needs help with 1 of 2 skills practised"]
    assert mixed[2].startswith("fractions (")
    assert [row[:2] for row in parse_rows(get_section(page, "teach"))] == [
        ["fractions", "Help is needed by 2 of 3 students who practised it"],
        ["sums", "Help is needed by 1 of 4 students who practised it"],
    ]
    assert "Nobody needs help" in render_report(class_log.select(["Pupil 10", "Brief"]))


def test_report_lists_estimates_of_every_student_and_skill(render_report, model, class_log):
    page = render_report(class_log)
    students = parse_entries(page, "students")
    assert list(students) == ["Brief", "Pupil 2", "Pupil 10", "Weak"]
    assert list(parse_entries(page, "skills")) == sorted(SKILLS)
    estimates = model.skills(class_log).loc["Pupil 2", "fractions"][["mastery", "low", "high"]]
    interval_text = "{}% ({}–{})".format(*(int(100 * estimate) for estimate in estimates))
    expected = ["needs help", interval_text, "0 of 10 (2026-02-21)"]
    assert parse_rows(students["Pupil 2"])[0] == ["fractions", *expected]
    assert ["Pupil 2", *expected] in parse_rows(parse_entries(page, "skills")["fractions"])


def test_grid_shows_every_status_as_text(render_report, class_log):
    page = render_report(class_log)
    grid = {skill: cells for skill, *cells in parse_rows(get_section(page, "class"))}
    assert grid["graphs"] == ["–"] * 4
    assert re.fullmatch(r"– \d+! ✓ \d+!", " ".join(grid["fractions"]))
    assert re.fullmatch(r"\d+\?", grid["sums"][0])  # two answers are too few to judge by
    assert strip_tags(parse_entries(page, "students")["Weak"]).endswith(
        "not practised angles; graphs"
    )


def test_report_timestamp_excludes_later_answers(render_report, class_log):
    page = render_report(class_log, timestamp="2026-02-08")
    assert "as of 2026-02-08." in page
    assert [row[:2] for row in parse_rows(get_section(page, "help"))] == [
        ["Weak", "Needs help with 1 of 1 skill practised"]
    ]
    before_all = render_report(class_log, timestamp="2026-01-01")
    assert "not practised: 4" in parse_entries(before_all, "students")["Weak"]


def test_report_shows_text_of_miskeyed_question(render_report, training_log, class_log):
    page = render_report(training_log)
    first = get_section(page, "questions").split("<li>")[1].split("</li>")[0]
    excerpt, whole = map(strip_tags, first.split("The whole question"))
    assert excerpt.startswith("A <b>long</b> story.")
    assert "How many are left? The wrong answer may be marked as right" in excerpt
    assert len(excerpt) < len(LONG_TEXT)
    assert whole == LONG_TEXT
    assert "running residual (in-sample)" in page
    # This log has no texts or skills of its own, so they are the model's.
    hardest = strip_tags(get_section(render_report(class_log), "questions"))
    assert "on fractions? 1 of 3 answers right. Question fractions0. About fractions." in hardest


def test_report_truncates_by_priority_and_states_omissions(
    render_report, class_log, training_log, monkeypatch
):
    for name, limit in {"MAX_ENTRIES": 2, "MAX_ROWS": 2, "MAX_MENTIONS": 4}.items():
        monkeypatch.setattr(overview, name, limit)
    monkeypatch.setattr(overview, "GRID_STUDENTS", 3)
    monkeypatch.setattr(questions, "MAX_FLAGGED", 0)
    page = render_report(class_log)
    students = parse_entries(page, "students")
    assert list(students) == ["Pupil 2", "Weak"]
    assert [row[0] for row in parse_rows(students["Pupil 2"])] == ["fractions"]
    assert re.search(
        r"sums \(\d+%\) not practised angles Not listed here: 1 skill", strip_tags(page)
    )
    assert "Of 4 students, this page has room for the 2" in page
    assert "Shown are 3 of 4 students" in page
    assert "graphkt audit" in render_report(training_log)


def test_residual_baseline_equals_manual_calculation(model):
    log = read_rows([("a", "sums0", 1), ("a", "angles3", 0), ("a", "new", 1), ("b", "sums0", 0)])
    easiness = 1 - model.difficulties()["difficulty"]
    first, second = easiness[["sums0", "angles3"]]
    after_one = (1 - first) / (1 + first * (1 - first))
    after_two = (1 - first - second) / (1 + first * (1 - first) + second * (1 - second))
    ability = [0, after_one, after_two, 0]
    expected = expit(logit([first, second, easiness.mean(), first]) + ability)
    np.testing.assert_allclose(
        baselines.predict_difficulty_and_residual(model, log), expected, rtol=1e-5
    )


@pytest.mark.slow
def test_report_samples_large_log_only_for_accuracy(
    render_report, model, training_log, monkeypatch
):
    for_teachers, _, exact = render_report(training_log).partition('<h2 id="analysis"')
    monkeypatch.setattr(analysis, "MAX_SCORED_ANSWERS", 2000)
    same, _, sampled = render_report(training_log).partition('<h2 id="analysis"')
    assert same == for_teachers
    assert "a random" not in strip_tags(exact)
    assert "a random 50 of the 150 students" in strip_tags(sampled)
    assert "1,950 answers are scored" in strip_tags(sampled)
    assert "<dt>answers</dt><dd>6,000</dd>" in sampled
    auc = kt.evaluate(model, training_log.sample(2000), allow_seen=True).auc
    assert f"{auc:.3f}" in sampled
