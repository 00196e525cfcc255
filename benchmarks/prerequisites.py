"""Accuracy of `infer_prerequisites` on simulated courses and on Junyi's expert map.

python benchmarks/prerequisites.py DATA [JOB ...]
"""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
from common import load_benchmark_split, parse_arguments

import graphkt as kt
from graphkt.simulation.config import LogConfig, QuestionConfig, SequencingConfig, StudentConfig
from graphkt.simulation.course import SimulatedCourse

FIRST_SEED = 100  # the method was chosen on courses with lower seeds
STUDENT_COUNT = 1000
MIN_STABILITIES = (0.5, 0.8)  # the first is the default
SEQUENCINGS = {
    "free practice": SequencingConfig(),  # as in `Simulated`
    "common order": SequencingConfig(next_skill=0.9, same_start=1.0),
    "mastery": SequencingConfig(switch=0.05, streak=3, next_skill=0.9, same_start=1.0),
}
JUNYI_SPLIT_SEED = 0
JUNYI_MIN_STUDENTS = 30
JUNYI_TOP_COUNT = 707  # of edges, over both halves
BASELINE_RIDGE = 0.5


def list_edges(table):
    return list(zip(table["prerequisite"], table["skill"], strict=True))


def format_scores(course, tables):
    """Return precision and recall over all `tables` or, if nothing is planted, the fraction of the
    skills that are at either end of an edge."""
    planted = set(list_edges(course.list_prerequisites()))
    inferred = [set(list_edges(table)) for table in tables]
    if not planted:
        skill_counts = [len({skill for edge in edges for skill in edge}) for edges in inferred]
        fraction = np.mean(skill_counts) / course.question_config.skill_count
        return f"skills with an edge {fraction:.1%}"
    hit_count = sum(len(edges & planted) for edges in inferred)
    precision = hit_count / max(sum(map(len, inferred)), 1)
    return f"precision {precision:.2f}, recall {hit_count / (len(tables) * len(planted)):.2f}"


def report_courses(sequencing, course_count, weights=(0.6, 0.0), ordered=None, **changes):
    """Print the scores on `Simulated`'s default course, with `sequencing` and `changes`."""
    base = SimulatedCourse(QuestionConfig(200, 12), 60, sequencing_config=SEQUENCINGS[sequencing])
    for weight in weights:
        course = replace(base, student_config=StudentConfig(prerequisite_weight=weight), **changes)
        logs = (course.run(STUDENT_COUNT, FIRST_SEED + index).log for index in range(course_count))
        tables = [kt.infer_prerequisites(log, ordered=ordered) for log in logs]
        for stability in MIN_STABILITIES:
            scores = format_scores(course, [t[t["stability"] >= stability] for t in tables])
            print(f"  {sequencing}, weight {weight}, stability {stability}: {scores}", flush=True)


def score_by_partial_correlation(frame, exercises):
    """The baseline: partial correlations of who practised what, from the more practised one."""
    practised = pd.crosstab(frame["student"], frame["question"])[exercises].to_numpy() > 0
    precision = np.linalg.inv(np.corrcoef(practised.T) + BASELINE_RIDGE * np.eye(len(exercises)))
    scores = -precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))
    rank = np.argsort(np.argsort(-practised.sum(axis=0), kind="stable"))
    source, target = np.nonzero(rank[:, None] < rank)
    table = pd.DataFrame({"prerequisite": exercises[source], "skill": exercises[target]})
    return table.iloc[np.argsort(-scores[source, target], kind="stable")]


def report_junyi(data_directory):
    """An edge belongs to the half of its dependent exercise."""
    log = kt.read_log(data_directory / "junyi/answers.csv.gz")
    frame = log.to_frame(["student", "question"])
    counts = frame.groupby("question")["student"].nunique()
    exercises = np.array(sorted(counts.index[counts >= JUNYI_MIN_STUDENTS], key=int))
    shuffled = exercises[np.random.default_rng(JUNYI_SPLIT_SEED).permutation(len(exercises))]
    halves = np.split(shuffled, [len(exercises) // 2])
    expert = set(list_edges(pd.read_csv(data_directory / "junyi/prerequisites.csv", dtype=str)))
    tables = {
        "infer_prerequisites": kt.infer_prerequisites(log, min_stability=0),
        "baseline": score_by_partial_correlation(frame, exercises),
    }
    for half_name, half in zip(("development", "held-out"), halves, strict=True):
        top_count = round(JUNYI_TOP_COUNT * len(half) / len(exercises))
        for name, table in tables.items():
            edges = list_edges(table[table["skill"].isin(half)].head(top_count))
            precision = len(expert.intersection(edges)) / top_count
            print(f"  {half_name} half, top {top_count} edges, {name}: {precision:.1%}")
    print(f"  stable edges: {(tables['infer_prerequisites']['stability'] >= 0.5).sum()}")


def report_speed(data_directory):
    log = kt.Log.extended(*load_benchmark_split(data_directory, "xes3g5m"))
    start = time.process_time()
    table = kt.infer_prerequisites(log)
    print(f"  {log}: {len(table)} stable edges in {time.process_time() - start:.1f} s of CPU")


JOBS = {
    "junyi": report_junyi,
    "simulated": lambda _: [report_courses(sequencing, 20) for sequencing in SEQUENCINGS],
    "long": lambda _: report_courses("free practice", 10, answers=150),
    "weights": lambda _: report_courses("free practice", 10, weights=(0.3, 1.0)),
    "untimed": lambda _: report_courses("free practice", 10, log_config=LogConfig(columns=())),
    "unordered": lambda _: [report_courses(name, 10, [0.0], False) for name in SEQUENCINGS],
    "speed": report_speed,
}

if __name__ == "__main__":
    arguments = parse_arguments(__doc__, JOBS)
    for job in arguments.jobs:
        print(f"{job}:", flush=True)
        JOBS[job](arguments.data)
