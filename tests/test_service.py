"""examples/serve.py, on SQLite; and on PostgreSQL where GRAPHKT_TEST_POSTGRESQL gives a URL."""

import importlib.util
import json
import os
import re
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

import graphkt as kt

SCRIPT = Path(__file__).parents[1] / "examples/serve.py"
spec = importlib.util.spec_from_file_location("serve", SCRIPT)
serve = importlib.util.module_from_spec(spec)
spec.loader.exec_module(serve)

START = 1_700_000_000
LATER = START + 10**6
QUESTIONS = ["q1", "q2", "q7"]
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def models(log, tmp_path_factory):
    """By name: a model, and its file."""
    directory = tmp_path_factory.mktemp("models")
    fitted = {"old": kt.GraphKT.pretrained(log.catalog), "new": kt.BKT().fit(log)}
    for name, model in fitted.items():
        model.save(directory / name)
    return {name: (model, directory / name) for name, model in fitted.items()}


@pytest.fixture(
    params=["sqlite", "postgresql"] if "GRAPHKT_TEST_POSTGRESQL" in os.environ else ["sqlite"]
)
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/answers.db"
        return
    engine = sa.create_engine(os.environ["GRAPHKT_TEST_POSTGRESQL"], isolation_level="AUTOCOMMIT")
    schema = f"test_{uuid.uuid4().hex}"
    with engine.connect() as db:
        db.execute(sa.schema.CreateSchema(schema))
        schema_url = engine.url.update_query_dict({"options": f"-csearch_path={schema}"})
        yield schema_url.render_as_string(hide_password=False)
        db.execute(sa.schema.DropSchema(schema, cascade=True))
    engine.dispose()


@pytest.fixture
def worker(models, url, monkeypatch):
    """A function that starts a worker. Like processes, workers share nothing but the database."""
    monkeypatch.setenv("GRAPHKT_DATABASE", url)
    with ExitStack() as running:

        def start(name="old"):
            monkeypatch.setenv("GRAPHKT_MODEL", str(models[name][1]))
            return running.enter_context(TestClient(serve.app))

        yield start


def create_answer(index, **changes):
    return {
        "student": "ann",
        "answer_id": f"a{index}",
        "question": f"q{index % 9}",
        "correct": index % 3 > 0,
        "timestamp": START + 100 * index,
    } | changes


def send_answer(client, event):
    reply = client.post("/answers", json=event)
    assert reply.status_code == 200, reply.text
    return reply.json()["counted"]


def get_json(client, path, **query):
    reply = client.get(path, params={"student": "ann"} | query)
    assert reply.status_code == 200, reply.text
    return reply.json()


def create_learner(model, events):
    learner = model.learner()
    for event in events:
        learner.observe(**{k: v for k, v in event.items() if k not in ("student", "answer_id")})
    return learner


def assert_predicts(client, model, events, student="ann"):
    """Assert that the service predicts as `model` does after `events`, in this order."""
    actual = get_json(client, "/predictions", student=student, question=QUESTIONS, timestamp=LATER)
    expected = create_learner(model, events).predict(QUESTIONS, timestamp=LATER)
    np.testing.assert_allclose([actual[name] for name in QUESTIONS], expected, atol=1e-5)


def read_table(url, name):
    return pd.read_sql_table(name, sa.create_engine(url, poolclass=sa.NullPool))


@pytest.mark.slow
def test_endpoints_return_the_results_of_the_model(worker, models):
    client, model = worker(), models["old"][0]
    events = [create_answer(index) for index in range(12)]
    assert all(send_answer(client, event) for event in events)
    log = kt.read_log(pd.DataFrame(events).drop(columns="answer_id"))
    pairs = pd.DataFrame({"student": "ann", "question": QUESTIONS, "timestamp": LATER})
    actual = get_json(client, "/predictions", question=QUESTIONS, timestamp=LATER)
    assert list(actual.values()) == pytest.approx(
        model.predict_next(log, pairs)["probability"].tolist(), abs=1e-5
    )
    mastery = {
        row["skill"]: row["mastery"] for row in get_json(client, "/mastery", timestamp=LATER)
    }
    assert mastery == pytest.approx(model.mastery(log, timestamp=LATER).loc["ann"].to_dict())
    chosen = get_json(client, "/recommendations", k=2, target=0.6, skill="skill1", timestamp=LATER)
    expected = create_learner(model, events).recommend(2, 0.6, "skill1", timestamp=LATER)
    pd.testing.assert_frame_equal(pd.DataFrame(chosen), expected, check_dtype=False, atol=1e-5)


def test_query_for_a_new_student_stores_nothing(worker, models, url):
    assert_predicts(worker(), models["old"][0], [])
    assert read_table(url, "states")["student"].tolist() == [serve.CATALOG_ROW]


def test_repeated_answer_counts_once_and_a_conflicting_one_is_rejected(worker, models):
    first, second = worker(), worker()
    events = [create_answer(1), create_answer(2)]
    assert [send_answer(first, event) for event in events] == [True, True]
    assert not send_answer(second, create_answer(1))
    assert not send_answer(second, create_answer(1, timestamp=None, answer_id=" a1 "))
    for change in ({"correct": False}, {"question": "q5"}):
        assert second.post("/answers", json=create_answer(1, **change)).status_code == 409
    assert send_answer(second, create_answer(1, student="bob"))
    assert_predicts(first, models["old"][0], events)


def test_late_answers_are_replayed_in_time_order(worker, models, monkeypatch):
    client = worker()
    for index in (3, 5, 1, 0, 6, 4):
        assert send_answer(client, create_answer(index))
    assert not send_answer(client, create_answer(1))
    assert_predicts(client, models["old"][0], map(create_answer, (0, 1, 3, 4, 5, 6)))
    monkeypatch.delattr(serve, "read_answers")  # one replay was enough
    assert send_answer(client, create_answer(7))
    assert_predicts(client, models["old"][0], map(create_answer, (0, 1, 3, 4, 5, 6, 7)))


DAY = 86_400
HISTORIES = {
    "one timestamp": [create_answer(n, timestamp=START, question="q1") for n in range(6)],
    "ids that fall": [create_answer(n, timestamp=START, answer_id=str(9 - n)) for n in range(6)],
    "bare dates": [create_answer(n, timestamp=START // DAY * DAY + n // 2 * DAY) for n in range(6)],
    "ids that look blank or alike": [
        create_answer(n, answer_id=name, question="q1", student="null")
        for n, name in enumerate(["NA", "null", "-", "nan", "1", "1.0", "01", "é/;'"])
    ],
    "some response times": [
        create_answer(n, response_time=[None, 0, 7.5][n % 3]) for n in range(6)
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("events", HISTORIES.values(), ids=HISTORIES)
def test_replay_equals_the_online_updates(events, worker, models):
    client, student = worker(), events[0]["student"]
    assert all(send_answer(client, event) for event in events)
    assert_predicts(client, models["old"][0], events, student)
    early = create_answer(50, student=student, timestamp=START - 9 * DAY)
    assert send_answer(client, early)
    assert_predicts(client, models["old"][0], [early, *events], student)


MIDNIGHT = START // DAY * DAY
TIMELINES = {
    "ties": [START + offset for offset in (0, 0, 0, 60, 60, 90)],
    "bare dates": [MIDNIGHT + DAY * days for days in (0, 0, 1, 1, 1, 2)],
    "first tie at midnight": [MIDNIGHT + offset for offset in (0, 0, 60, 60, DAY, DAY)],
}


@pytest.mark.slow
@pytest.mark.parametrize("rebuild", [False, True])
def test_served_predictions_equal_the_batch_at_equal_timestamps(rebuild, worker, models, url):
    client, model = worker(), models["old"][0]
    served = {student: [] for student in TIMELINES}
    for index in range(6):
        for student, times in TIMELINES.items():
            event = create_answer(index, student=student, timestamp=times[index], question="q1")
            query = {key: event[key] for key in ("student", "question", "timestamp")}
            served[student].append(get_json(client, "/predictions", **query)["q1"])
            send_answer(client, event)
        if rebuild:
            client.app_state["store"].rebuild()
    stored = read_table(url, "answers")
    for student in ("ties", "bare dates"):
        student_rows = stored[stored["student"] == student].sort_values("arrival")
        log = kt.read_log(student_rows.drop(columns=["answer_id", "arrival"]), repeats="attempts")
        np.testing.assert_allclose(served[student], model.probabilities(log), atol=1e-5)
    for student, rows in model.predict(serve.as_log(stored, model)).groupby("student"):
        np.testing.assert_allclose(served[student], rows["probability"], atol=1e-5)


def test_default_timestamp_sees_an_answer_from_a_fast_clock(worker, models):
    client, event = worker("new"), create_answer(1, timestamp=time.time() + 200)
    send_answer(client, event)
    expected = create_learner(models["new"][0], [event]).predict("q1")[0]
    assert get_json(client, "/predictions", question="q1")["q1"] == pytest.approx(expected)


def test_state_of_format_4_is_rebuilt(worker, models):
    client, model = worker(), models["old"][0]
    send_answer(client, create_answer(1))
    outdated = re.sub(rb'(?<="format_version":")\d', b"4", model.learner("ann").to_bytes())
    with client.app_state["store"].engine.begin() as db:
        db.execute(serve.states.update().filter_by(student="ann").values(state=outdated))
    assert_predicts(client, model, [create_answer(1)])


def test_state_is_rebuilt_once_its_question_is_described(models, url):
    model = kt.load(models["new"][1])
    store = serve.Store(model, url)
    model.add_questions(pd.DataFrame({"question": ["fresh"]}))
    store.add(serve.Answer(**create_answer(1, question="fresh")))
    model.add_questions(pd.DataFrame({"question": ["fresh"], "skills": ["skill1"]}))
    assert store.load_learner("ann").skills().loc["skill1", "answers"] == 1
    store.engine.dispose()


def test_nightly_fits_keep_the_catalog_and_take_late_answers(worker, models, url):
    client, model = worker("new"), kt.load(models["new"][1])
    model.add_questions(pd.DataFrame({"question": ["fresh"], "skills": ["skill1"]}))
    for index in (0, 6, 3):
        send_answer(client, create_answer(index))
    stored = read_table(url, "answers").sort_values("arrival")
    old = serve.as_log(stored[:2], model)
    for rows in (stored, stored[2:]):
        for refitted in (kt.BKT().fit(old), kt.load(models["new"][1]).fit(old)):
            refitted.partial_fit(serve.as_log(rows, refitted).after(old))
            skills = refitted.difficulties()["skills"]
            assert skills.drop("fresh").equals(model.difficulties()["skills"])
            assert skills["fresh"] == "skill1"
            answered = refitted.difficulties()["answers"].loc[lambda counts: counts > 0]
            assert answered.to_dict() == {"q0": 1, "q3": 1, "q6": 1}


def test_model_that_lacks_served_skills_needs_allow_removals(
    worker, url, tmp_path, monkeypatch, capsys
):
    send_answer(worker(), create_answer(1))
    path = tmp_path / "narrow"
    kt.BKT().fit(kt.read_log(pd.DataFrame([create_answer(1), create_answer(2)]))).save(path)
    monkeypatch.setenv("GRAPHKT_MODEL", str(path))
    message = "lacks 38 of the 40 questions.*6 of the 6 skills"
    with pytest.raises(kt.DataError, match=message), TestClient(serve.app):
        pass
    monkeypatch.setattr(sys, "argv", ["serve.py", str(path), "--rebuild"])
    with pytest.raises(SystemExit):
        serve.main()
    assert re.search(message, capsys.readouterr().err)
    monkeypatch.setattr(sys, "argv", ["serve.py", str(path), "--allow-removals"])
    serve.main()
    with TestClient(serve.app) as client:
        assert [row["skill"] for row in get_json(client, "/mastery")] == ["all questions"]


def test_workers_with_different_models_predict_independently(worker, models):
    clients = {name: worker(name) for name in models}
    for index, name in enumerate(["old", "old", "new", "old", "new", "new"]):
        send_answer(clients[name], create_answer(index))
    for name in ["old", "new", "old"]:
        assert_predicts(clients[name], models[name][0], map(create_answer, range(6)))


def test_question_of_another_model_does_not_block_its_student(worker, models, url):
    wider = kt.load(models["old"][1])
    wider.add_questions(pd.DataFrame({"question": ["fresh"], "skills": ["skill1"]}))
    store = serve.Store(wider, url)
    store.add(serve.Answer(**create_answer(1, question="fresh")))
    store.engine.dispose()
    for index, name in enumerate(models, 2):
        client = worker(name)
        assert not send_answer(client, create_answer(1, question="fresh"))
        assert send_answer(client, create_answer(index))
        assert get_json(client, "/recommendations")


def test_rebuild_avoids_later_replays(worker, models, url, monkeypatch, capsys):
    old, new = worker("old"), worker("new")
    for index in (0, 1, 2, 3, 6, 7, 4, 5):
        send_answer(old, create_answer(index, student=["ann", "bob"][index % 2]))
    monkeypatch.setattr(sys, "argv", ["serve.py", str(models["new"][1]), "--rebuild"])
    serve.main()
    assert capsys.readouterr().out == "rebuilt 2 states\n"
    monkeypatch.delattr(serve, "read_answers")
    assert_predicts(new, models["new"][0], map(create_answer, (0, 2, 4, 6)), "ann")
    assert_predicts(new, models["new"][0], map(create_answer, (1, 3, 5, 7)), "bob")


def test_missing_model_is_rejected_before_any_worker_starts(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["serve.py", str(tmp_path / "missing"), "--workers=2"])
    with pytest.raises(SystemExit):
        serve.main()
    assert "there is no file" in capsys.readouterr().err


def test_corrupt_state_is_rebuilt(worker, models):
    client = worker()
    send_answer(client, create_answer(1))
    with client.app_state["store"].engine.begin() as db:
        db.execute(serve.states.update().values(state=b"damaged"))
    assert_predicts(client, models["old"][0], [create_answer(1)])


@pytest.mark.slow
@pytest.mark.parametrize("previous", [[], [0]], ids=["first answer", "later answer"])
@pytest.mark.parametrize("racing", [(1, 2), (1, 1)], ids=["two answers", "one answer twice"])
def test_concurrent_writes_from_the_same_state_lose_nothing(previous, racing, worker, models):
    clients = [worker(), worker()]
    for index in previous:
        send_answer(clients[0], create_answer(index))
    read_barrier, waited = threading.Barrier(2, timeout=30), []

    def wait_before_first_write(db, cursor, statement, *_):
        if statement.startswith("INSERT INTO answers") and db.engine not in waited:
            waited.append(db.engine)
            read_barrier.wait()

    for client in clients:
        engine = client.app_state["store"].engine
        sa.event.listen(engine, "before_cursor_execute", wait_before_first_write)
    with ThreadPoolExecutor(2) as threads:
        counted = list(threads.map(send_answer, clients, map(create_answer, racing)))
    assert len(waited) == 2
    assert sum(counted) == len(set(racing))
    assert_predicts(clients[0], models["old"][0], map(create_answer, sorted({*previous, *racing})))


@pytest.mark.slow
def test_many_clients_write_for_one_student_through_two_models(worker, models, url):
    clients = [worker("old"), worker("new")]
    events = [create_answer(index) for index in np.random.default_rng(0).permutation(20).tolist()]

    def send_and_read(client, event):
        counted = send_answer(client, event)
        get_json(client, "/predictions", question="q1", timestamp=LATER)
        return counted

    with ThreadPoolExecutor(16) as threads:
        counted = list(threads.map(send_and_read, clients * 15, events + events[:10]))
    assert sum(counted) == len(read_table(url, "answers")) == 20
    assert_predicts(clients[0], models["old"][0], map(create_answer, range(20)))


def test_concurrent_workers_all_create_the_tables(url):
    barrier = threading.Barrier(6)

    def start(_):
        barrier.wait()
        engine = serve.open_database(url)
        names = sorted(sa.inspect(engine).get_table_names())
        engine.dispose()
        return names

    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(start, range(6))) == [["answers", "states"]] * 6


def test_sqlite_commits_synchronously(tmp_path):
    with serve.open_database(f"sqlite:///{tmp_path}/answers.db").connect() as db:
        assert db.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL


def test_uncommitted_answer_is_not_acknowledged(worker, url):
    client = worker()

    def raise_on_state_write(db, cursor, statement, *_):
        if statement.startswith("INSERT INTO states"):
            raise sa.exc.OperationalError(statement, {}, OSError("the disk is full"))

    engine = client.app_state["store"].engine
    sa.event.listen(engine, "before_cursor_execute", raise_on_state_write)
    assert client.post("/answers", json=create_answer(1)).status_code == 503
    assert read_table(url, "answers").empty
    sa.event.remove(engine, "before_cursor_execute", raise_on_state_write)
    assert send_answer(client, create_answer(1))


def test_timestamp_defaults_to_now_and_tolerates_a_fast_clock(worker, url):
    client, before = worker(), time.time()
    send_answer(client, create_answer(1, timestamp=before + 60))
    send_answer(client, create_answer(2, timestamp=None))
    assert before - 1 < read_table(url, "answers")["timestamp"].min() <= time.time()
    assert sum(row["answers"] for row in get_json(client, "/mastery")) >= 2
    assert get_json(client, "/predictions", question="q1")
    assert len(get_json(client, "/recommendations")) == 5


INVALID_ANSWERS = [
    ({"question": "q9999"}, "knows no question 'q9999'"),
    ({"question": "q9999", "timestamp": START - 1}, "knows no question 'q9999'"),
    ({"timestamp": time.time() + DAY}, "timestamp.*future"),
    ({"timestamp": "9999-12-31T23:59:59-23:00"}, "timestamp"),
    ({"timestamp": 0}, "timestamp"),
    ({"timestamp": float("nan")}, "timestamp"),
    ({"timestamp": float("inf")}, "timestamp"),
    ({"timestamp": "2024-01-01T10:00:00"}, "timestamp.*timezone"),
    ({"response_time": float("nan")}, "response_time"),
    ({"response_time": 1e300}, "response_time"),
    ({"response_time": -1}, "response_time"),
    ({"correct": 0.5}, "correct"),
    ({"correct": None}, "correct"),
    ({"student": " "}, "student"),
    ({"student": "a" * 201}, "student.*200"),
    ({"student": "a\0b"}, "student"),
    ({"student": "\ud800"}, "student"),
    ({"answer_id": ["a"]}, "answer_id"),
    ({"timestmap": START}, "timestmap"),
    ({"\ud800": 1}, "body"),
]
INVALID_QUERIES = [
    ("/predictions", {}, "question.*required"),
    ("/predictions", {"question": "q9999"}, "knows no question"),
    ("/predictions", {"question": ["q1"] * 101}, "question.*100"),
    ("/mastery", {"timestamp": START - 1}, "before this learner's last answer"),
    ("/predictions", {"question": "q1", "timestamp": START - 1}, "before this learner's last"),
    ("/recommendations", {"timestamp": START - 1}, "before this learner's last"),
    ("/mastery", {"timestamp": "nan"}, "timestamp"),
    ("/recommendations", {"k": 101}, "k.*100"),
    ("/recommendations", {"target": "nan"}, "target"),
    ("/recommendations", {"skill": "skill99"}, "knows no skill"),
]


def test_invalid_input_is_rejected_with_its_cause_and_stores_nothing(worker, models, url):
    client = worker()
    send_answer(client, create_answer(0))
    for change, cause in INVALID_ANSWERS:
        reply = client.post(
            "/answers", content=json.dumps(create_answer(1, **change)), headers=JSON
        )
        assert reply.status_code == 422, change
        assert re.search(cause, reply.json()["detail"])
    for body in (b"", b"{", b"[]", b"\xff\xfe{", b"[" * 10_000):
        assert client.post("/answers", content=body, headers=JSON).status_code in (400, 422)
    for path, query, cause in INVALID_QUERIES:
        reply = client.get(path, params={"student": "ann"} | query)
        assert reply.status_code == 422, query
        assert re.search(cause, reply.json()["detail"])
    assert len(read_table(url, "answers")) == 1
    assert_predicts(client, models["old"][0], [create_answer(0)])


@pytest.mark.slow
def test_server_listens_on_loopback_limits_requests_and_keeps_answers_when_killed(models, tmp_path):
    command = [sys.executable, "-u", SCRIPT, models["new"][1], "--port=0"]
    environment = {k: v for k, v in os.environ.items() if k != "GRAPHKT_DATABASE"}
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            assert "no authentication" in process.stdout.readline()
            running = next(line for line in process.stdout if "running on" in line)
            address = re.search(r"http://127\.0\.0\.1:\d+", running)[0]
            with httpx2.Client(base_url=address, trust_env=False) as client:
                padded = json.dumps(create_answer(1)).encode() + b" " * serve.MAX_BODY_BYTES
                for body in (padded, iter([padded[:9000], padded[9000:]])):
                    assert client.post("/answers", content=body, headers=JSON).status_code == 413
                assert send_answer(client, create_answer(2))
        finally:
            process.kill()
    assert read_table(f"sqlite:///{tmp_path}/answers.db", "answers")["answer_id"].tolist() == ["a2"]
