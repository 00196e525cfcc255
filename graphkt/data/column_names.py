"""Normalization of column names, and the names of columns that hold an answer's outcome."""

import re
from collections.abc import Iterable
from functools import lru_cache

CREDIT_COLUMN = "score"  # the reader stores partial credit here
FALLBACK_CREDIT_COLUMN = "partial_credit"


@lru_cache(maxsize=1 << 12)  # every layout's detection normalizes the same cells
def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


# In order of preference. Whole names only: `hint_total`, `max_attempts` and `correct_answer`
# describe the question, and `attempt` may count the student's sittings.
OUTCOME_NAMES = {
    "credit": f"{CREDIT_COLUMN} {FALLBACK_CREDIT_COLUMN} credit partial_score",
    "hints": "hints hint_count hints_count hints_used hint_used used_hint used_hints num_hints "
    "n_hints number_of_hints hints_requested hints_taken hints_viewed",
    "attempts": "attempts attempt_count attempts_count attempts_used num_attempts n_attempts "
    "number_of_attempts tries try_count tries_used num_tries n_tries number_of_tries "
    "incorrects incorrect_attempts wrong_attempts",
    "option": "option choice selected_option chosen_option option_chosen option_selected "
    "selected_choice selected_answer chosen_answer answer_choice user_answer student_answer "
    "user_response student_response answer_value option_id choice_id answer_text response_text",
}
_NORMALIZED_NAMES = {
    outcome_type: list(map(normalize_column_name, names.split()))
    for outcome_type, names in OUTCOME_NAMES.items()
}


def match_outcome_columns(outcome_type: str, columns: Iterable[str]) -> list[str]:
    """Return the `columns` whose name is listed for `outcome_type`, in order of preference."""
    known_names = _NORMALIZED_NAMES[outcome_type]
    matches = (name for name in columns if normalize_column_name(name) in known_names)
    return sorted(matches, key=lambda name: known_names.index(normalize_column_name(name)))


def is_outcome_name(column: str) -> bool:
    return any(normalize_column_name(column) in names for names in _NORMALIZED_NAMES.values())
