"""Checks for files that are each valid, but would merge into an incorrect log."""

import re
from itertools import permutations

from graphkt.errors import DataError, Hint, Option
from graphkt.log.log import Log
from graphkt.reading.directories import strip_suffixes
from graphkt.reading.layouts.common.roster import STUDENT_COLUMN_NOTE
from graphkt.reading.options import REPEATS_OPTIONS, ReadOptions
from graphkt.utils.logging import format_count

_MIN_COPY_ANSWER_COUNT = 12  # fewer answers may be equal by coincidence


def drop_copied_files(logs: list[Log], options: ReadOptions, notes: list[str]) -> list[Log]:
    """Return `logs` without copies of a quiz, which `options.repeats` drops, keeps or rejects.

    A quiz saved twice has different question ids in each file, so only its labels reveal the copy.
    """
    log_by_fingerprint: dict[object, Log] = {}
    unique_logs = []
    for log in logs:
        times = None if log.times is None else log.times.tobytes()
        fingerprint = (*log.students, log.offsets.tobytes(), log.correct.tobytes(), times)
        original = log_by_fingerprint.setdefault(fingerprint, log)
        is_renamed = _get_first_question(log) != _get_first_question(original)
        is_conclusive = len(log) >= _MIN_COPY_ANSWER_COUNT and 0 < log.correct.mean() < 1
        if not (is_renamed and is_conclusive) or options.repeats == "attempts":
            unique_logs.append(log)
        elif options.repeats == "merge":
            answer_text = format_count(len(log), "answer")
            notes.append(f"left out {log.name}, whose {answer_text} are {original.name}'s")
        else:
            description = f"{original.name} and {log.name} hold the same marks of the same students"
            if _normalize_file_name(log) == _normalize_file_name(original):
                advice = "Pass {} if one is a copy, or {} if they are two quizzes."
                raise DataError(f"{description}.", Hint(advice, *REPEATS_OPTIONS))
            notes.append(f'{description}; if one is a copy, pass repeats="merge"')
            unique_logs.append(log)
    return unique_logs


def validate_compatible_files(logs: list[Log]) -> None:
    """Raise `DataError` if one of `logs` is a Q-matrix, or they identify students differently."""
    numbered_logs = [log for log in logs if log.students.names[0].startswith(f"{log.name}/")]
    for matrix, other in permutations(numbered_logs, 2):
        is_full = len(other) == other.num_students * other.num_questions
        if is_full and other.num_students == matrix.num_questions != other.num_questions:
            raise DataError(
                f"{other.name} has a row for each question of {matrix.name}, as a Q-matrix has.",
                Hint(
                    "If it is one, pass {}; if not, read the files one by one.",
                    Option("questions", other.name),
                ),
            )
    students_by_id_note: dict[str, set[str]] = {}
    for log in logs:
        if id_note := next((note for note in log.notes if STUDENT_COLUMN_NOTE in note), None):
            students_by_id_note.setdefault(id_note, set()).update(log.students)
    for first_note, second_note in permutations(students_by_id_note, 2):
        if students_by_id_note[first_note].isdisjoint(students_by_id_note[second_note]):
            raise DataError(
                f"in some files {first_note}, in others {second_note}, and no student is in both.",
                Hint(
                    "Name a column that all files have with {}, or give those columns one name.",
                    Option("student"),
                ),
            )


def _normalize_file_name(log: Log) -> str:
    """Return the name of `log` without suffixes and copy markers such as "(1)" or "copy of"."""
    return re.sub(r"\(\d+\)|\bcopy( of| \d+)?\b|[\W_]", "", strip_suffixes(log.name).casefold())


def _get_first_question(log: Log) -> str:
    return log.catalog.questions.names[log.question[0]]
