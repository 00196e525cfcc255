"""Milliseconds per observe and predict, for each model, after a short and a long history."""

import time

import numpy as np
from breadth_features import shorten_fit
from common import load_benchmark_split, parse_arguments

import graphkt as kt

HISTORY_LENGTHS = (10, 10_000)
TRAINING_ANSWERS = 30_000
CALL_COUNT = 10  # per learner, so that the short history stays short
REPEAT_COUNT = 5


def time_requests(learner, questions):
    start = time.perf_counter()
    for i in range(CALL_COUNT):
        learner.observe(questions[i], i % 3 > 0)
        learner.predict([questions[i + 1]])
    return (time.perf_counter() - start) * 1000 / CALL_COUNT


arguments = parse_arguments(__doc__, kt.models.MODELS)
train, _ = load_benchmark_split(arguments.data, "assist09")
answers = train.to_frame().head(max(HISTORY_LENGTHS)).assign(student="one")
questions = answers["question"].tolist()
for name in arguments.jobs:
    model = shorten_fit(kt.models.create(name)).fit(train.sample(TRAINING_ANSWERS))
    time_requests(model.learner(), questions)
    cells = []
    for length in HISTORY_LENGTHS:
        learners = (model.learner(history=answers.head(length)) for _ in range(REPEAT_COUNT))
        median = np.median([time_requests(learner, questions) for learner in learners])
        cells.append(f"after {length:,} answers {median:.2f} ms")
    print(f"{name:14} {', '.join(cells)}", flush=True)
