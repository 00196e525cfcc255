"""Validation of the roles inferred from column names against the columns' values."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphkt.data.column_names import normalize_column_name
from graphkt.data.ids import as_id
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.column_roles import (
    REQUIRED_ROLES,
    RoleChoices,
    assign_roles,
    build_ambiguity_error,
    list_candidate_columns,
    rank_column_names,
    resolve_column_name,
)
from graphkt.reading.table import Table
from graphkt.reading.values import cells, timestamps
from graphkt.reading.values.cells import count_unique_rows, parse_codes
from graphkt.reading.values.scores import MIN_EVIDENCE_ROWS

_TIME_SAMPLE_ROWS = 100
_MIN_UNIQUE_FRACTION = 0.8  # the ids of answers may collide, as when they are times in seconds
_POINTS_NAMES = ("score", "result", "points", "mark", "marks", "pointsearned")
_DATE_NAME = re.compile(r"day|date.*|.*(?<!up)(?<!due)(?<!birth)date")
_PROBE_ROWS = 20

_VALUE_PATTERNS = {
    "percentages": re.compile(r"[-+]?[\d.,]+\s*%"),
    "right/wrong values": re.compile(r"(?i)true|false|yes|no|correct|incorrect|right|wrong"),
    "dates": re.compile(r"(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4})([ T]\d\d?:\d\d.*)?"),
    "measurements": re.compile(r"-?\d\.\d{4,}"),
    "epoch times": re.compile(r"1[2-9]\d{8}(\d{3})?(\.\d+)?"),
}
_NOT_LABELS = ("percentages", "right/wrong values", "dates", "measurements")
_NOT_QUANTITIES = ("percentages", "right/wrong values")
# By role, the value types that disqualify a column which holds nothing else.
_UNSUPPORTED_VALUES = {
    **dict.fromkeys(("student", "question", "skills", "skill_name", "question_type"), _NOT_LABELS),
    **dict.fromkeys(("timestamp", "step", "answer_id", "order"), _NOT_QUANTITIES),
    "response_time": (*_NOT_QUANTITIES, "dates", "epoch times"),
    "max_score": ("right/wrong values", "dates", "epoch times"),
}


def resolve_roles(table: Table, choices: RoleChoices, required: tuple[str, ...]) -> None:
    """Set `table.roles`, after checking the inferred roles against the values.

    If the timestamp column holds times of day, the key "date" names the column of their dates.
    """
    inferred_roles = {role for role, choice in choices.items() if choice is None}
    explicit_names = {
        resolve_column_name(table, name, role) for role, name in choices.items() if name
    }
    view = _exclude_unsupported_columns(table, inferred_roles, explicit_names, required)
    unassigned = [name for name in view.columns if name not in explicit_names]
    sample = view.take_sample()
    id_roles = sorted(inferred_roles & {"student", "question"})
    resolved = {role: _select_id_column(view, unassigned, role) for role in id_roles}
    if "correct" in inferred_roles:
        _reject_conflicting_labels(sample, unassigned)
    if "timestamp" in inferred_roles:
        student = choices.get("student") or resolved.get("student")
        resolved["timestamp"] = _select_timestamp_column(sample, unassigned, student)
    assign_roles(view, choices | resolved, required)
    roles = {role: view.roles[role] for role in choices if role in view.roles}
    table.roles = sample.roles = roles
    inferred_roles &= roles.keys()
    if "timestamp" in roles and _is_time_of_day(sample, roles["timestamp"]):
        roles.update(_find_date_column(sample, "timestamp" in inferred_roles))
    if "correct" in roles:
        for role in sorted(inferred_roles.intersection(id_roles)):
            _validate_repeating_ids(sample, role)
    if "question_type" in inferred_roles and _is_answer_attribute(sample):
        name = roles.pop("question_type")
        table.notes.append(f"{name!r} is not read as question_type, since it varies in a question")
    if "step" in inferred_roles:
        _reject_named_steps(sample)
    if "max_score" in inferred_roles and not _is_points_column(sample):
        del roles["max_score"]
    for role in ("answer_id", "order"):
        if role in inferred_roles and not _is_answer_id_column(sample, roles[role]):
            reason = "different answers share its values"
            table.notes.append(f"{roles.pop(role)!r} is not read as {role}, since {reason}")


def _exclude_unsupported_columns(
    table: Table, inferred_roles: set[str], explicit_names: set[str], required: tuple[str, ...]
) -> Table:
    """Return a view of `table` without the columns whose values contradict their inferred role."""
    columns = dict(table.columns)
    for role in filter(inferred_roles.__contains__, _UNSUPPORTED_VALUES):
        names = [name for name in list_candidate_columns(table, role) if name not in explicit_names]
        for name in filter(columns.__contains__, names):
            if (value_type := _find_unsupported_values(table, name, role)) is None:
                continue
            del columns[name]
            problem = f"{name!r} is not read as {role}, since it holds {value_type}"
            if role in required and columns.keys().isdisjoint(names):
                advice = "If it is meant to be, pass {}. Otherwise name another column."
                raise DataError(f"{table.source}: {problem}.", Hint(advice, Option(role, name)))
            table.notes.append(f"{problem}: if it is meant to be, pass {role}={name!r}")
    return replace(table, columns=columns)


def _find_unsupported_values(table: Table, name: str, role: str) -> str | None:
    if "%" in name and "percentages" in _UNSUPPORTED_VALUES[role]:
        return "percentages"
    column = table.columns[name]
    probe = list(filter(None, map(as_id, column[:_PROBE_ROWS].to_pylist())))
    for value_type in _UNSUPPORTED_VALUES[role] if probe else ():
        is_match = _VALUE_PATTERNS[value_type].fullmatch
        if all(map(is_match, probe)) and all(map(is_match, cells.parse_labels(column).ids)):
            return value_type
    return None


def _validate_repeating_ids(sample: Table, role: str) -> None:
    """Raise `DataError` if the column of `role` may be a row id, and another one fits the role."""
    name = sample.roles[role]
    names = list_candidate_columns(sample, role) if len(sample) >= MIN_EVIDENCE_ROWS else []
    for other in (other for other in names if other not in sample.roles.values()):
        is_unique = count_unique_rows(parse_codes(sample, name)) == len(sample)
        if is_unique and 1 < len(cells.parse_labels(sample.columns[other]).ids) <= len(sample) / 2:
            raise build_ambiguity_error(sample, role, [name, other])


def _is_answer_attribute(sample: Table) -> bool:
    """Whether an `answer_type` describes each answer, as `hint` or `timeout` does."""
    if normalize_column_name(sample.roles["question_type"]) != "answertype":
        return False
    answer_types = parse_codes(sample, sample.roles["question_type"])
    questions = parse_codes(sample, sample.roles["question"])[answer_types >= 0]
    pair_count = count_unique_rows(questions, answer_types[answer_types >= 0])
    return _MIN_UNIQUE_FRACTION * pair_count > count_unique_rows(questions)


def _select_id_column(table: Table, unassigned: list[str], role: str) -> str | None:
    """Choose between a column such as `student` and one such as `student_id`, if both exist.

    Beside an id column, `student` or `question` holds names, which may not be unique.
    """
    exact_names, synonyms, *_ = rank_column_names(unassigned, role)
    id_names = [name for name in synonyms if normalize_column_name(name) == f"{role}id"]
    is_to_frame_output = tuple(table.columns)[: len(REQUIRED_ROLES)] == REQUIRED_ROLES
    if not id_names and not is_to_frame_output:
        id_names = [name for name in synonyms if normalize_column_name(name).endswith("id")]
    if len(exact_names) != 1 or not id_names:
        return None
    name_codes, id_codes = parse_codes(table, exact_names[0]), parse_codes(table, id_names[0])
    pair_count = count_unique_rows(name_codes, id_codes)
    is_id_sufficient = pair_count == count_unique_rows(id_codes) and (id_codes >= 0).all()
    if is_id_sufficient and not is_to_frame_output and len(id_names) == 1:
        return id_names[0]
    if pair_count == count_unique_rows(name_codes):
        return exact_names[0]
    raise build_ambiguity_error(table, role, [*id_names, *exact_names])


def _reject_conflicting_labels(sample: Table, unassigned: list[str]) -> None:
    """Raise `DataError` if `correct` disagrees with a column such as `is_correct`.

    It may then be the answer key of a true-or-false question.
    """
    exact_names, synonyms, *_ = rank_column_names(unassigned, "correct")
    if len(exact_names) != 1 or not synonyms:
        return
    with suppress(DataError):
        first, *others = (
            cells.parse_numbers(sample, name, words=cells.WORD_SCORES).clip(0, 1)
            for name in exact_names + synonyms
        )
        if all(np.array_equal(first, other, equal_nan=True) for other in others):
            return
    raise build_ambiguity_error(sample, "correct", [*synonyms, *exact_names])


def _select_timestamp_column(
    sample: Table, unassigned: list[str], student: str | None
) -> str | None:
    """Return the most likely timestamp column that is not the account's creation time.

    If the date and the time of day are separate columns, returns the time of day.
    """
    groups = list(filter(None, rank_column_names(unassigned, "timestamp")))
    student = student or next(iter(list_candidate_columns(sample, "student")), None)
    if groups and student:
        students = parse_codes(sample, resolve_column_name(sample, student, "student"))
        account_names = [name for name in groups[0] if _is_creation_time(sample, name, students)]
        groups[0] = [name for name in groups[0] if name not in account_names]
        if not (groups := list(filter(None, groups))):
            name = account_names[0]
            raise DataError(
                f"{sample.source}: {name!r} never changes for a student.",
                Hint(
                    "Pass {} if it is the date of their account, or {} if they gave all answers "
                    "at once.",
                    Option("timestamp", False),
                    Option("timestamp", name),
                ),
            )
    if not groups:
        return None
    times_of_day = [name for group in groups for name in group if _is_time_of_day(sample, name)]
    tied_names = groups[0]
    if times_of_day:
        tied_names = [name for name in tied_names if not _is_date_name(name)] or times_of_day[:1]
    if len(tied_names) > 1:
        raise build_ambiguity_error(sample, "timestamp", tied_names)
    return tied_names[0]


def _is_creation_time(sample: Table, name: str, students: np.ndarray) -> bool:
    """Whether the column `name` holds the time at which each student's account was created."""
    if normalize_column_name(name) != "createdat":
        return False
    pair_count = count_unique_rows(students, parse_codes(sample, name))
    return pair_count == count_unique_rows(students) < len(students)


def _is_date_name(name: str) -> bool:
    return bool(_DATE_NAME.fullmatch(normalize_column_name(name)))


def _is_time_of_day(table: Table, name: str) -> bool:
    texts = cells.parse_labels(table.columns[name][:_TIME_SAMPLE_ROWS]).ids
    return len(texts) > 0 and not np.isnan([*map(timestamps.parse_time_of_day, texts)]).any()


def _find_date_column(table: Table, is_inferred: bool) -> dict[str, str]:
    name = table.roles["timestamp"]
    unassigned = (other for other in table.columns if other not in table.roles.values())
    dates = list(filter(_is_date_name, unassigned))
    dates = [other for other in dates if normalize_column_name(other) == "date"] or dates
    if len(dates) == 1:
        return {"date": dates[0]}
    if is_inferred and normalize_column_name(name) != "time":  # may be a duration: checked later
        raise DataError(
            f"{table.source}: {name!r} holds times of day, and no one column has their dates.",
            Hint(
                "Pass {} to keep the file's order, or {} if all are on one day.",
                Option("timestamp", False),
                Option("timestamp", name),
            ),
        )
    return {}


def _reject_named_steps(sample: Table) -> None:
    """Raise `DataError` if the step column may hold phases (`practice`) or problem parts."""
    name = sample.roles["step"]
    if cells.cast_to_floats(sample.columns[name]) is not None:
        return
    steps = cells.parse_labels(sample.columns[name])
    students = parse_codes(sample, sample.roles["student"])
    are_shared = ((steps.codes[1:] == steps.codes[:-1]) & (students[1:] == students[:-1])).any()
    are_numbered = all(re.search(r"\d", step) for step in steps.ids)
    if len(steps.ids) and not (are_shared and are_numbered and len(steps.ids) > 1):
        problem = "may not be a step, whose answers were given together and do not see each other."
        hint = Hint(
            "If the column means something else, pass {}; otherwise {}.",
            Option("step", False),
            Option("step", name),
        )
        raise sample.build_cell_error(int(np.argmax(steps.codes >= 0)), name, problem, hint)


def _is_points_column(sample: Table) -> bool:
    """Whether the scores are points out of the maximum, rather than labels or fractions."""
    name, max_name = sample.roles["correct"], sample.roles["max_score"]
    scores = cells.cast_to_floats(sample.columns[name])
    max_scores = cells.cast_to_floats(sample.columns[max_name])
    has_points_name = normalize_column_name(name) in _POINTS_NAMES
    if scores is None or max_scores is None:
        return has_points_name
    if (scores > 1).any() or not (max_scores > 1).any():
        return True
    if has_points_name:
        raise DataError(
            f"{sample.source}: {name!r} never exceeds 1, though {max_name!r} does. Pass "
            f"max_score=False if it is already a fraction, or max_score={max_name!r} if it "
            "holds points"
        )
    return False


def _is_answer_id_column(sample: Table, name: str) -> bool:
    """Whether each value of the column `name` belongs to one answer of a student.

    An `order_id` may instead be a purchase, a `log_id` a session, and `order` a position in a quiz.
    """
    ids = parse_codes(sample, name)
    is_filled = ids >= 0
    id_keys = [parse_codes(sample, sample.roles["student"])[is_filled], ids[is_filled]]
    other_names = [sample.roles[role] for role in ("question", "timestamp") if role in sample.roles]
    other_keys = (parse_codes(sample, other)[is_filled] for other in other_names)
    min_fraction = 1 if normalize_column_name(name) == "order" else _MIN_UNIQUE_FRACTION
    return count_unique_rows(*id_keys) >= min_fraction * count_unique_rows(*id_keys, *other_keys)
