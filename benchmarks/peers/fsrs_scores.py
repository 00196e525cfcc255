"""FSRS-6's predictions for a CSV of reviews, fitted on its training rows and with its defaults."""

import csv
import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import fsrs_rs_python as fsrs

histories, last_days = defaultdict(list), {}
training_items, test_items, test_delays = [], [], []
start = time.perf_counter()
with Path(sys.argv[1]).open(encoding="utf-8") as file:
    for row in csv.DictReader(file):
        card, day = row["question"], int(row["day"])
        history, delay = histories[card], day - last_days.get(card, day)
        if delay and row["part"] == "test":
            test_items.append(fsrs.FSRSItem(history))
            test_delays.append(delay)
        history.append(fsrs.FSRSReview(int(float(row["score"])), delay))
        if delay and row["part"] == "train":
            training_items.append(fsrs.FSRSItem(history))
        last_days[card] = day
preparation_seconds = time.perf_counter() - start


def predict(parameters):
    decay = parameters[20]
    factor = 0.9 ** (-1 / decay) - 1
    states = fsrs.FSRS(parameters).memory_state_batch(test_items)
    pairs = zip(test_delays, states, strict=True)
    return [(1 + factor * delay / state.stability) ** -decay for delay, state in pairs]


start = time.perf_counter()
fitted = fsrs.FSRS(fsrs.DEFAULT_PARAMETERS).compute_parameters(training_items)
seconds = preparation_seconds + time.perf_counter() - start
default = predict(fsrs.DEFAULT_PARAMETERS)
print(json.dumps({"fitted": predict(fitted), "default": default, "seconds": seconds}))
