"""A model behind a web service. It has no authentication, so it listens on loopback only.

    pip install ".[serve]"
    python examples/serve.py model.safetensors --workers 2

The table `answers` is the source of truth, and is append-only. The table `states` is a cache: a
state is valid only for this model and the student's latest answer, and is otherwise rebuilt. Its
row of the student "" lists the questions and skills being served, to validate the next model.
"""

import argparse
import json
import logging
import math
import os
import re
import time
import unicodedata
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
import pandas as pd
import sqlalchemy as sa
import uvicorn
from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from pydantic import AfterValidator, AwareDatetime, BaseModel, Field, StringConstraints
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

import graphkt as kt
from graphkt.data import Catalog

DATABASE = "sqlite:///answers.db"
MAX_BODY_BYTES = 16_384
MAX_ID_LENGTH = 200
MAX_QUESTIONS = 100
MAX_RESPONSE_TIME = 1e9
CLOCK_SKEW = timedelta(minutes=5)
EARLIEST, LATEST = datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)
THREADS = 2  # of each worker: one computes while the other waits for the database
MAX_WRITE_ATTEMPTS = 50  # of a write that conflicts with another worker's
RETRY_DELAYS = (0.05, 0.1, 0.2, 0.5, 1)  # seconds between attempts to create the tables
STATES_PER_COMMIT = 500  # in a rebuild, which must not keep the workers waiting
STARTUP_TIMEOUT = 60  # for a worker to load the model
DAY = 86_400
CATALOG_ROW = ""  # in `states`; no student has this id
OUTDATED_STATE = re.compile(rb'"format_version":"[1-4]"')  # equal timestamps formed no step
HEADER_BYTES = 200

# Request schemas


def reject_future_timestamp(timestamp: datetime) -> datetime:
    """Reject a future `timestamp`, which would make all of the student's next answers late."""
    if timestamp > datetime.now(UTC) + CLOCK_SKEW:
        raise ValueError("it is in the future")
    return timestamp


Id = Annotated[
    str,
    StringConstraints(strip_whitespace=True, max_length=MAX_ID_LENGTH, pattern=r"^\P{Cc}+$"),
    AfterValidator(partial(unicodedata.normalize, "NFC")),  # as graphkt spells an id
]
Ids = Annotated[list[Id], Field(min_length=1, max_length=MAX_QUESTIONS)]
Timestamp = Annotated[AwareDatetime, Field(ge=EARLIEST, le=LATEST)]


class Answer(BaseModel, extra="forbid"):
    student: Id
    answer_id: Id
    question: Id
    correct: bool
    timestamp: Annotated[Timestamp, AfterValidator(reject_future_timestamp)] | None = None
    response_time: Annotated[float, Field(ge=0, le=MAX_RESPONSE_TIME)] | None = None


class Student(BaseModel, extra="forbid"):
    student: Id
    timestamp: Timestamp | None = None


class Prediction(Student):
    question: Ids


class Recommendation(Student):
    k: Annotated[int, Field(ge=1, le=MAX_QUESTIONS)] = 5
    target: Annotated[float, Field(gt=0, lt=1)] = 0.7
    skill: Ids | None = None


# The database

tables = sa.MetaData()
answers = sa.Table(
    "answers",
    tables,
    sa.Column("student", sa.Text, primary_key=True),
    # 1, 2, 3 for each student. Of two workers that write the same value, one must retry.
    sa.Column("arrival", sa.Integer, primary_key=True),
    sa.Column("answer_id", sa.Text, nullable=False),
    sa.Column("question", sa.Text, nullable=False),
    sa.Column("correct", sa.Boolean, nullable=False),
    sa.Column("timestamp", sa.Double, nullable=False),
    sa.Column("response_time", sa.Double),
    sa.UniqueConstraint("student", "answer_id"),
)
states = sa.Table(
    "states",
    tables,
    sa.Column("student", sa.Text, primary_key=True),
    sa.Column("arrival", sa.Integer, nullable=False),
    sa.Column("state", sa.LargeBinary, nullable=False),
)
FIND_ANSWER = sa.text(
    "SELECT question, correct FROM answers WHERE student = :student AND answer_id = :answer_id"
)
FIND_STATE = sa.text(
    "SELECT arrival, state FROM answers LEFT JOIN states USING (student, arrival) "
    "WHERE student = :student ORDER BY arrival DESC LIMIT 1"
)
UPSERT_STATE = sa.text(
    "INSERT INTO states VALUES (:student, :arrival, :state) ON CONFLICT (student) DO UPDATE "
    "SET arrival = excluded.arrival, state = excluded.state "
    "WHERE states.arrival <= excluded.arrival"
)


def open_database(url: str) -> sa.Engine:
    engine = sa.create_engine(url, pool_size=THREADS, hide_parameters=True)
    if engine.name == "sqlite":
        sa.event.listen(engine, "connect", make_durable)
    for delay in RETRY_DELAYS:
        with suppress(sa.exc.DBAPIError):  # another worker is creating them too
            tables.create_all(engine)
            return engine
        time.sleep(delay)
    tables.create_all(engine)
    return engine


def make_durable(sqlite, _) -> None:
    """Make a commit wait for the disk, as PostgreSQL's does, and readers not wait for writers."""
    sqlite.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")


def has_time_of_day(table: pd.DataFrame) -> pd.Series:
    """Return whether each answer's student has one at or before it that is not at midnight UTC."""
    precise = table["timestamp"].where(table["timestamp"] % DAY > 0)
    return precise.groupby(table["student"]).transform("min") <= table["timestamp"]


def read_answers(table: pd.DataFrame) -> kt.Log:
    """Read `table` as a learner would: by time, then by arrival; equal timestamps are one step."""
    step = table["timestamp"].rank(method="dense").where(has_time_of_day(table))
    with kt.quiet():
        return kt.read_log(
            table.assign(step=step),
            answer_id="answer_id",
            order="arrival",
            step="step",
            repeats="attempts",
        )


def get_catalog(model: kt.Model) -> Catalog:
    return model.catalog_ if model.added_ is None else model.catalog_.union(model.added_)


def as_log(table: pd.DataFrame, model: kt.Model) -> kt.Log:
    """Read `table`, rows of `answers`, to fit on or score, with all of `model`'s questions."""
    log = read_answers(table)
    return log.in_catalog(get_catalog(model).union(log.catalog))


class Store:
    """Answers and learners in a database, which any number of processes may share."""

    def __init__(self, model: kt.Model, url: str) -> None:
        self.model = model
        self.engine = open_database(url)

    def add(self, answer: Answer) -> bool:
        """Commit `answer`. Return False if it was already stored."""
        row = answer.model_dump()
        row["timestamp"] = (answer.timestamp or datetime.now(UTC)).timestamp()
        for _ in range(MAX_WRITE_ATTEMPTS):
            with suppress(sa.exc.IntegrityError), self.engine.begin() as db:
                return self._add(db, row)
        raise HTTPException(503, "this student's answers come too fast: send it again")

    def _add(self, db: sa.Connection, row: dict) -> bool:
        learner, arrival = self._load_cached(db, row["student"])
        if known := db.execute(FIND_ANSWER, row).first():
            if known != (row["question"], row["correct"]):
                raise HTTPException(409, "this answer_id is taken by a different answer")
            return False
        state = None  # without one, the student's next read replays their answers
        if learner is not None:
            with suppress(kt.LateAnswerError):
                learner.observe(**row)
                state = learner.to_bytes()
        if state is None:
            self.model.learner().observe(**row)  # never store an answer that the model rejects
        row = row | {"arrival": arrival + 1}
        db.execute(answers.insert(), row)
        if state is not None:
            db.execute(UPSERT_STATE, row | {"state": state})
        return True

    def load_learner(self, student: str) -> kt.Learner:
        """Return the learner of `student` after all their answers so far."""
        with self.engine.begin() as db:
            learner, arrival = self._load_cached(db, student)
            if learner is None:
                query = answers.select().filter_by(student=student)
                query = query.where(answers.c.arrival <= arrival)  # another may just have arrived
                learner = self.model.learner(student, read_answers(pd.read_sql(query, db)))
                state = learner.to_bytes()
                db.execute(UPSERT_STATE, {"student": student, "arrival": arrival, "state": state})
            return learner

    def _load_cached(self, db: sa.Connection, student: str) -> tuple[kt.Learner | None, int]:
        """Return the learner of `student`, or None if it needs a replay, and the last `arrival`."""
        arrival, state = db.execute(FIND_STATE, {"student": student}).first() or (0, None)
        if not arrival:
            return self.model.learner(student), 0
        if state is not None and not OUTDATED_STATE.search(state, 0, HEADER_BYTES):
            with suppress(kt.StoredFileError):  # of another model, or other added questions
                return self.model.load_learner(state), arrival
        return None, arrival

    def rebuild(self) -> int:
        """Replay every student in one pass, so that their next reads need no replay."""
        table = pd.read_sql(answers.select(), self.engine)
        if table.empty:
            return 0
        latest = table.groupby("student")["arrival"].max().to_dict()
        # Students with only bare dates are replayed apart, as they would be one at a time.
        is_precise = has_time_of_day(table).groupby(table["student"]).transform("any")
        rows = [
            {"student": student, "arrival": latest[student], "state": state}
            for _, part in table.groupby(is_precise)
            for student, state in self.model.learners(read_answers(part)).to_bytes().items()
        ]
        for start in range(0, len(rows), STATES_PER_COMMIT):
            with self.engine.begin() as db:
                db.execute(UPSERT_STATE, rows[start : start + STATES_PER_COMMIT])
        return len(latest)

    def register_model(self, allow_removals: bool = False) -> None:
        """Record the model's questions and skills. Raise if it lacks some of the last model's."""
        catalog = get_catalog(self.model)
        served = {"questions": list(catalog.questions), "skills": list(catalog.skills)}
        with self.engine.begin() as db:
            stored = db.scalar(sa.select(states.c.state).filter_by(student=CATALOG_ROW))
            previous = {}
            if stored and not allow_removals:
                with suppress(ValueError):  # a damaged row is replaced, as a damaged state is
                    previous = json.loads(stored)
            removals = [
                f"{len(removed):,} of the {len(ids):,} {node_type}, such as {min(removed)!r},"
                for node_type, ids in previous.items()
                if (removed := set(ids).difference(served[node_type]))
            ]
            if removals:
                raise kt.DataError(
                    f"this model lacks {' and '.join(removals)} that were served last. Fit it on "
                    "as_log(table, serving_model) or, if that is intended, first run serve.py "
                    "MODEL --allow-removals"
                )
            state = json.dumps(served).encode()
            db.execute(UPSERT_STATE, {"student": CATALOG_ROW, "arrival": 0, "state": state})


# The service


def load_kernels(model: kt.Model) -> None:
    """Load the kernels before a request waits for them."""
    learner = model.learner()
    for question in learner.recommend(k=1)["question"]:
        learner.observe(question, True, timestamp=time.time())
    learner.to_bytes()


@asynccontextmanager
async def lifespan(_):
    anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
    model = kt.load(os.environ["GRAPHKT_MODEL"])
    load_kernels(model)
    store = Store(model, os.environ.get("GRAPHKT_DATABASE", DATABASE))
    try:
        store.register_model()
        yield {"store": store}
    finally:
        store.engine.dispose()


app = FastAPI(title="graphkt", description="It has no authentication.", lifespan=lifespan)
app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)


@app.post("/answers")
def add_answer(answer: Answer, request: Request):
    return {"counted": request.state.store.add(answer)}


@app.get("/predictions")
def get_predictions(query: Annotated[Prediction, Query()], request: Request):
    learner, timestamp = resolve_query(query, request)
    probabilities = learner.predict(query.question, timestamp=timestamp)
    return dict(zip(query.question, probabilities.tolist(), strict=True))


@app.get("/mastery")
def get_mastery(query: Annotated[Student, Query()], request: Request):
    learner, timestamp = resolve_query(query, request)
    return build_response(learner.skills(timestamp=timestamp).reset_index())


@app.get("/recommendations")
def get_recommendations(query: Annotated[Recommendation, Query()], request: Request):
    learner, timestamp = resolve_query(query, request)
    return build_response(
        learner.recommend(query.k, query.target, query.skill, timestamp=timestamp)
    )


def resolve_query(query: Student, request: Request) -> tuple[kt.Learner, float]:
    learner = request.state.store.load_learner(query.student)
    if query.timestamp is not None:
        return learner, query.timestamp.timestamp()
    # A client's clock may be ahead. At the last answer's query timestamp, that answer is not seen.
    return learner, max(time.time(), math.nextafter(learner.last_timestamp or 0, math.inf))


def build_response(table: pd.DataFrame) -> Response:
    return Response(
        table.to_json(orient="records", date_format="iso"), media_type="application/json"
    )


@app.exception_handler(RequestValidationError)
async def handle_invalid_request(_, error: RequestValidationError):
    # FastAPI's query reply repeats the input, and so fails on one that JSON cannot hold, as NaN.
    causes = (f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}" for cause in error.errors())
    return JSONResponse({"detail": "; ".join(causes)}, 422)


@app.exception_handler(kt.GraphKTError)
async def handle_graphkt_error(_, error: kt.GraphKTError):
    return JSONResponse({"detail": str(error)}, 422)


@app.exception_handler(sa.exc.SQLAlchemyError)
async def handle_database_error(_, error: sa.exc.SQLAlchemyError):
    logging.getLogger("uvicorn.error").error("the database failed", exc_info=error)
    return JSONResponse({"detail": "the database failed: send it again"}, 503)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a file that model.save wrote")
    parser.add_argument("--database", default=os.environ.get("GRAPHKT_DATABASE", DATABASE))
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--rebuild", action="store_true", help="replay every student, and exit")
    parser.add_argument(
        "--allow-removals",
        action="store_true",
        help="accept that this model lacks questions or skills of the last one, and exit",
    )
    options = parser.parse_args()
    if not Path(options.model).is_file():
        parser.error(f"there is no file {options.model}")
    store = Store(kt.load(options.model), options.database)
    try:  # a wrong URL or model fails here, not in each worker
        store.register_model(options.allow_removals)
        if options.rebuild:
            print(f"rebuilt {store.rebuild():,} states")
    except kt.DataError as error:
        parser.error(str(error))
    finally:
        store.engine.dispose()
    if options.rebuild or options.allow_removals:
        return
    del store  # each worker loads its query model
    os.environ.update(GRAPHKT_MODEL=options.model, GRAPHKT_DATABASE=options.database)
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers share the cores
    print("This service has no authentication: whoever can reach it can read and add answers.")
    uvicorn.run(
        f"{Path(__file__).stem}:app",
        host="127.0.0.1",
        port=options.port,
        workers=options.workers,
        http="h11",  # which bounds a request's URL and headers
        access_log=False,
        timeout_worker_healthcheck=STARTUP_TIMEOUT,
    )


if __name__ == "__main__":
    main()
