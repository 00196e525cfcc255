"""The command line spells the options of an error's hints as its flags."""

import pytest

from graphkt.cli import format_error
from graphkt.errors import DataError, Hint, Option


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        (Option("pass_mark"), "--pass-mark"),
        (Option("pass_mark", 1), "--pass-mark 1"),
        (Option("pass_mark", 0), "--pass-mark 0"),
        (Option("drop_blank", True), "--drop-blank"),
        (Option("dayfirst", True), "--dayfirst"),
        (Option("dayfirst", False), "--monthfirst"),
        (Option("skip_first", False), "--keep-first"),
        (Option("answer_id", False), "--answer-id none"),
        (Option("by", "time"), "--by time"),
        (Option("cohort", "a name"), '--cohort "a name"'),
        (Option("student", "$id"), "--student '$id'"),
        (Option("keep", ["a", "b"]), "--keep a --keep b"),
    ],
    ids=str,
)
def test_format_error_spells_option_as_flag(option, expected):
    assert format_error(DataError("Cause.", Hint("Pass {}.", option))) == f"Cause. Pass {expected}."


def test_format_error_keeps_message_and_omits_python_only_hint():
    error = DataError("Bad cell: step=False.", Hint("Call `after`.", is_python_only=True))
    assert format_error(error) == "Bad cell: step=False."
