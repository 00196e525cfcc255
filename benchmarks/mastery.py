"""Mastery and recommendations on held-out students, replayed answer by answer through learners."""

import time

import numpy as np
import pandas as pd
from common import load_benchmark_split, parse_arguments
from scipy.special import expit

import graphkt as kt

DATASETS = ("dbe_kt22", "cloze", "forget_se", "assist09")
BIN_COUNT = 5
MASTERY_TOLERANCE = 0.005
ABSENCE_DAYS = (0, 1, 7, 30, 365)
FADING_STUDENTS = 50
HISTORY_LENGTH, LOOKAHEAD_LENGTH = 30, 20


def replay_answers(model, test):
    """Return a row per answer and skill of `test`, with the mastery before and after the answer."""
    rows = []
    for student, answers in test.to_frame().groupby("student", sort=False):
        learner, seen_questions, seen_skills = model.learner(student), set(), set()
        for answer in answers.to_dict("records"):
            time_options = {"timestamp": answer["timestamp"]} if "timestamp" in answer else {}
            last, before = learner.mastery(), learner.skills(**time_options)
            learner.observe(answer["question"], answer["correct"], **time_options)
            after = learner.mastery()
            for skill in filter(None, answer["skills"].split(";")):
                rows.append(
                    answer
                    | {"skill": skill, "last": last[skill], "after": after[skill]}
                    | {name: before.at[skill, name] for name in ("mastery", "status")}
                    | {
                        "is_first_attempt": answer["question"] not in seen_questions
                        and skill in seen_skills
                    }
                )
            seen_questions.add(answer["question"])
            seen_skills.update(answer["skills"].split(";"))
    return pd.DataFrame(rows)


def score_post_test(model, test):
    """Return the mean within-skill post-test AUC of initial mastery and of practice accuracy."""
    frame = test.to_frame()
    is_post = frame["phase"] == "Posttest"
    practice, post_test_answers = kt.read_log(frame[~is_post]), frame[is_post]
    start_times = post_test_answers.groupby("student")["timestamp"].min()
    mastery = {s: model.learner(s, practice).mastery(timestamp=t) for s, t in start_times.items()}
    predictors = {
        "mastery": pd.DataFrame(mastery).T.stack(),
        "practice accuracy": frame[~is_post].groupby(["student", "skills"])["correct"].mean(),
    }
    for name, predictor in predictors.items():
        post_test_answers = post_test_answers.join(
            predictor.rename(name).rename_axis(["student", "skills"]), ["student", "skills"]
        )
    by_skill = post_test_answers.dropna(subset=list(predictors)).groupby("skills")
    return {
        name: np.mean([kt.metrics.auc(r["correct"].values, r[name].values) for _, r in by_skill])
        for name in predictors
    }


def compute_hit_rate(model, test):
    """Return the fraction of recommendations on a skill in the student's history or lookahead."""
    hits = []
    for student, answers in test.to_frame().groupby("student", sort=False):
        if len(answers) >= HISTORY_LENGTH + LOOKAHEAD_LENGTH:
            relevant_skills = set(
                ";".join(answers["skills"].head(HISTORY_LENGTH + LOOKAHEAD_LENGTH)).split(";")
            )
            recommendations = model.learner(
                student, test.select(student).head(HISTORY_LENGTH)
            ).recommend()
            hits += [
                bool(relevant_skills.intersection(skills.split(";")))
                for skills in recommendations["skills"]
            ]
    return np.mean(hits)


def compute_initial_hit_rate(model, test):
    """Return the fraction of students whose first ten answers cover the first recommended skill."""
    recommended_skills = model.learner().recommend(1)["skills"].item().split(";")
    initial_skills = test.head(10).to_frame().groupby("student")["skills"].agg(";".join)
    return np.mean(
        [bool(set(recommended_skills).intersection(skills.split(";"))) for skills in initial_skills]
    )


def measure_fading(model, test):
    """Return the mean falls with absence of practised skills' mastery, and of the predictions for
    their unanswered questions, halfway through students' histories."""
    questions = np.array(model.catalog_.questions.names, object)
    tags = model.catalog_.build_tag_matrix().toarray() > 0
    curves = {"mastery": [], "predictions": []}
    for student in test.students.names[:FADING_STUDENTS]:
        history = test.select(student)
        history = history.head(len(history) // 2 + 1)
        learner = model.learner(student, history)
        times = learner.last_timestamp + 86_400 * np.array(ABSENCE_DAYS)
        is_unanswered = ~np.isin(questions, history.to_frame()["question"])
        weights = tags & is_unanswered[:, None] & (learner.skills()["answers"].to_numpy() > 0)
        is_kept = weights.any(axis=0)
        weights = weights[:, is_kept] / weights[:, is_kept].sum(axis=0)
        predicted = [learner.predict(questions, timestamp=t, step=False) for t in times]
        curves["predictions"].append(predicted @ weights)
        curves["mastery"].append([learner.mastery(timestamp=t)[is_kept] for t in times])
    means = {name: np.hstack(parts).mean(axis=1) for name, parts in curves.items()}
    return {name: (mean[0] - mean[1:]).round(3).tolist() for name, mean in means.items()}


def compare_fading():
    print(f"\nmean falls after {ABSENCE_DAYS[1:]} days")
    for name in ("dbe_kt22", "cloze", "forget_se"):
        train, test = load_benchmark_split(arguments.data, name)
        fitted, pretrained = kt.GraphKT().fit(train), kt.GraphKT.pretrained(train.catalog)
        print(f"  {name}, fitted: {measure_fading(fitted, test)}")
        print(f"  {name}, pre-trained: {measure_fading(pretrained, test)}", flush=True)


def evaluate_held_out(name):
    train, test = load_benchmark_split(arguments.data, name)
    models = [kt.LogisticKT().fit(train), kt.GraphKT().fit(train)]
    rows = replay_answers(models[1], test)
    first_attempts = rows[rows["is_first_attempt"]]
    print(f"\n{name}: {len(first_attempts):,} first attempts on practised skills")
    for column, title in {"mastery": "as of the attempt", "last": "as of the last answer"}.items():
        bins = first_attempts.groupby(pd.qcut(first_attempts[column], BIN_COUNT), observed=True)[
            [column, "correct"]
        ].mean()
        print(
            f"  largest gap in five bins, {title}: {(bins[column] - bins.correct).abs().max():.3f}"
        )
    mastered = first_attempts.loc[first_attempts["status"] == "mastered", "correct"]
    print(f"  accuracy with status mastered: {mastered.mean():.3f} of {len(mastered):,}")
    direction = 2 * rows["correct"] - 1
    signed_changes = [direction * (rows["after"] - rows[column]) for column in ("mastery", "last")]
    is_opposite = np.minimum(*signed_changes) < -MASTERY_TOLERANCE
    print(f"  moved against the answer: {is_opposite.mean():.4f}")
    if name == "cloze":
        print(f"  post-test AUC within a skill: {score_post_test(models[1], test)}")
    for model in models:
        hit_rate, initial_rate = (
            compute_hit_rate(model, test),
            compute_initial_hit_rate(model, test),
        )
        hit_rates = f"{hit_rate:.3f}; at the start {initial_rate:.3f}"
        print(f"  {type(model).__name__}, recommendations on course: {hit_rates}", flush=True)


def measure_coverage():
    """Print how often the 90% intervals of held-out simulated students contain the true mastery."""
    dataset = kt.datasets.Simulated(students=2000, seed=7)
    train, test = dataset.log.split()
    table = kt.PFA().fit(train).skills(test)
    tags = test.catalog.build_tag_matrix().toarray() > 0
    for skill, is_tagged in zip(dataset.knowledge, tags.T, strict=True):
        knowledge = dataset.knowledge.loc[test.students.names, skill].to_numpy()
        logits = knowledge[:, None] - dataset.difficulty.to_numpy()[is_tagged]
        table.loc[(slice(None), skill), "true_mastery"] = expit(logits).mean(axis=1)
    print(f"\ncoverage: {table['true_mastery'].between(table['low'], table['high']).mean():.3f}")


def time_mastery():
    log = kt.datasets.Simulated(students=10_000, questions=10_000, skills=1000).log
    model = kt.LogisticKT().fit(log)
    for call in ("first", "second"):
        start = time.perf_counter()
        model.mastery(log)
        print(f"10,000 students × 1,000 skills, {call} call: {time.perf_counter() - start:.2f} s")


OTHER_JOBS = {"fading": compare_fading, "coverage": measure_coverage, "speed": time_mastery}
arguments = parse_arguments(__doc__, [*DATASETS, *OTHER_JOBS])
for job in arguments.jobs:
    OTHER_JOBS[job]() if job in OTHER_JOBS else evaluate_held_out(job)
