"""Each parameter of a simulated course has its documented effect on the log."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.simulation import students
from graphkt.simulation.config import LogConfig, QuestionConfig, SequencingConfig, StudentConfig
from graphkt.simulation.course import SimulatedCourse
from graphkt.simulation.course_sampler import draw_course

QUESTION_CONFIG = QuestionConfig(
    question_count=60, skill_count=4, second_skill_fraction=0.0, template_size=5
)


def simulate_frame(student=None, sequencing=None):
    course = SimulatedCourse(
        QUESTION_CONFIG,
        40,
        student_config=student or StudentConfig(),
        sequencing_config=sequencing or SequencingConfig(),
    )
    frame = course.run(150, seed=0).log.to_frame()
    previous = frame.groupby("student").shift()
    return frame.assign(
        is_retry=frame["question"] == previous["question"],
        was_correct=previous["correct"],
        repeats=frame.groupby(["student", "question"]).cumcount(),
    )


def test_default_course_equals_simulated_dataset():
    log = (
        SimulatedCourse(QuestionConfig(question_count=30, skill_count=5), answers=20)
        .run(10, seed=4)
        .log
    )
    simulated = kt.datasets.Simulated(students=10, questions=30, skills=5, answers=20, seed=4).log
    assert log.to_frame().equals(simulated.to_frame())


def test_retry_repeats_question_after_wrong_answer():
    frame = simulate_frame(sequencing=SequencingConfig(retry=1.0))
    assert frame.query("was_correct == 0")["is_retry"].all()
    assert frame.query("was_correct == 1")["is_retry"].mean() < 0.1


def test_recall_raises_accuracy_on_repeats():
    student_config = StudentConfig(max_gain=0.0, recall=2.0)
    accuracy = (
        simulate_frame(student=student_config, sequencing=SequencingConfig(review=0.5))
        .groupby("repeats")["correct"]
        .mean()
    )
    assert accuracy[0] + 0.15 < accuracy[1] < accuracy[3]


def test_streak_advances_to_next_skill():
    frame = simulate_frame(
        sequencing=SequencingConfig(switch=0.0, streak=3, next_skill=1.0, same_start=1.0)
    )
    for _, student_rows in frame.groupby("student"):
        streak = skill = 0
        for row in student_rows.itertuples():
            if streak == 3:
                streak, skill = 0, (skill + 1) % 4
            assert row.skills == f"skill{skill}"
            streak = (streak + 1) * row.correct


def test_bundles_become_steps():
    sizes = (
        simulate_frame(sequencing=SequencingConfig(bundle=3)).groupby(["student", "step"]).size()
    )
    assert set(sizes) == {1, 2, 3}


def test_prerequisite_lowers_accuracy_on_later_skills():
    baseline, constrained = (
        simulate_frame(student=StudentConfig(prerequisite_weight=weight)) for weight in (0.0, 1.0)
    )
    loss = (
        baseline.groupby("skills")["correct"].mean()
        - constrained.groupby("skills")["correct"].mean()
    )
    assert abs(loss["skill0"]) < 0.01
    assert (loss.drop("skill0") > 0.03).all()


def test_log_config_omits_times_skills_and_question_ids():
    log = (
        SimulatedCourse(
            QUESTION_CONFIG, 10, log_config=LogConfig((), has_skills=False, id_scheme="skills only")
        )
        .run(5, 0)
        .log
    )
    assert (log.times, log.num_skills, log.num_questions) == (None, 0, 4)


def test_draw_course_gives_valid_logs():
    accuracy = []
    for seed in range(150):
        log = draw_course(np.random.default_rng(seed)).run(3, seed).log
        assert 0 <= log.question.min() <= log.question.max() < log.num_questions
        accuracy.append(log.correct.mean())
    assert min(accuracy) < 0.3 < 0.9 < max(accuracy)


@pytest.mark.slow
def test_compiled_simulation_equals_interpreted(monkeypatch):
    rng = np.random.default_rng(0)
    for seed in range(20):
        course = dataclasses.replace(draw_course(rng), answers=20)
        runs = []
        for row_limit in (np.inf, 0):
            monkeypatch.setattr(students, "_INTERPRETED_ROWS", row_limit)
            runs.append(course.run(15, seed=seed, keep_knowledge=True))
        interpreted, compiled = runs
        pd.testing.assert_frame_equal(interpreted.log.to_frame(), compiled.log.to_frame())
        np.testing.assert_allclose(interpreted.knowledge, compiled.knowledge, rtol=1e-6)
