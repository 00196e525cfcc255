"""The transitions of learners' states under one fit, for any number of learners at once."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import repeat

import numpy as np

from graphkt import storage
from graphkt.arguments import find_closest_name, require_known
from graphkt.base.predictor import PinnedFit, Predictor
from graphkt.data import Catalog, Ids, IndexedQuestions
from graphkt.data.column_names import is_outcome_name
from graphkt.data.ids import as_id
from graphkt.errors import DataError, StoredFileError
from graphkt.features.student_sums import State
from graphkt.online import batching
from graphkt.online.batching import QuestionOverrides, TraceRequest
from graphkt.online.event_validation import validate_events, validate_step
from graphkt.online.events import Event
from graphkt.online.format_1 import estimate_mastery_state
from graphkt.online.mastery_state import apply_pending_answers
from graphkt.online.question_checksums import record_checksums, validate_checksums
from graphkt.online.rows import DESCRIPTION_KEYS, Row
from graphkt.online.state import LearnerState
from graphkt.online.steps import get_timestamp_step
from graphkt.online.timestamps import get_seconds, validate_query_timestamp
from graphkt.storage import Bytes, PathLike
from graphkt.tutoring.tutor import Tutor

_STANDARD_COLUMNS = (
    "step", "timestamp", "response_time", "student", "score", "hints", "attempts", "option",
)  # fmt: skip


class OnlineEngine:
    """Maps states to new states, with the fit that `model` has now."""

    def __init__(self, model: Predictor) -> None:
        self.fit = PinnedFit(model)  # a later refit must not change what a state means
        self.tutor = Tutor(self.fit)

    def validate_columns(self, call: str, columns: Iterable[str], keywords: Iterable[str]) -> None:
        """Raise if the model cannot read one of `columns`. The method named `call` also takes
        `keywords`."""
        others = [name for name in columns if name not in _STANDARD_COLUMNS]
        if not others:
            return
        fitted_columns = self.fit.model.columns_
        readable = (name for name in fitted_columns or () if name not in DESCRIPTION_KEYS)
        valid = [*keywords, *_STANDARD_COLUMNS, *readable, *filter(is_outcome_name, others)]
        if fitted_columns is None:  # unknown, so only likely typos are rejected
            valid += [n for n in others if not find_closest_name(n, valid, min_similarity=0.8)]
        require_known(call, "keyword or column", others, list(dict.fromkeys(valid)))

    def index_questions(self, catalog: Catalog, state: LearnerState) -> IndexedQuestions:
        overrides = QuestionOverrides.from_state(state, catalog.questions)
        return overrides.index_questions(self.fit, catalog)

    def observe(
        self, states: Sequence[LearnerState], events: Sequence[Sequence[Event]]
    ) -> tuple[list[LearnerState], list[list[bool]]]:
        """Return each of `states` after its `events`, and whether each event was new."""
        self._validate_added_questions(states)
        results, are_new, runs = [], [], []
        for state, flags, new_events in validate_events(states, events):
            results.append(state)
            are_new.append(flags)
            runs.append(_split_into_runs(state, new_events))
        active = list(range(len(results)))
        for position in range(max(map(len, runs), default=0)):
            active = [index for index in active if position < len(runs[index])]
            advanced = self._advance_states(
                [results[index] for index in active], [runs[index][position] for index in active]
            )
            for index, state in zip(active, advanced, strict=True):
                results[index] = state
        if full := [index for index, state in enumerate(results) if state.mastery.is_full]:
            updated = self.update_abilities([results[index] for index in full])
            for index, state in zip(full, updated, strict=True):
                results[index] = state
        return results, are_new

    def _advance_states(
        self, states: list[LearnerState], runs: list[list[Event]]
    ) -> list[LearnerState]:
        steps = [run[0].step or "" for run in runs]
        rows = [[event.row for event in run] for run in runs]
        requests = self._build_requests(states, rows, steps, is_sequential=True)
        # A row that joins an open step is traced alone too, so that an invalid one raises now.
        trace_states = batching.compute_next_states(self.fit, requests)
        return list(map(self._apply_run, requests, runs, trace_states))

    def _apply_run(self, request: TraceRequest, run: list[Event], traced: State) -> LearnerState:
        """Return the state of `request` after the events `run`, which led to the trace state
        `traced`."""
        state, step = request.state, run[0].step or ""
        state = record_checksums(self.fit.questions, state, (event.question for event in run))
        mastery = state.mastery.append_answers((e.question, e.correct, e.time) for e in run)
        state = state._replace(num_answers=state.num_answers + len(run), mastery=mastery)
        if state.is_open_step(step):
            return state._replace(step_rows=(*state.step_rows, *request.rows), trace_state=None)
        rows, before = (tuple(request.rows), request.start) if step else ((), {})
        return state._replace(step=step, step_rows=rows, before_step=before, trace_state=traced)

    def predict(
        self, states: Sequence[LearnerState], rows: Sequence[Sequence[Row]], step: str | None
    ) -> tuple[list[LearnerState], list[np.ndarray]]:
        """Return `states` with any new questions' descriptions, and the probabilities of `rows`.

        With `step=None`, a row at the timestamp of a learner's last step belongs to that step.
        """
        self._validate_added_questions(states)
        results = list(states)
        probabilities = [np.zeros(len(student_rows)) for student_rows in rows]
        groups = list(map(group_by_step, states, rows, repeat(step)))
        for position in range(max(map(len, groups), default=0)):
            active = {i: group[position] for i, group in enumerate(groups) if position < len(group)}
            requests = self._build_requests(
                [results[index] for index in active],
                [[rows[index][row] for row in selected] for index, (_, selected) in active.items()],
                [step_id for step_id, _ in active.values()],
                is_sequential=False,
            )
            predicted = batching.compute_probabilities(self.fit, requests)
            for index, request, values in zip(active, requests, predicted, strict=True):
                results[index] = request.state
                probabilities[index][active[index][1]] = values
        return results, probabilities

    def prepare_queries(self, state: LearnerState, questions: Iterable[str]) -> LearnerState:
        """Validate `questions`, and return `state` with its `trace_state`."""
        self._validate_added_questions([state])
        self.register_new_questions(state, [{"question": question} for question in questions])
        return self._finalize_steps([state], [""])[0]

    def _build_requests(
        self,
        states: Sequence[LearnerState],
        rows: Sequence[Sequence[Row]],
        steps: Sequence[str],
        is_sequential: bool,
    ) -> list[TraceRequest]:
        requests = []
        states = self._finalize_steps(states, steps)
        for state, student_rows, step in zip(states, rows, steps, strict=True):
            start = state.before_step if state.is_open_step(step) else state.trace_state
            assert start is not None
            state = self.register_new_questions(state, student_rows)
            requests.append(TraceRequest(state, start, student_rows, is_sequential))
        return requests

    def _finalize_steps(
        self, states: Sequence[LearnerState], next_steps: Sequence[str]
    ) -> list[LearnerState]:
        """Compute each missing `trace_state`, unless the entry of `next_steps` is the open step."""
        results = list(states)
        requests = {
            index: TraceRequest(state, state.before_step or {}, state.step_rows)
            for index, state in enumerate(states)
            if state.trace_state is None and not state.is_open_step(next_steps[index])
        }
        if requests:
            trace_states = batching.compute_next_states(self.fit, [*requests.values()])
            for index, trace_state in zip(requests, trace_states, strict=True):
                results[index] = results[index]._replace(trace_state=trace_state)
        return results

    def register_new_questions(self, state: LearnerState, rows: Sequence[Row]) -> LearnerState:
        """Return `state` with the descriptions in `rows` of questions that the fit lacks. A
        question without a description raises `DataError`."""
        index = self.fit.questions
        fitted_ids = index.fitted.questions
        descriptions = {}
        for row in rows:
            if (question := str(row["question"])) in fitted_ids:
                continue
            if not question:
                raise DataError("a question's id is empty")
            skills, question_type = (as_id(row.get(name)) for name in DESCRIPTION_KEYS)
            description = tuple(filter(None, map(as_id, skills.split(";")))), question_type
            is_in_state = question in state.mastery.last_outcomes or question in state.descriptions
            if not (is_in_state or index.has_question(question)):
                is_described = not row.keys().isdisjoint(DESCRIPTION_KEYS)
                index.validate_new_question(question, description if is_described else None)
            if any(description):
                descriptions[question] = description
        if not descriptions:
            return state
        return state._replace(descriptions={**state.descriptions, **descriptions})

    def _validate_added_questions(self, states: Iterable[LearnerState]) -> None:
        """Apply any `add_questions` calls, and raise `StoredFileError` if one of `states` is stale
        as a result."""
        if not self.fit.update_added_questions():
            raise StoredFileError(
                "this learner belongs to a pre-trained model without questions, which "
                "add_questions has replaced. Rebuild it with model.learner(student, history), or "
                "all learners with model.learners(history)."
            )
        for state in states:
            validate_checksums(self.fit.questions, state)

    def update_abilities(self, states: Sequence[LearnerState]) -> list[LearnerState]:
        """Return `states` with their abilities after all their answers."""
        self._validate_added_questions(states)
        results = list(states)
        groups: dict[QuestionOverrides, list[int]] = {}
        for index, state in enumerate(states):
            if state.mastery.pending or state.mastery.abilities is None:
                questions = (answer.question for answer in state.mastery.pending)
                groups.setdefault(QuestionOverrides.from_state(state, questions), []).append(index)
        for overrides, indices in groups.items():
            updated = apply_pending_answers(
                [results[index].mastery for index in indices],
                self.tutor.models.mastery_model,
                partial(overrides.index_questions, self.fit),
            )
            for index, mastery in zip(indices, updated, strict=True):
                results[index] = results[index]._replace(mastery=mastery)
        return results

    def flush_pending(self, states: Sequence[LearnerState]) -> list[LearnerState]:
        """Return `states` with all deferred updates applied, as `serialize_state` requires."""
        return self.update_abilities(self._finalize_steps(states, [""] * len(states)))

    def serialize_state(self, state: LearnerState) -> bytes:
        return storage.to_bytes("learner", state._replace(model_identity=self.fit.identity))

    def load_state(self, source: PathLike | Bytes) -> LearnerState:
        state: LearnerState = storage.read_object(source, "learner")
        if state.model_identity != self.fit.identity:
            raise StoredFileError(
                f"{storage.describe_source(source)} is a state of another model, or of another fit "
                "of this one. Rebuild it from the student's answers with model.learner(student, "
                "history), or all states with model.learners(history)."
            )
        self._validate_added_questions([state])
        answered = state.mastery.last_outcomes
        state = record_checksums(self.fit.questions, state, answered)  # formats 1 to 4 had none
        if state.mastery.abilities is not None or not answered:
            return state
        _, (probabilities,) = self.predict([state], [[{"question": q} for q in answered]], "")
        items = self.index_questions(Catalog.from_question_ids(Ids(answered)), state)
        model = self.tutor.models.mastery_model
        return state._replace(mastery=estimate_mastery_state(model, answered, items, probabilities))


def group_by_step(
    state: LearnerState, rows: Sequence[Row], step: str | None
) -> list[tuple[str, list[int]]]:
    """Validate the timestamps of `rows` to predict. Return the indices of those in the open step
    of `state`, with its id, and of those after it, with ""."""
    groups: dict[str, list[int]] = {}
    step_ids: dict[object, str] = {}
    for index, row in enumerate(rows):
        if (timestamp := row.get("timestamp")) not in step_ids:
            seconds = get_seconds(row)
            validate_query_timestamp(seconds, state.last_time)
            row_step = get_timestamp_step(seconds, state.has_time_of_day) if step is None else step
            validate_step(state, row_step)
            step_ids[timestamp] = row_step if state.is_open_step(row_step) else ""
        groups.setdefault(step_ids[timestamp], []).append(index)
    return list(groups.items())


def _split_into_runs(state: LearnerState, events: list[Event]) -> list[list[Event]]:
    """Split the `events` after `state` into what one pass can trace: one answer of a step, or
    consecutive answers that have no step and the same columns."""
    steps = [state.step, *(event.step for event in events)]
    runs: list[list[Event]] = []
    for index, event in enumerate(events):
        if index + 1 < len(events) and event.step not in (steps[index], steps[index + 2]):
            event = event._replace(step="")  # a finished step of one answer may share a pass
        last = runs[-1][-1] if runs else None
        if last and not (event.step or last.step) and event.columns.keys() == last.columns.keys():
            runs[-1].append(event)
        else:
            runs.append([event])
    return runs
