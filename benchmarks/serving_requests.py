"""The job `requests` of serving.py. A request to a GraphKT loads a student's state, observes an
answer, predicts three questions and stores the state, as bytes or in a file."""

import json
import sys
import time
from pathlib import Path

import numpy as np

import graphkt as kt

LEARNER_COUNT, QUERY_COUNT = 1000, 3
train_path, histories_path, directory = sys.argv[1:]
kt.set_verbose(False)
kt.GraphKT(max_epochs=1).fit(kt.read_log(train_path, repeats="attempts")).save(
    Path(directory, "model")
)
model = kt.load(Path(directory, "model"))
log = kt.read_log(histories_path, repeats="attempts")
students = log.students.names[:LEARNER_COUNT]
sampled_questions = np.random.default_rng(0).choice(
    sorted(model.catalog_.questions), (LEARNER_COUNT, 1 + QUERY_COUNT)
)
requests = [
    (student, row[0], row[1:])
    for student, row in zip(students, sampled_questions.tolist(), strict=True)
]
results = {}


def time_job(name, job, repeats=3):
    """Record the minimum time of `repeats` calls of `job` as `name`, and return its result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    results[name] = min(times)
    return result


def serve_in_memory():
    for student, question, queries in requests:
        learners[student].observe(question, True)
        learners[student].predict(queries)


def serve_from_files():
    for index, (_, question, queries) in enumerate(requests):
        learner = model.load_learner(Path(directory, str(index)))
        learner.observe(question, True)
        learner.predict(queries)
        learner.save(Path(directory, str(index)))


def serve_from_bytes():
    for student, question, queries in requests:
        learner = model.load_learner(states[student])
        learner.observe(question, True)
        learner.predict(queries)
        learner.to_bytes()


def serve_batch(learners):
    learners.observe([{"student": s, "question": q, "correct": True} for s, q, _ in requests])
    learners.predict(
        [(student, question) for student, _, queries in requests for question in queries]
    )
    return learners


learners = time_job("rebuild", lambda: {s: model.learner(s, log) for s in students}, repeats=1)
for index, learner in enumerate(learners.values()):
    learner.save(Path(directory, str(index)))
results["size in bytes"] = np.mean(
    [Path(directory, str(n)).stat().st_size for n in range(LEARNER_COUNT)]
)
time_job("through files", serve_from_files, repeats=2)
time_job("in memory", serve_in_memory)
batched_learners = time_job("rebuild together", lambda: model.learners(log.select(students)))
states = batched_learners.to_bytes()
time_job("through bytes", serve_from_bytes)
time_job("batch in memory", lambda: serve_batch(batched_learners))
time_job("batch through bytes", lambda: serve_batch(model.load_learners(states)).to_bytes())
print(json.dumps(results))
