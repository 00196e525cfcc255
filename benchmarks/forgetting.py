"""Recall after a delay: against FSRS-6, at the due dates, and the shape of the curves."""

import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, load_benchmark_split, parse_arguments, run_job

import graphkt as kt

HOUR, DAY = 3600, 86_400
DAY_START = 4 * HOUR  # Anki's default, here in UTC
MAX_INTERVAL_RATIO = 1.25  # of a review that is near its due date
DELAYS = np.geomspace(601, 3650 * DAY, 24)


@cache
def load_reviews():
    """Return the training part, the test part, and a table of both."""
    log = kt.read_log(arguments.log or arguments.data / "anki/revlog.csv.gz")
    train, test = log.split(0.2, by="time")
    if arguments.validation:
        train, test = train.split(0.2, by="time")
    table = pd.concat(
        [train.to_frame().assign(part="train"), test.to_frame().assign(part="test")],
        ignore_index=True,
    )
    table["seconds"] = test.times
    table["day"] = ((test.times - DAY_START) // DAY).astype(int)
    table["is_scored"] = (table.groupby("question")["day"].diff() > 0) & (table["part"] == "test")
    return train, test, table


def iter_models(train):
    yield "GraphKT", kt.GraphKT().fit(train)
    yield "LogisticKT", kt.LogisticKT().fit(train)
    yield "pre-trained", kt.GraphKT.pretrained(train.catalog)


def compare_with_fsrs():
    train, test, table = load_reviews()
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(file := Path(directory, "reviews.csv"))
        python = arguments.peers / "fsrs/bin/python"
        peer = run_job(HERE / "peers/fsrs_scores.py", file, python=python)
    results = {"FSRS-6": (peer["fitted"], peer["seconds"]), "its defaults": (peer["default"], 0)}
    kt.GraphKT().fit(train.head(2000))  # loads the kernels
    start = time.perf_counter()
    for name, model in iter_models(train):
        seconds = time.perf_counter() - start
        results[name] = model.probabilities(test)[table["is_scored"]], seconds
        start = time.perf_counter()
    labels = table["correct"][table["is_scored"]].to_numpy()
    print(f"{len(labels):,} reviews, {labels.mean():.1%} right")
    for name, (probabilities, seconds) in results.items():
        paired = labels, np.array(probabilities)
        scores = f"log loss {kt.metrics.log_loss(*paired):.4f}, AUC {kt.metrics.auc(*paired):.4f}"
        print(f"{name}: {scores}, mean {paired[1].mean():.3f}, fit in {seconds:.1f} s")


def check_due_dates():
    """Take each card's due date at the end of the day of its review, and score its next review."""
    train, _, table = load_reviews()
    by_card = table.groupby("question")
    table = table.assign(
        next_seconds=by_card["seconds"].shift(-1),
        next_correct=by_card["correct"].shift(-1),
        is_next_scored=by_card["is_scored"].shift(-1, fill_value=False),
    )
    columns = ["student", "question", "correct", "timestamp", "response_time", "score"]
    for name, model in iter_models(train):
        learners, labels = model.learners(), []
        for _, day in table.groupby("day"):
            learners.observe(day[columns])
            if (cards := day[day["is_next_scored"]]).empty:
                continue
            due = learners[day["student"].iloc[0]].get_due_dates(0.9)["due"][cards["question"]]
            due_seconds = (due - pd.Timestamp(0)).dt.total_seconds().to_numpy()
            ratio = (due_seconds - cards["seconds"]) / (cards["next_seconds"] - cards["seconds"])
            is_near = ratio.between(1 / MAX_INTERVAL_RATIO, MAX_INTERVAL_RATIO)
            labels += cards["next_correct"][is_near].tolist()
        print(f"{name}: {np.mean(labels):.1%} right of {len(labels):,} reviews near the due date")


def check_curves():
    """Print the largest rise of any question's curve, for up to ten test students."""
    splits = {"anki": load_reviews()[:2], "cloze": load_benchmark_split(arguments.data, "cloze")}
    for log_name, (train, test) in splits.items():
        for name, model in iter_models(train):
            rises = []
            for student in test.students.names[:10]:
                learner = model.learner(student, test)
                times = learner.last_timestamp + DELAYS
                curves = [learner.predict(train.catalog.questions, timestamp=t) for t in times]
                rises.append(np.diff(curves, axis=0).max())
            print(f"{log_name}, {name}: the largest rise is {max(rises):.1e}")


def compare_spacing():
    """Print the prediction a week after three right answers, by the gap between them."""
    train, _ = load_benchmark_split(arguments.data, "cloze")
    models = dict(iter_models(train))
    for name, model in models.items():
        means = {}
        for gap in (20, HOUR, DAY, 4 * DAY):
            predictions = []
            for question in train.catalog.questions.names[::6]:
                learner = model.learner()
                for index in range(3):
                    learner.observe(question, True, timestamp=1.7e9 + index * gap)
                week_later = learner.last_timestamp + 7 * DAY
                predictions.append(learner.predict(question, timestamp=week_later))
            means[f"{gap} s"] = round(float(np.mean(predictions)), 3)
        print(name, means)


JOBS = {
    "fsrs": compare_with_fsrs,
    "due": check_due_dates,
    "curves": check_curves,
    "spacing": compare_spacing,
}
arguments = parse_arguments(
    __doc__,
    JOBS,
    log={"type": Path, "help": "another user's Anki log"},
    validation={"action": "store_true", "help": "score the last fifth of the training part"},
)
for job in arguments.jobs:
    JOBS[job]()
