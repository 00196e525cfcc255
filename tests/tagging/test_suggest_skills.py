import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import graphkt as kt
from graphkt.tagging import suggest, voters

pytestmark = pytest.mark.slow

SKILLS = np.array(list("abcde"))


def create_questions(question_count=300, seed=0):
    """Questions with a true skill that their ids do not show. A fifth have no tag."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"question": np.arange(question_count).astype(str)})
    table["truth"] = rng.choice(SKILLS, question_count)
    table["skills"] = table["truth"].where(rng.random(question_count) > 0.2)
    return table


def build_log(table, sessions=None, **attributes):
    """Each session is a student. By default, sessions are independent of skills."""
    sessions = [[question] for question in table["question"]] if sessions is None else sessions
    rows = [(student, q, 1) for student, session in enumerate(sessions) for q in session]
    answers = pd.DataFrame(rows, columns=["student", "question", "correct"])
    return kt.read_log(answers, questions=table[["question", "skills"]].assign(**attributes))


def create_sessions(table):
    rng = np.random.default_rng(1)
    groups = [group.to_numpy() for _, group in table.groupby("truth")["question"]]
    return [rng.permutation(group) for group in groups * 3]


def suggest_top_skill(table, log):
    best = kt.suggest_skills(log, top_k=1).merge(table, on="question")
    assert set(best["question"]) == set(table["question"][table["skills"].isna()])
    return best.assign(is_correct=best["skill"] == best["truth"])


def build_log_with_signal(table, signal):
    rng = np.random.default_rng(2)
    skill_index = np.searchsorted(SKILLS, table["truth"])
    noise = rng.normal(0, 0.1, (len(table), len(SKILLS)))
    if signal == "practice":
        return build_log(table, create_sessions(table))
    if signal == "ids":
        table["question"] = [f"q{rank}" for rank in skill_index.argsort().argsort()]
        return build_log(table)
    if signal == "vector":
        log = build_log(table)
        rows = np.array(log.graph["question"].ids, int)
        log.graph["question"].vector = torch.tensor(np.eye(len(SKILLS))[skill_index] + noise)[rows]
        return log.with_graph(log.graph)
    columns = {
        "question_type": "type " + table["truth"],
        "unit": "unit " + table["truth"],
        "grade": skill_index + noise[:, 0],
        "text": "What is topic_" + table["truth"] + " of number" + table["question"],
    }
    return build_log(table, **{signal: columns[signal]})


@pytest.mark.parametrize(
    "signal", ["practice", "ids", "question_type", "unit", "grade", "vector", "text"]
)
def test_each_signal_alone_recovers_skills(signal):
    table = create_questions()
    best = suggest_top_skill(table, build_log_with_signal(table, signal))
    assert best["is_correct"].mean() > 0.9
    assert best["probability"].mean() > 0.85


def test_probabilities_are_calibrated_for_noisy_signal():
    table, rng = create_questions(3000), np.random.default_rng(3)
    is_informative = rng.random(len(table)) < 0.5
    unit = table["truth"].where(is_informative, rng.choice(SKILLS, len(table)))
    best = suggest_top_skill(table, build_log(table, unit=unit))
    expected = 0.5 + 0.5 / len(SKILLS)
    assert best["is_correct"].mean() == pytest.approx(expected, abs=0.06)
    assert best["probability"].mean() == pytest.approx(expected, abs=0.04)


def test_long_untagged_run_gets_low_probabilities():
    table = create_questions(2000)
    table["truth"] = np.random.default_rng(4).choice(SKILLS, 100).repeat(20)
    table["skills"] = table["truth"].where(~table.index.isin(range(900, 1100)))
    assert suggest_top_skill(table, build_log(table))["probability"].median() < 0.45


def test_suggestions_are_sorted_and_independent_of_block_size(monkeypatch):
    table = create_questions()
    table["skills"] = table["skills"].replace("a", "a;extra")
    log = build_log(table, create_sessions(table))
    suggestions = kt.suggest_skills(log)
    assert list(suggestions) == ["question", "skill", "probability"]
    by_question = suggestions.groupby("question")["probability"]
    assert (by_question.size() == 3).all()
    assert by_question.is_monotonic_decreasing.all()
    likely = suggestions[suggestions["probability"] > 0.5].groupby("question")["skill"].agg(set)
    true_skills = table[table["skills"].isna()].set_index("question")["truth"]
    assert likely.to_dict() == {
        q: {s, "extra"} if s == "a" else {s} for q, s in true_skills.items()
    }
    monkeypatch.setattr(suggest, "_BLOCK_QUESTIONS", 7)
    pd.testing.assert_frame_equal(kt.suggest_skills(log), suggestions)


def test_unanswered_question_is_tagged_from_attributes():
    table = create_questions()
    answered = [[question] for question in table.dropna()["question"]]
    assert suggest_top_skill(table, build_log(table, answered, unit=table["truth"]))[
        "is_correct"
    ].all()


def test_doubtful_lists_wrong_tags_but_not_singleton_skill():
    table = create_questions(600)
    mistagged = table.dropna().query("truth == 'a'").index[:3]
    table.loc[mistagged, "skills"] = "b"
    table.loc[table.dropna().index[-1], "skills"] = "rare"
    doubtful_tags = kt.suggest_skills(build_log(table, create_sessions(table)), doubtful=True)
    assert sorted(doubtful_tags["question"]) == sorted(table["question"][mistagged])
    assert set(zip(doubtful_tags["skill"], doubtful_tags["alternative"], strict=True)) == {
        ("b", "a")
    }


def test_fully_tagged_log_gives_empty_table_and_untagged_log_raises():
    table = create_questions(20)
    suggestions = kt.suggest_skills(build_log(table.assign(skills=table["truth"])))
    assert (list(suggestions), len(suggestions)) == (["question", "skill", "probability"], 0)
    untagged_log = kt.read_log(pd.DataFrame({"student": 1, "question": [1, 2], "correct": 1}))
    with pytest.raises(kt.DataError, match="two or more tagged questions"):
        kt.suggest_skills(untagged_log)
    with pytest.raises(kt.SettingError, match="top_k"):
        kt.suggest_skills(untagged_log, top_k=0)


@pytest.mark.parametrize(("skills", "probability"), [("aa", 3 / 4), ("ab", 1 / 4)])
def test_two_tagged_questions_give_the_rule_of_succession(skills, probability):
    log = build_log(create_questions(3).assign(skills=[*skills, None]), text=["?", "!", None])
    suggestions = kt.suggest_skills(log)
    assert suggestions["skill"][0] == skills[-1]  # the nearer id
    assert (suggestions["probability"] == probability).all()
    assert kt.suggest_skills(log, doubtful=True).empty


def test_nearby_ids_vote_by_their_distance():
    tags = sparse.csr_array([[1.0, 0], [0, 0], [0, 0], [1, 1], [0, 1]])
    by_skill, voter_counts = voters.NearbyIds(np.arange(5), reach=2)(np.array([1]), tags)
    np.testing.assert_allclose(by_skill.toarray(), [[1 + 1 / 2, 1 / 2 + 1 / 3]])
    np.testing.assert_allclose(voter_counts, [1 + 1 / 2 + 1 / 3])
