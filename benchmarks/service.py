"""examples/serve.py under load, with repeats, late answers, a kill and a change of model.

The answers are those of ASSIST09's test students, with synthetic timestamps. After each one, its
client requests three predictions, as a tutor would. The run fails unless every acknowledged answer
is stored once, and the service's last predictions equal the batch ones.
"""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import local
from typing import NamedTuple
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import sqlalchemy as sa
from common import HERE, load_benchmark_split, parse_arguments

import graphkt as kt

START_TIMESTAMP = pd.Timestamp("2024-01-01").timestamp()
MAX_ANSWERS = 200  # per student
DUPLICATE_FRACTION, LATE_FRACTION = 0.05, 0.03  # of the answers
MAX_DELAY = 1000  # in events
KILL_AT, CHANGE_AT = 0.3, 0.6  # fractions of the events
TIMEOUT = 180  # seconds
TOLERANCE = 1e-5


def load_timestamped_split(rng):
    train, test = load_benchmark_split(arguments.data, "assist09")
    frame = pd.concat([train.to_frame(), test.to_frame()], ignore_index=True)
    frame = frame[["student", "question", "correct", "skills"]]
    gaps = pd.Series(np.ceil(rng.lognormal(4, 2, len(frame))))
    frame["timestamp"] = START_TIMESTAMP + gaps.groupby(frame["student"]).cumsum()
    return kt.read_log(frame).split(test.students)


def sample_answers(test, rng):
    frame = test.head(MAX_ANSWERS).to_frame(["student", "question", "correct", "timestamp"])
    shuffled = rng.permutation(frame["student"].unique().tolist())
    frame = frame.set_index("student").loc[shuffled].head(arguments.events).reset_index()
    frame["timestamp"] = frame["timestamp"].map(pd.Timestamp.timestamp)
    return frame.assign(answer_id=[f"a{index}" for index in frame.index])


def schedule_events(answers, rng):
    """Interleave the students' `answers`, delaying some and duplicating some."""
    answer_count = len(answers)
    slot = (
        pd.Series(rng.uniform(0, answer_count, answer_count))
        .groupby(answers["student"])
        .transform(np.sort)
    )
    delay = (rng.random(answer_count) < LATE_FRACTION) * rng.uniform(0, MAX_DELAY, answer_count)
    events = answers.assign(slot=slot + delay)
    repeats = events.sample(frac=DUPLICATE_FRACTION, random_state=rng)
    repeats["slot"] += MAX_DELAY ** rng.random(len(repeats))  # log-uniform delay
    return pd.concat([events, repeats]).sort_values("slot").drop(columns="slot").to_dict("records")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the service made no progress within {TIMEOUT} s")
        time.sleep(0.01)


class Service:
    def __init__(self, url, directory):
        self.url = url
        self.model_file = directory / "served.safetensors"
        self.log_file = directory / "service.log"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    def start(self):
        command = [sys.executable, HERE.parent / "examples/serve.py", self.model_file]
        command += [f"--port={self.port}", f"--workers={arguments.workers}"]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*command, f"--database={self.url}"], stdout=log, stderr=log, process_group=0
            )
        self.wait_for_log_message("Application startup complete")

    def wait_for_log_message(self, message):
        def has_logged():
            if self.process.poll() is not None:
                raise SystemExit(self.log_file.read_text())
            return self.log_file.read_text().count(message) >= arguments.workers

        wait_until(has_logged)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def replace_model(self, model):
        """Deploy `model` by a rolling restart, during which both models serve requests."""
        model.save(self.model_file)
        self.process.send_signal(signal.SIGHUP)
        self.wait_for_log_message("Finished server process")


class Response(NamedTuple):
    body: object
    sent: float
    received: float


class Clients:
    """Client threads, each with one connection. A request is retried until it gets a response."""

    def __init__(self, port):
        self.port = port
        self.threads = ThreadPoolExecutor(arguments.clients)
        self.thread_state = local()
        self.acknowledged = []
        self.is_stopped = False

    def send_request(self, method, path, body=None):
        if not hasattr(self.thread_state, "connection"):
            self.thread_state.connection = http.client.HTTPConnection(
                "127.0.0.1", self.port, TIMEOUT
            )
        connection, sent = self.thread_state.connection, time.perf_counter()
        while not self.is_stopped:
            try:
                connection.request(method, path, body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                text = response.read()
            except (ConnectionError, http.client.HTTPException):
                connection.close()
                time.sleep(0.02)
                continue
            if response.status != 200:
                raise RuntimeError(f"{path} returned status {response.status}: {text}")
            return Response(json.loads(text), sent, time.perf_counter())

    def get(self, path, query):
        return self.send_request("GET", f"{path}?{urlencode(query, doseq=True)}")

    def send_answer_and_predict(self, event):
        response = self.send_request("POST", "/answers", json.dumps(event).encode())
        self.acknowledged.append(event["answer_id"])
        query = {
            "student": event["student"],
            "question": query_questions,
            "timestamp": query_timestamp,
        }
        return response, self.get("/predictions", query)

    def get_all(self, path, queries):
        return list(self.threads.map(partial(self.get, path), queries))

    def stop(self):
        self.is_stopped = True
        self.threads.shutdown(cancel_futures=True)


def report_latency(name, responses):
    if not responses:
        return
    seconds = max(response.received for response in responses) - min(
        response.sent for response in responses
    )
    latencies = [1000 * (response.received - response.sent) for response in responses]
    median, p99 = np.percentile(latencies, [50, 99])
    print(
        f"  {name:34}{len(responses):8,}{len(responses) / seconds:10.0f}{median:12.1f}{p99:10.1f}"
    )


def report_check(has_passed, description):
    print(f"  {'ok' if has_passed else 'FAILED'}: {description}")
    if not has_passed:
        raise SystemExit(1)


def read_stored_answers(url):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    return pd.read_sql("SELECT * FROM answers ORDER BY student, arrival", engine)


def send_answers(service, clients):
    """Send all events. Return the ids acknowledged before the kill and missing after it."""
    pairs = clients.threads.map(clients.send_answer_and_predict, events)
    wait_until(lambda: len(clients.acknowledged) >= KILL_AT * len(events))
    kill_time = time.perf_counter()
    service.kill()
    lost_ids = set(clients.acknowledged) - set(read_stored_answers(service.url)["answer_id"])
    service.start()
    restart_time = time.perf_counter()
    wait_until(lambda: len(clients.acknowledged) >= CHANGE_AT * len(events))
    change_time = time.perf_counter()
    service.replace_model(models[1])
    responses, predictions = zip(*pairs, strict=True)
    report_latency(
        "answers, before the kill",
        [response for response in responses if response.received < kill_time],
    )
    report_latency(
        "answers, after the restart", [r for r in responses if restart_time < r.sent < change_time]
    )
    report_latency(
        "answers, as the model changes",
        [response for response in responses if response.sent > change_time],
    )
    report_latency(f"all, with {restart_time - kill_time:.1f} s of restart", responses)
    report_latency("the predictions between them", predictions)
    return lost_ids


def compute_max_errors(clients):
    """Return, for each model, the maximum difference between served and batch predictions."""
    queries = [
        {
            "student": student,
            "question": list({*query_questions, last_question}),
            "timestamp": query_timestamp,
        }
        for student, last_question in answers.groupby("student")["question"].last().items()
    ]
    responses = clients.get_all("/predictions", queries)
    report_latency("predictions alone", clients.get_all("/predictions", queries * 5))
    students = [{"student": query["student"]} for query in queries]
    report_latency("mastery alone", clients.get_all("/mastery", students))
    report_latency("recommendations alone", clients.get_all("/recommendations", students))
    pairs = pd.DataFrame(queries).explode("question", ignore_index=True)
    served = np.array(
        [probability for response in responses for probability in response.body.values()]
    )
    log = kt.read_log(answers.drop(columns="answer_id"))
    return [abs(model.predict_next(log, pairs)["probability"] - served).max() for model in models]


def run_benchmark(name, url, directory):
    print(f"{name:36}requests  a second  median, ms   p99, ms")
    service = Service(url, directory)
    clients = Clients(service.port)
    models[0].save(service.model_file)
    try:
        service.start()
        lost_ids = send_answers(service, clients)
        old_error, error = compute_max_errors(clients)
    finally:
        service.kill()
        clients.stop()
    stored = read_stored_answers(url)
    late_count = (stored["timestamp"] < stored.groupby("student")["timestamp"].cummax()).sum()
    rows = [table[answers.columns].itertuples(index=False) for table in (stored, answers)]
    report_check(not lost_ids, f"the kill lost {len(lost_ids)} acknowledged answers")
    report_check(
        sorted(rows[0]) == sorted(rows[1]), f"each answer is stored once; {late_count} came late"
    )
    report_check(
        error < TOLERANCE < old_error,
        f"predictions within {error:.1e} of the batch ones; {old_error:.2f} by the old model",
    )


@contextmanager
def create_temporary_schema(url):
    """Yield `url` restricted to a temporary schema, so that existing tables are not modified."""
    schema = f"benchmark_{uuid.uuid4().hex}"
    with sa.create_engine(url, isolation_level="AUTOCOMMIT").connect() as connection:
        connection.execute(sa.schema.CreateSchema(schema))
        try:
            schema_url = connection.engine.url.update_query_dict(
                {"options": f"-csearch_path={schema}"}
            )
            yield schema_url.render_as_string(hide_password=False)
        finally:
            connection.execute(sa.schema.DropSchema(schema, cascade=True))


arguments = parse_arguments(
    __doc__,
    ["sqlite", "postgresql"],
    postgresql={"metavar": "URL", "help": "such as postgresql+psycopg://user@127.0.0.1/database"},
    workers={"type": int, "default": 2},
    clients={"type": int, "default": 16},
    events={"type": int, "default": 10_000},
)
if arguments.workers < 2:
    raise SystemExit(f"--workers must be at least 2 for a rolling restart, got {arguments.workers}")
rng = np.random.default_rng(0)
train, test = load_timestamped_split(rng)
models = [kt.GraphKT(max_epochs=1, seed=seed).fit(train) for seed in (0, 1)]
answers = sample_answers(test, rng)
events = schedule_events(answers, rng)
query_questions = answers["question"].drop_duplicates().sample(3, random_state=rng).tolist()
query_timestamp = answers["timestamp"].max() + 1
print(
    f"{len(answers):,} answers of {answers['student'].nunique()} students, and "
    f"{len(events) - len(answers)} repeats; {arguments.clients} clients, "
    f"{arguments.workers} workers"
)
if "sqlite" in arguments.jobs:
    with tempfile.TemporaryDirectory() as directory:
        run_benchmark("SQLite", f"sqlite:///{directory}/answers.db", Path(directory))
if "postgresql" in arguments.jobs and arguments.postgresql is None:
    print("Skipped PostgreSQL: it requires --postgresql URL")
elif "postgresql" in arguments.jobs:
    with (
        tempfile.TemporaryDirectory() as directory,
        create_temporary_schema(arguments.postgresql) as url,
    ):
        run_benchmark("PostgreSQL", url, Path(directory))
