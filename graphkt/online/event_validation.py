"""Classification of events as new, repeated or late."""

import math
from collections.abc import Sequence

import numpy as np

from graphkt.data.answers import SECONDS_PER_DAY
from graphkt.errors import DataError, LateAnswerError
from graphkt.online.answer_ids import compute_answer_checksum
from graphkt.online.events import Event
from graphkt.online.state import LearnerState
from graphkt.online.steps import get_timestamp_step
from graphkt.online.timestamps import format_time, validate_same_clock
from graphkt.reading.values import timestamps

# A state with the events' ids and last timestamp; whether each event is new; and the new events,
# each with its step.
Validated = tuple[LearnerState, list[bool], list[Event]]


def validate_events(
    states: Sequence[LearnerState], events: Sequence[Sequence[Event]]
) -> list[Validated]:
    """Validate the `events` of each of `states`. One `LateAnswerError` lists all students who have
    a late event."""
    results = []
    errors: dict[str, LateAnswerError] = {}
    for state, student_events in zip(states, events, strict=True):
        try:
            results.append(_validate_student_events(state, student_events))
        except LateAnswerError as error:
            errors[state.student] = error
    if not errors:
        return results
    first, *others = errors.values()
    if others:
        first = LateAnswerError(f"{first} The error's .students lists all {len(errors):,} such.")
    first.students = tuple(errors)
    raise first


def _validate_student_events(state: LearnerState, events: Sequence[Event]) -> Validated:
    checksums: dict[np.uint64, int] = {}
    last_time, unit = state.last_time, state.epoch_unit
    has_time_of_day = state.has_time_of_day
    are_new, new_events = [], []
    for event in events:
        is_new = not event.answer_id or _register_answer_id(state, event, checksums)
        are_new.append(is_new)
        if not is_new:
            continue
        if not math.isnan(event.time):
            _validate_timestamp(state.student, event, last_time, unit)
            last_time, unit = event.time, event.epoch_unit or unit
            has_time_of_day |= event.time % SECONDS_PER_DAY > 0
        if event.step is None:
            event = event._replace(step=get_timestamp_step(event.time, has_time_of_day))
        new_events.append(event)
    if new_events:
        validate_step(state, new_events[0].step or "")
    answer_ids = state.answer_ids.merge(checksums) if checksums else state.answer_ids
    state = state._replace(
        answer_ids=answer_ids, last_time=last_time, has_time_of_day=has_time_of_day, epoch_unit=unit
    )
    return state, are_new, new_events


def _validate_timestamp(student: str, event: Event, last_time: float, unit: str) -> None:
    timestamps.validate_answer_timestamp(event.time)
    validate_same_clock(event.time, last_time)
    if unit and event.epoch_unit not in ("", unit):
        raise DataError(
            f"{_format_prefix(student)}the timestamp of the answer to {event.question!r} is in "
            f"epoch {event.epoch_unit}, but the earlier ones were in {unit}. Pass all of a "
            "student's timestamps in one unit, or as dates."
        )
    if event.time < last_time:
        raise LateAnswerError(
            f"{_format_prefix(student)}the answer to {event.question!r} at "
            f"{format_time(event.time)} is older than their last, at {format_time(last_time)}, and "
            "a state cannot be rewound. Nothing was changed. Rebuild the state with "
            "model.learner(student, history), from a table of all their answers, including this."
        )


def validate_step(state: LearnerState, step: str) -> None:
    """Raise `LateAnswerError` if `step` continues one whose initial trace state was not stored."""
    if state.before_step is None and state.is_open_step(step):
        raise LateAnswerError(
            f"{_format_prefix(state.student)}the timestamp {format_time(state.last_time)} equals "
            "that of the last answer, so both are one step, but this state is from a release that "
            "did not keep that step open. Rebuild it with model.learner(student, history)."
        )


def _register_answer_id(state: LearnerState, event: Event, checksums: dict[np.uint64, int]) -> bool:
    """Return whether the id of `event` is new, and if so add it to `checksums`."""
    checksum = compute_answer_checksum(event.question, event.correct)
    previous = checksums.get(event.answer_hash, state.answer_ids.get_checksum(event.answer_hash))
    if previous is None:
        checksums[event.answer_hash] = checksum
    elif previous != checksum:
        raise DataError(
            f"{_format_prefix(state.student)}the answer_id {event.answer_id!r} was already "
            "counted, with another question or label. Each answer needs a unique id. To correct an "
            "answer, change it in your log, and rebuild the state with "
            "model.learner(student, history)."
        )
    return previous is None


def _format_prefix(student: str) -> str:
    return f"student {student!r}: " if student else ""
