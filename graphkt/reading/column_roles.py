"""Assignment of a table's columns to roles, such as student or timestamp, by their names."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from graphkt.arguments import find_closest_name, format_suggestion
from graphkt.data.column_names import normalize_column_name
from graphkt.errors import DataError, Hint, Option
from graphkt.reading.table import DUPLICATE_SUFFIX, HeaderScorer, Table

# A column name, False if the role has no column, or None to detect it.
ColumnChoice = str | Literal[False] | None
RoleChoices = dict[str, ColumnChoice]

REQUIRED_ROLES = ("student", "question", "correct")
QUESTION_ROLES = ("question", "skills", "skill_name", "question_type")
_RESERVED_ROLES = (*REQUIRED_ROLES, "skills", "timestamp", "step", "response_time", "question_type")
ROLES = (*_RESERVED_ROLES, "skill_name", "answer_id", "order", "max_score", "version")

_LAYOUT_HINT = Hint(
    "If each question has a column, pass {}. If the file is in another layout, name that layout "
    "to see why it was not recognised.",
    Option("layout", "gradebook"),
)

# Names in order of preference. Two columns that match one group are ambiguous and need a keyword.
KNOWN_NAMES = {
    "student": ["student_id user user_id uid learner learner_id anon_student_id pupil pupil_id",
                "username student_name"],
    "question": ["question_id problem problem_id item item_id exercise exercise_id qid task_id",
                 "content_id problem_name question_name item_name exercise_name"],
    "correct": ["is_correct answered_correctly correct_first_attempt correctness was_correct",
                "outcome result score success", "points mark marks points_earned"],
    "skills": ["skill skill_id skill_ids kc kcs kc_id kc_ids kc_default concept concepts "
               "concept_id concept_ids tag tags tag_id knowledge_component knowledge_components",
               "skill_name skill_names concept_name topic topics topic_id"],
    "timestamp": ["start_time answered_at date_answered datetime first_transaction_time ts "
                  "submitted_at created_at timestamp_ms event_time attempted_at "
                  "time_done answer_time",
                  "end_time date time", "completed_at started_at finished_at"],
    "response_time": ["ms_first_response elapsed_time duration time_taken time_spent "
                      "step_duration_sec response_time_ms response_time_s duration_ms"],
    "question_type": ["answer_type problem_type item_type"],
    "step": ["solving_id"],
    "answer_id": ["order_id problem_log_id log_id interaction_id"],
    "order": ["order_id"],
    "max_score": ["max_points max_marks max_mark maximum_score points_possible out_of"],
    "skill_name": ["skill_names concept_name"],
}  # fmt: skip
_VERSION_NAME = re.compile(
    r"((test|exam|quiz|assessment|paper|questionpaper|key|answerkey|form|booklet)?"
    r"(versi[oó]ne?|versão|versie|wersja|variante?|form|set|booklet)|paper|testpaper)"
    r"(id|no|number|code|letter|name)?"
)


_NAME_GROUPS = {
    role: [{normalize_column_name(name) for name in group.split()} for group in (role, *groups)]
    for role, groups in KNOWN_NAMES.items()
}
# A column that is merely called `answer_id` usually holds the option that was chosen.
_NAME_GROUPS["answer_id"].pop(0)
_ALL_NAMES = {name for groups in _NAME_GROUPS.values() for group in groups for name in group}


def make_header_scorer(choices: RoleChoices) -> HeaderScorer:
    """Return a function that counts the cells of a row that are known names or in `choices`."""
    chosen_names = (name for name in choices.values() if isinstance(name, str))
    names = _ALL_NAMES.union(map(normalize_column_name, chosen_names))
    return lambda row: sum(
        name in names or is_version_name(name) for name in set(map(normalize_column_name, row))
    )


def is_version_name(name: str) -> bool:
    """Whether a column may hold the version of a shuffled test, as `Key Version` does."""
    return bool(_VERSION_NAME.fullmatch(normalize_column_name(name)))


def assign_roles(table: Table, choices: RoleChoices, required: tuple[str, ...]) -> None:
    """Set `table.roles` to the column name of each role in `choices` that `table` has.

    Raises `DataError` if a role is ambiguous, or is `required` and has no column.
    """
    roles = table.roles = {
        role: resolve_column_name(table, choice, role)
        for role, choice in choices.items()
        if isinstance(choice, str)
    }
    for role in (role for role, choice in choices.items() if choice is None):
        names = [name for name in table.columns if name not in roles.values() or role == "order"]
        tied_names = next(filter(None, rank_column_names(names, role)), [])
        if len(tied_names) > 1:
            raise build_ambiguity_error(table, role, tied_names)
        if tied_names:
            roles[role] = tied_names[0]
    if missing := [role for role in required if role not in roles]:
        similar_name = find_misspelled_column(table, missing[0])
        may_be_wide = "question" in missing and "correct" in required
        raise DataError(
            f"{table.source} has no column for {' or '.join(missing)}; its columns are "
            f"{list(table.columns)[:40]}.",
            Hint("Name it with {}.", Option(missing[0], similar_name or ...)),
            *([_LAYOUT_HINT] if may_be_wide else []),
        )


def rank_column_names(names: Sequence[str], role: str) -> list[list[str]]:
    """Return the `names` that match `role`, grouped by preference.

    The first group matches the name of the role itself, except for `answer_id`.
    """
    groups = [
        [name for name in names if normalize_column_name(name) in group]
        for group in _NAME_GROUPS[role]
    ]
    if role == "skills":  # DataShop's other skill models
        groups.append([name for name in names if re.fullmatch(r"KC ?\(.*\)", name)])
    return groups


def list_candidate_columns(table: Table, role: str) -> list[str]:
    return [name for group in rank_column_names(list(table.columns), role) for name in group]


def build_ambiguity_error(table: Table, role: str, names: list[str]) -> DataError:
    """Return the error for several columns, `names`, that each match `role`."""
    if len({name.rstrip(DUPLICATE_SUFFIX) for name in names}) == 1:
        return DataError(f"{table.source} has two columns named {names[0]!r}: rename one")
    options = [Option(role, name) for name in names]
    hint = Hint(f"Pass {' or '.join(['{}'] * len(options))}.", *options)
    return DataError(f"{table.source}: the columns {names} could each be {role}.", hint)


def list_extra_columns(table: Table) -> list[str]:
    """Return the names of the columns without a role, except those that a log reserves."""
    return [name for name in table.columns if name not in (*table.roles.values(), *_RESERVED_ROLES)]


def resolve_column_name(table: Table, name: str, role: str) -> str:
    """Return the column of `table` that matches `name` exactly, or uniquely once normalized."""
    if name in table.columns:
        return name
    normalized = normalize_column_name(name)
    matches = [column for column in table.columns if normalize_column_name(column) == normalized]
    if len(matches) != 1:
        suggestion = format_suggestion(name, table.columns)
        raise DataError(f"{table.source} has no column {name!r} for {role}{suggestion}")
    return matches[0]


def find_misspelled_column(table: Table, role: str) -> str | None:
    """Return an unassigned column whose name is close to a known name of `role`, or None."""
    names = set().union(*_NAME_GROUPS[role])
    for name in table.columns:
        is_unassigned = name not in table.roles.values()
        if is_unassigned and find_closest_name(normalize_column_name(name), names, 0.8):
            return name
    return None


def iter_misspelled_columns(
    table: Table, choices: RoleChoices, roles: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Yield `(role, column name)` for each undetected role that has a similarly named column."""
    for role in roles:
        is_undetected = role not in table.roles and choices[role] is None
        if is_undetected and (similar_name := find_misspelled_column(table, role)):
            yield role, similar_name


def reject_misspelled_columns(table: Table, choices: RoleChoices, roles: Sequence[str]) -> None:
    for role, similar_name in iter_misspelled_columns(table, choices, roles):
        raise DataError(
            f"{table.source} has no column for {role}, but one called {similar_name!r}.",
            Hint("Rename it, or pass {}.", Option(role, similar_name)),
        )
