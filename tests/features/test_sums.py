"""Running sums, history summaries, keyed sums and co-practice, against reference loops."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import graphkt as kt
from graphkt.features import Keys, co_practice, running_sums
from graphkt.features.dense import history
from graphkt.features.keyed_sums import HeldOutSums, KeyedSums, make_fold_keys
from graphkt.utils import ragged

DECAY = np.array([1, 0.6, 0])
SKILLS = ["a", "a;b", "b", "a;b;c", "c", "a"]


def make_log(student_count, row_count, has_steps=True):
    rng = np.random.default_rng(0)
    step = np.cumsum(rng.random(row_count) < 0.6) if has_steps else np.arange(row_count)
    # The questions of one step are distinct.
    question = (rng.integers(0, 12, row_count + 1)[step] + np.arange(row_count)) % 12
    answers = {
        "student": np.arange(row_count) * student_count // row_count,
        "question": [f"q{q}" for q in question],
        "skills": [SKILLS[q % 6] for q in question],
        "question_type": np.where(question % 2, "open", "choice"),
        "correct": rng.integers(0, 2, row_count),
        "step": step,
        "timestamp": 1.6e9 + np.cumsum(rng.integers(1, 1500, row_count + 1))[step],
    }
    return kt.read_log(pd.DataFrame(answers))


def make_keys_and_values(row_count):
    rng = np.random.default_rng(1)
    pool = rng.integers(-(2**62), 2**62, 25)
    lists = [rng.choice(pool, rng.integers(0, 4), replace=False) for _ in range(row_count)]
    return lists, rng.normal(size=(row_count, len(DECAY)))


def as_keys(lists):
    offsets = ragged.compute_offsets(np.array([len(keys) for keys in lists]))
    return Keys(np.arange(len(lists)), offsets, np.concatenate(lists))


def compute_reference_sums(lists, values, rows, key):
    sums = np.zeros(len(DECAY))
    for row in rows:
        if key in lists[row]:
            sums = DECAY * sums + values[row]
    return sums


def list_previous_rows(log, row):
    """Return the same student's rows before `row`, excluding its step."""
    student, step = log.student, log.columns["step"]
    return [r for r in range(row) if student[r] == student[row] and step[r] != step[row]]


def test_running_sums_cover_previous_steps_of_same_student():
    log = make_log(student_count=4, row_count=120)
    lists, values = make_keys_and_values(120)
    sums, _ = running_sums(log, as_keys(lists), values, DECAY)
    expected = [
        compute_reference_sums(lists, values, list_previous_rows(log, row), key)
        for row in range(120)
        for key in lists[row]
    ]
    assert (log.horizon < np.arange(120)).sum() > 20
    np.testing.assert_allclose(sums, expected)


def test_running_sums_resume_from_memory_without_modifying_it():
    lists, values = make_keys_and_values(60)
    block = make_log(student_count=1, row_count=6, has_steps=False)
    memory = None
    for start in range(0, 60, 6):
        rows = range(start, start + 6)
        previous_memory, copy = memory, deepcopy(memory)
        sums, memory = running_sums(
            block, as_keys([lists[row] for row in rows]), values[rows], DECAY, previous_memory
        )
        expected = [
            compute_reference_sums(lists, values, range(row), k) for row in rows for k in lists[row]
        ]
        np.testing.assert_allclose(sums, expected)
        assert previous_memory is None or np.array_equal(previous_memory[1], copy[1])
    keys, sums = memory
    assert keys.tolist() == sorted(set(np.concatenate(lists)))
    np.testing.assert_allclose(
        sums, [compute_reference_sums(lists, values, range(60), key) for key in keys]
    )


def compute_reference_summaries(log, difficulty, row, previous_rows, related):
    """Summarize the `previous_rows` whose question is in `related`."""
    rows = [r for r in previous_rows if log.question[r] in related]
    if not rows:
        return np.zeros(len(history.SUMMARIES))
    correct = log.correct[rows]
    expected = expit(-difficulty[rows] / 1.15)
    residual = correct - expected
    age = np.arange(len(rows))[::-1]
    seconds = log.columns["timestamp"][row] - log.columns["timestamp"][rows[-1]]
    summaries = {
        "any answers": 1,
        "log answers": np.log1p(len(rows)),
        "log wins": np.log1p(sum(correct == 1)),
        "log fails": np.log1p(sum(correct == 0)),
        "ability": residual.sum() / (expected @ (1 - expected) + 1.5),
        "slow residual": residual @ 0.9**age,
        "quick residual": residual @ 0.7**age,
        "last residual": residual[-1],
        "recent wins": correct @ 0.5**age,
        "last difficulty": difficulty[rows[-1]],
        "log answers since": np.log1p(previous_rows[-1] - rows[-1]),
        "log time since": np.log(max(seconds / 600, 1)),
    }
    return np.array([summaries[name] for name in history.SUMMARIES])


def test_history_summaries_match_reference_in_every_scope():
    log = make_log(student_count=3, row_count=90)
    items = log.catalog.items
    difficulty = np.random.default_rng(2).normal(size=90).astype(np.float32)
    constants = replace(history.CONSTANTS, cell_widths=(4, 9), grid_count=2)
    cells = co_practice.assign_id_cells(log.catalog, constants.cell_widths, constants.grid_count)
    keys = history.HistoryKeys.build(log, items, cells, constants)
    actual, _ = history.summarize_history(log, keys, difficulty, constants)
    skills = np.split(items.skills, items.offsets[1:-1])
    for row, q in enumerate(log.question):
        masks = {
            "all": [np.ones(len(items))],
            "skills": [[skill in others for others in skills] for skill in skills[q]],
            "skill set": [items.skill_set == items.skill_set[q]],
            "question": [np.arange(len(items)) == q],
            "question type": [items.type_index == items.type_index[q]],
            "nearest ids": (cells == cells[q]).T[:2],
            "nearby ids": (cells == cells[q]).T[2:],
        }
        previous_rows = list_previous_rows(log, row)
        for scope, summaries in zip(history.SCOPES, np.split(actual[row], 7), strict=True):
            groups = map(np.flatnonzero, masks[scope])
            expected = [
                compute_reference_summaries(log, difficulty, row, previous_rows, related)
                for related in groups
            ]
            np.testing.assert_allclose(
                summaries, np.mean(expected, axis=0), atol=1e-5, err_msg=scope
            )


def test_id_cells_group_equal_skills_and_nearby_ids():
    answers = {"student": "s", "question": ["q10", "q9", "q1", "q2", "q11", "q12"], "correct": 1}
    catalog = kt.read_log(pd.DataFrame(answers).assign(skills=list("aaaaab"))).catalog
    cells = co_practice.assign_id_cells(catalog, widths=(2,), grid_count=2)
    groups = pd.Series(list(catalog.questions) * 2).groupby(cells.T.ravel()).agg(" ".join)
    first_grid = [["q1", "q2"], ["q10", "q9"], ["q11"], ["q12"]]
    shifted_grid = [["q1"], ["q2", "q9"], ["q10", "q11"], ["q12"]]
    assert sorted(sorted(group.split()) for group in groups) == sorted(first_grid + shifted_grid)


@pytest.mark.parametrize("reach", [1, 3, 50])
def test_co_practice_counts_pairs_within_reach(reach):
    log = make_log(student_count=4, row_count=80)
    expected = np.zeros((log.num_questions, log.num_questions))
    student = log.student
    for a, b in np.ndindex(80, 80):
        if student[a] == student[b] and abs(a - b) <= reach:
            expected[log.question[a], log.question[b]] += 1
    np.fill_diagonal(expected, 0)
    np.testing.assert_array_equal(co_practice.count_co_practice(log, reach).toarray(), expected)


def test_keyed_sums_accumulate_and_exclude_held_out_fold():
    rng = np.random.default_rng(0)
    keys, folds, weight = rng.integers(0, 9, 200) * 3, rng.integers(0, 4, 200), rng.random(200)
    values = {"count": np.ones(200), "weight": weight}
    mask, is_first_part = rng.random(200) < 0.8, np.arange(200) < 70
    sums = KeyedSums.from_rows(
        keys, values, mask & is_first_part, KeyedSums.create_empty(["weight", "count"])
    )
    sums = KeyedSums.from_rows(keys, values, mask & ~is_first_part, sums)
    expected = defaultdict(float)
    for key, value in zip(keys[mask], weight[mask], strict=True):
        expected[key] += value
    queries = np.arange(-2, 30)
    np.testing.assert_allclose(sums[queries]["weight"], [expected[k] for k in queries], rtol=1e-6)
    by_fold = KeyedSums.from_rows(make_fold_keys(keys, folds), values, mask)
    others = [sum(mask & (keys == keys[row]) & (folds != folds[row])) for row in range(200)]
    assert (
        sums.lookup(keys, "name", HeldOutSums(folds, {"name": by_fold}))["count"].tolist() == others
    )
    assert not KeyedSums.create_empty(["count"])[queries]["count"].any()
