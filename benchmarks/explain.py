"""CPU seconds per `explain_prediction` for each model, and its largest difference from refeeding
the history without an answer. It needs no data."""

import argparse
import time

import numpy as np
from breadth_features import shorten_fit

import graphkt as kt

REPEAT_COUNT = 3


def time_explanation(learner, question, history):
    start = time.process_time()
    table = learner.explain_prediction(question, history, max_answers=None)
    return time.process_time() - start, table


def measure_error(model, question, answers, table):
    errors = []
    for position in (0, len(answers) // 2, len(answers) - 1):
        (expected,) = model.learner(history=answers.drop(position)).predict(question)
        errors.append(abs(table["probability_without"][position] - expected))
    return max(errors)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("models", nargs="*", default=list(kt.models.MODELS))
parser.add_argument("--answers", type=int, default=200, help="the length of the history")
arguments = parser.parse_args()
kt.set_verbose(False)
train = kt.datasets.Simulated(students=30, questions=200, skills=20, answers=30).log
frame = train.to_frame().assign(student="one")
answers = frame.sample(arguments.answers, replace=True, random_state=0, ignore_index=True)
answers["timestamp"] = frame["timestamp"].iloc[0] + answers.index * np.timedelta64(10, "m")
history, question = kt.read_log(answers), answers["question"].iloc[-1]
for name in arguments.models:
    model = shorten_fit(kt.models.create(name)).fit(train)
    learner = model.learner(history=history)
    runs = [time_explanation(learner, question, history) for _ in range(REPEAT_COUNT)]
    seconds, error = (
        min(run[0] for run in runs),
        measure_error(model, question, answers, runs[0][1]),
    )
    print(f"{name:14} {seconds:.3f} s, error {error:.0e}", flush=True)
