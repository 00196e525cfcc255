"""The effect of pre-training: with no answers, on small classes and day by day."""

import time
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import load_benchmark_split, parse_arguments

import graphkt as kt

DATASETS = ("assist09", "ednet", "dbe_kt22", "cloze", "forget_se", "assist2015")
CLASS_SIZES, SAMPLE_COUNT, DAY_COUNT = (10, 25, 50), 5, 30
PRIOR_ANSWERS = 3  # the pseudo-count of the running-mean baselines


def load_split(name):
    train, test = load_benchmark_split(arguments.data, name)
    return train.split(0.25, seed=5) if arguments.validation else (train, test)


def compute_metrics(test, probabilities):
    is_scored = test.scored()
    paired = test.correct[is_scored], probabilities[is_scored]
    return {"auc": kt.metrics.auc(*paired), "log loss": kt.metrics.log_loss(*paired)}


def fit_and_score(model, train, test):
    return compute_metrics(test, model.fit(train).probabilities(test))


def compute_running_mean(test, values):
    """Return the mean of each student's preceding `values`, shrunk towards 0."""
    sums, first_row = np.append(0, np.cumsum(values)), test.offsets[test.student]
    return (sums[test.horizon] - sums[first_row]) / (test.horizon - first_row + PRIOR_ANSWERS)


def score_mean_baseline(train, test):
    answer_counts = np.bincount(train.question, minlength=train.num_questions)
    correct_counts = np.bincount(train.question, train.correct, train.num_questions)
    prior_correct = PRIOR_ANSWERS * train.correct.mean()
    means = (correct_counts + prior_correct) / (answer_counts + PRIOR_ANSWERS)
    expected = means[test.question]
    residual = compute_running_mean(test, test.correct - expected)
    return compute_metrics(test, (expected + residual).clip(0.01, 0.99))


def evaluate_small_classes():
    rows = []
    for name in DATASETS:
        train, test = load_split(name)
        case = {"log": name, "students": 0}
        zero_shot = kt.GraphKT.pretrained(train.catalog).probabilities(test)
        rows.append(case | {"model": "GraphKT"} | compute_metrics(test, zero_shot))
        mean = 0.5 + compute_running_mean(test, test.correct - 0.5)
        rows.append(case | {"model": "running means"} | compute_metrics(test, mean))
        class_logs = [
            train.take(np.sort(train.permute_students(seed)[:student_count]))
            for student_count in CLASS_SIZES
            for seed in range(SAMPLE_COUNT)
        ]
        results = {
            "GraphKT": [fit_and_score(kt.GraphKT(), sample, test) for sample in class_logs],
            "LogisticKT": [fit_and_score(kt.LogisticKT(), sample, test) for sample in class_logs],
            "running means": [score_mean_baseline(sample, test) for sample in class_logs],
        }
        for model, model_results in results.items():
            for sample, result in zip(class_logs, model_results, strict=True):
                rows.append(case | {"students": sample.num_students, "model": model} | result)
    table = pd.DataFrame(rows)
    by_log = table.pivot_table("auc", ["students", "model"], "log", sort=False)
    overall = table.groupby(["students", "model"]).agg(
        mean=("auc", "mean"), min=("auc", "min"), log_loss=("log loss", "mean")
    )
    print(by_log.join(overall).sort_index().round(4).to_string(), flush=True)
    if arguments.figure:
        draw_curves(by_log)


def draw_curves(by_log):
    figure, panels = plt.subplots(2, 3, figsize=(9, 5.2), sharex=True, layout="constrained")
    for name, axes in zip(DATASETS, panels.flat, strict=True):
        by_log[name].unstack().sort_index().plot(ax=axes, marker="o", legend=False, title=name)
        axes.set(xticks=[0, *CLASS_SIZES], xlabel="training students")
    figure.supylabel("AUC")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(arguments.figure, dpi=90)


def iter_days(log):
    """Yield `log` in days of equal answer count, each with the preceding answers as history.

    Without timestamps, students start at random times and answer at a constant rate.
    """
    times = log.times
    if times is None:
        starts = np.random.default_rng(0).uniform(0, np.diff(log.offsets).mean(), log.num_students)
        times = starts[log.student] + log.position
    times = times[log.step_start]
    previous_counts = np.zeros(log.num_students, np.int64)
    for end in np.quantile(times, np.arange(1, DAY_COUNT + 1) / DAY_COUNT):
        answer_counts = np.bincount(log.student[times <= end], minlength=log.num_students)
        active = np.flatnonzero(answer_counts > previous_counts)
        if len(active):
            yield replace(
                log.take(active, (log.offsets[:-1] + answer_counts)[active]),
                history=previous_counts[active],
            )
        previous_counts = answer_counts


def evaluate_daily_updates():
    for name in arguments.logs:
        train, test = load_split(name)
        for model in (kt.GraphKT(), kt.LogisticKT()):
            start = time.perf_counter()
            for day in iter_days(train):
                model.partial_fit(day)
            seconds = (time.perf_counter() - start) / DAY_COUNT
            incremental_auc = compute_metrics(test, model.probabilities(test))["auc"]
            refit_auc = fit_and_score(model, train, test)["auc"]
            print(
                f"{name:11}{model!r:13} daily {incremental_auc:.4f} ({seconds:.1f} s), "
                f"refit {refit_auc:.4f}",
                flush=True,
            )


JOBS = {
    "classes": evaluate_small_classes,
    "daily": evaluate_daily_updates,
}
if __name__ == "__main__":
    arguments = parse_arguments(
        __doc__,
        JOBS,
        figure={"type": Path, "help": "the output file for the plot of the job classes"},
        logs={"nargs": "+", "default": DATASETS, "help": "for the job daily"},
        validation={"action": "store_true", "help": "score a quarter of the training students"},
    )
    for job in arguments.jobs:
        JOBS[job]()
