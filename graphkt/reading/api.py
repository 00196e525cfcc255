"""`read_log`, the public entry point of the reader."""

import inspect
from collections.abc import Sequence
from typing import Literal

from graphkt.arguments import checked
from graphkt.errors import SettingError
from graphkt.log.log import Log
from graphkt.log.overlap import Repeats
from graphkt.reading.column_roles import ROLES, ColumnChoice
from graphkt.reading.options import ReadOptions, TimeUnit
from graphkt.reading.parser import check_choices
from graphkt.reading.pipeline import read_sources
from graphkt.reading.sources import Source


@checked
def read_log(
    source: Source | Sequence[Source],
    *,
    layout: str | None = None,
    questions: Source | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    dayfirst: bool | None = None,
    decimal: Literal[".", ","] | None = None,
    pass_mark: float | str | None = None,
    skill_separator: str | None = None,
    time_unit: TimeUnit | None = None,
    repeats: Repeats = None,
    drop_blank: bool = False,
    quiz: str | None = None,
    cohort: str | int | None = None,
    keep: Sequence[str] | None = None,
    **columns: ColumnChoice,
) -> Log:
    """Read answers from a DataFrame, or a CSV, TSV, Parquet, Excel or JSON file.

    A list of them, or a directory, makes one log.

    The columns `student`, `question` and `correct` are needed. `skills`, `skill_name`,
    `timestamp`, `response_time`, `question_type`, `step`, `answer_id` and `order` are optional.
    Their common names are recognised; a keyword such as `student="pupil no"` selects another
    column, and `timestamp=False` ignores one. All other columns are kept, for use as features.
    `version` names the column of a shuffled test's version, and gives each its own question ids.
    `log.notes` records how the table was read, and which rows were dropped or merged.

    Args:
        layout: The file's format, needed where it cannot be detected.
        questions: A second table with a row for each question: its skills and attributes,
            which may be numbers, categories, text, or lists of numbers as vectors.
        encoding: Needed for text that is not UTF-8, UTF-16 or cp1252.
        sheet: Needed when several sheets of a workbook hold answers.
        dayfirst: Needed when no date shows whether 03/04 is in March or April.
        decimal: "." or ",", needed when no number shows what 1,234 means.
        pass_mark: The lowest score that counts as right. By default only full credit, 1, does.
        skill_separator: The separator of the skills in a cell: ";", or "~~" in DataShop's layout.
        time_unit: The unit of timestamps that are numbers but not dates, such as "ms".
        repeats: "merge" or "attempts", needed when rows seem to be copies of one answer and no id
            or timestamp shows it. With "attempts", equal timestamps merge nothing either.
        drop_blank: Drop rows without a student, question or answer, instead of raising an error.
        quiz: Replaces the file's name as the prefix of gradebook or Moodle slots: "week5/Q1".
        cohort: A prefix for each student id, as in "2026/17", where cohorts share their ids.
        keep: The only extra columns to keep, which saves time and memory on a large file.
    """
    check_choices("read_log", columns, ROLES, [*inspect.signature(read_log).parameters][1:-1])
    if skill_separator == "":
        raise SettingError("skill_separator is empty")
    options = ReadOptions(
        roles=columns,
        questions=questions,
        encoding=encoding,
        sheet=sheet,
        dayfirst=dayfirst,
        decimal=decimal,
        pass_mark=pass_mark,
        skill_separator=skill_separator,
        time_unit=time_unit,
        repeats=repeats,
        explicit_repeats=repeats,
        drop_blank=drop_blank or None,
        quiz=quiz,
        cohort=cohort,
        keep=keep,
    )
    return read_sources(source, options, layout)
