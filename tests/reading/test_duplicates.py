"""Rows that repeat one answer must not be predicted from each other."""

import numpy as np
import pandas as pd
import pytest

import graphkt as kt

NOON = 1_700_049_600
DAY = 86_400


def get_steps(log):
    """Return one student's steps as text: "a+b c" is a step of a and b, then one of c."""
    questions = log.to_frame()["question"].groupby(log.horizon)
    return " ".join(questions.agg("+".join))


def make_frame(questions, correct, **columns):
    return pd.DataFrame({"student": "s", "question": list(questions), "correct": correct} | columns)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("order_id", {}),
        ("order_id", {"order": "order_id"}),
        ("order_id", {"repeats": "attempts"}),
        ("log_id", {}),
        ("answer_id", {}),
        ("event", {"answer_id": "event"}),
    ],
)
def test_rows_with_one_answer_id_are_one_step(name, options):
    frame = make_frame("aabbc", [0, 1, 1, 0, 1], **{name: [1, 2, 2, 1, 3]})
    log = kt.read_log(frame, **options)
    assert get_steps(log) == "a+b a+b c"
    assert log.correct.tolist() == [0, 0, 1, 1, 1]
    assert not any("is not read as" in note for note in log.notes)
    assert get_steps(kt.read_log(log.to_frame())) == "a+b a+b c"


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ({"timestamp": NOON + np.arange(5)}, {}, "a+b c+d e"),
        ({"timestamp": NOON + np.array([0, 1, 1, 2, 3])}, {}, "a+b+c+d e"),
        ({"timestamp": [NOON + 1] * 5}, {"step": False}, "a+b c+d e"),
        ({"timestamp": [19_000 * DAY] * 5}, {}, "a+b c+d e"),
        ({"step": [1, 2, 3, 4, 4]}, {}, "a+b c+d+e"),
    ],
    ids=["distinct times", "ties", "step=False", "bare dates", "step column"],
)
def test_answer_ids_join_the_steps_of_other_columns(columns, options, expected):
    frame = make_frame("abcde", [0, 0, 1, 1, 0], order_id=[1, 1, 2, 2, 3], **columns)
    assert get_steps(kt.read_log(frame, **options)) == expected


def test_text_answer_ids_group_their_rows():
    frame = make_frame("abcd", [0, 1, 0, 1], log_id=list("xyxy"))
    assert get_steps(kt.read_log(frame)) == "a+c b+d"


def test_redelivered_answer_shares_a_step_with_its_original():
    frame = make_frame("aab", [1, 1, 0], timestamp=NOON + np.arange(3), event=[1, 1, 2])
    assert get_steps(kt.read_log(frame, answer_id="event")) == "a+a b"
    assert get_steps(kt.read_log(frame, answer_id="event", repeats="attempts")) == "a a b"


def test_answer_id_that_recurs_after_other_answers_is_rejected():
    frame = make_frame("abcde", 1, timestamp=NOON + np.arange(5), log_id=[1, 2, 1, 3, 4])
    with pytest.raises(kt.DataError, match=r"row 2: .*same answer id.*answer_id=False"):
        kt.read_log(frame)
    assert get_steps(kt.read_log(frame, answer_id=False)) == "a b c d e"


def test_session_ids_and_chosen_options_make_no_steps():
    sessions = make_frame("abcd", [0, 1, 1, 1], log_id=[1, 1, 2, 2])
    assert get_steps(kt.read_log(sessions)) == "a b c d"
    options = make_frame("abcd", [0, 0, 1, 1], answer_id=[1, 1, 2, 2])
    log = kt.read_log(pd.concat([options, options.assign(student="t")]))
    assert log.horizon.tolist() == list(range(8))


@pytest.mark.real_data
def test_assist09_excerpt_by_skill_has_one_step_per_order_id(real_data):
    path = real_data / "assist09/excerpt/skill_builder_data.csv"
    log = kt.read_log(path, question="skill_id", drop_blank=True)
    frame = log.to_frame()
    order_ids = pd.read_csv(path)["order_id"][frame.index]
    assert len(np.unique(log.horizon)) == order_ids.nunique() == 1210
    assert (pd.Series(log.horizon).groupby(order_ids.to_numpy()).nunique() == 1).all()
    assert order_ids.groupby(frame["student"]).is_monotonic_increasing.all()


@pytest.fixture(scope="module")
def skill_rows():
    """3,000 random answers to four skills. Each answer to skill 0 is copied under skill 9."""
    rng = np.random.default_rng(0)
    answers = pd.DataFrame({"student": np.arange(3000) // 100, "correct": rng.integers(0, 2, 3000)})
    answers["question"] = [[skill] if skill else [0, 9] for skill in np.arange(3000) % 4]
    return answers.explode("question", ignore_index=True).astype(int)


def format_sequences(rows, layout):
    blocks = [
        (
            student,
            len(student_rows),
            *(",".join(student_rows[name].astype(str)) for name in ("question", "correct")),
        )
        for student, student_rows in rows.groupby("student")
    ]
    header, template = {
        "three-lines": ("", "{1}\n{2}\n{3}\n"),
        "pyedmine": ("user_id,seq_len;question_seq,correctness_seq\n", "{0}\n{1}\n{2}\n{3}\n"),
        "pykt": ("fold,uid,concepts,responses\n", '0,{0},"{2}","{3}"\n'),
    }[layout]
    return header + "".join(template.format(*block) for block in blocks)


@pytest.fixture(params=["table", "three-lines", "pyedmine", "pykt"])
def read_rows(request, tmp_path):
    def write_and_read(rows, **options):
        is_table = request.param == "table"
        text = rows.to_csv(index=False) if is_table else format_sequences(rows, request.param)
        (tmp_path / "answers.csv").write_text(text)
        return kt.read_log(tmp_path / "answers.csv", **options)

    return write_and_read


@pytest.mark.slow
def test_copies_under_another_skill_need_repeats(read_rows, skill_rows):
    with pytest.raises(kt.DataError, match=r'750 of .*repeats="merge".*repeats="attempts"'):
        read_rows(skill_rows)
    indices, is_copy = np.arange(3750), skill_rows["question"] == 9
    np.testing.assert_equal(read_rows(skill_rows, repeats="attempts").horizon, indices)
    merged = read_rows(skill_rows, repeats="merge")
    np.testing.assert_equal(merged.horizon, indices - is_copy.to_numpy())
    np.testing.assert_equal(kt.read_log(merged.to_frame()).horizon, merged.horizon)
    assert len(read_rows(skill_rows[~is_copy])) == 3000


def test_copies_sorted_by_skill_can_only_be_read_as_attempts(read_rows, skill_rows):
    rows = skill_rows.sort_values("question", kind="stable")
    for repeats in (None, "merge"):
        with pytest.raises(kt.DataError, match=r'30 times.*cannot be merged.*repeats="attempts"'):
            read_rows(rows, repeats=repeats)
    assert len(read_rows(rows, repeats="attempts")) == 3750
    assert len(read_rows(rows[rows["question"] != 9])) == 3000


def test_partly_doubled_log_needs_repeats(read_rows):
    correct = np.random.default_rng(0).integers(0, 2, 600)
    answers = pd.DataFrame({"student": np.arange(600) // 60, "question": range(600)})
    answers["correct"] = correct
    rows = pd.concat([answers, answers[::3]]).sort_index()
    with pytest.raises(kt.DataError, match="200 of 800 rows repeat the row before"):
        read_rows(rows)
    assert len(read_rows(rows, repeats="attempts")) == 800
    assert read_rows(rows, repeats="merge").correct.tolist() == correct.tolist()


def test_doubling_is_detected_after_the_first_block_of_rows(monkeypatch):
    monkeypatch.setattr("graphkt.reading.duplicates._SAMPLE_ROWS", 400)
    frame = make_frame(range(600), np.arange(600) % 2)
    with pytest.raises(kt.DataError, match="200 of 800 rows"):
        kt.read_log(pd.concat([frame, frame[400:]]).sort_index())


@pytest.mark.parametrize("scenario", ["retries", "constant students", "short drills"])
def test_logs_without_copies_are_accepted(scenario):
    rng, indices = np.random.default_rng(0), np.arange(20_000)
    student = indices // 500
    question, correct = {
        "retries": (indices // 4 % 20, np.cumsum(rng.random(20_000) < 0.15) % 2),
        "constant students": (indices % 20, student % 2),
        "short drills": (indices // 10 % 50, rng.random(20_000) < 0.1 + indices % 10 / 11),
    }[scenario]
    log = kt.read_log(pd.DataFrame({"student": student, "question": question, "correct": correct}))
    np.testing.assert_equal(log.horizon, indices)


@pytest.mark.real_data
def test_merging_finds_the_copies_that_pykt_marks_in_assist09(real_data):
    wide = pd.read_csv(real_data / "pykt/assist2009/test.csv.gz", dtype=str)
    names = ["concepts", "responses", "is_repeat"]
    lists = {name: wide[name].str.split(",") for name in names}
    rows = wide[["uid"]].assign(**lists).explode(names, ignore_index=True).astype(int)
    is_copy = rows.pop("is_repeat").to_numpy(bool)
    roles = {"question": "concepts", "correct": "responses"}
    with pytest.raises(kt.DataError, match='repeats="merge"'):
        kt.read_log(rows, **roles)
    assert len(kt.read_log(rows[~is_copy], **roles)) == 53_148
    is_joined = kt.read_log(rows, repeats="merge", **roles).horizon < np.arange(len(rows))
    assert is_joined[is_copy].mean() > 0.99
    assert is_joined[~is_copy].mean() < 0.015


def test_copies_under_ids_of_question_and_skill_require_repeats():
    rng = np.random.default_rng(0)
    answers = pd.DataFrame(
        {"student": np.arange(1000) // 20, "question": rng.integers(300, size=1000)}
    )
    answers["correct"] = rng.integers(2, size=1000)
    answers["skills"] = [["a", "b"] if q % 2 else ["c"] for q in answers["question"]]
    rows = answers.explode("skills")
    rows = rows.assign(question=rows["question"].astype(str) + rows["skills"]).reset_index(
        drop=True
    )
    with pytest.raises(kt.DataError, match='repeats="merge"'):
        kt.read_log(rows)
    assert len(set(kt.read_log(rows, repeats="merge").horizon)) == len(answers)
