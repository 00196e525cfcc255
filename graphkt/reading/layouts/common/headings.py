"""Classification of the column and row headings of a gradebook."""

import re

import numpy as np

from graphkt.data.column_names import normalize_column_name
from graphkt.reading.column_roles import is_version_name
from graphkt.reading.layouts.common.marks import NUMBER, parse_number
from graphkt.reading.layouts.common.roster import (
    CLASS_COLUMNS,
    ID_COLUMNS,
    NAME_COLUMNS,
    QUIZ_COLUMNS,
)

UNNAMED_COLUMN = "Unnamed: 0"  # pandas' name for an unnamed first column
STUDENT_COLUMNS = (*ID_COLUMNS, *NAME_COLUMNS, normalize_column_name(UNNAMED_COLUMN))
DATE_COLUMNS = ("timestamp", "datetime", "date", "testdate", "quizdate", "datetaken", "submitted")
_METADATA_COLUMNS = (
    *(*STUDENT_COLUMNS, *CLASS_COLUMNS, *QUIZ_COLUMNS, *DATE_COLUMNS),
    *("", "no", "sno", "number", "age", "sex", "gender", "year", "attempt"),
    *("duration", "timetaken", "timespent"),
)

_PREFIX = r"(?:q|qn|question|item|problem|task|ex|exercise)[\s._#-]*"
_POSITION = r"\d{1,3}(?:\.\d+)?(?:[a-z]|\([a-z]\))?"
_SLOT = f"(?:{_PREFIX})?{_POSITION}"
_UNIT = r"(?:points?|pts?|marks?)"
_TITLE_WITH_MAXIMUM = (
    rf"(?P<title>.+?)\s*[(\[](?:max\.?|out of|/)\s*(?P<maximum>{NUMBER})\s*{_UNIT}?[)\]]",
    rf"(?P<title>.+?)\s*[(\[](?P<maximum>{NUMBER})\s*{_UNIT}[)\]]",
    rf"(?P<title>{_SLOT})\s*[(\[](?P<maximum>{NUMBER})[)\]]",
    rf"(?P<title>{_PREFIX}{_POSITION})\s*/\s*(?P<maximum>{NUMBER})",
)
_SUMMARY = (
    r"(?:(?:class|group|overall|question|raw|final|current|test|quiz|n|number|no\.|%) ?)*"
    r"(?:(?:total|subtotal|sum|average|avg|mean|median|percent|percentage|pct|score|marks?|points|"
    r"grade|result|rank|passed|%|correct|count|facility|difficulty|minimum|lowest|highest|"
    r"stdev|std dev|standard deviation|comments?|notes?) ?)+(?:[(\[/].*|out of.*)?"
)
_MAXIMA = (
    r"(max|maximum|possible|available|full)\W*(points?|pts|marks?|score|possible)"
    r"|(total )?(points|pts|marks) (possible|available)|maximum|possible|out of|points|marks"
)
_TOTAL_WORD = r"(?:earned|possible|obtained|awarded|max|total|num|points?|pts?|marks?|score)"


def split_words(heading: str) -> tuple[str, ...]:
    """Return the lowercase words and numbers of `heading`, splitting camel case (`EarnedPt1`)."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced.lower()))


def _match_heading(pattern: str, heading: str) -> bool:
    return bool(re.fullmatch(pattern, heading.replace("_", " ").strip(" :"), re.IGNORECASE))


def is_slot(heading: str) -> bool:
    """Return whether `heading` is only a position, such as Q3 or 2b, which other quizzes reuse."""
    return _match_heading(_SLOT, heading)


def has_question_prefix(heading: str) -> bool:
    """Return whether `heading` starts like `Q3` or `Question 3: Area`.

    A bare number does not count, since it may be a mark.
    """
    return _match_heading(rf"{_PREFIX}{_POSITION}([\s:(\[/].*)?", heading)


def split_slot(heading: str) -> tuple[str, str]:
    """Split `Q1 max` into `Q1` and `max`. Return `(heading, "")` if it starts with no slot."""
    match = re.fullmatch(rf"(?i)({_PREFIX}{_POSITION})(?:[\s_:(\[]+(.*))?", heading.strip())
    return (match[1], match[2] or "") if match else (heading, "")


def is_question_heading(heading: str) -> bool:
    return is_slot(heading) or has_question_prefix(heading) or split_maximum(heading)[1] > 0


def is_metadata_heading(heading: str) -> bool:
    """Return whether the column describes the student or the test version, or is an aggregate."""
    words = " ".join(split_words(heading))
    if is_version_name(heading) or _match_heading(rf"({_TOTAL_WORD} ?)+|\D* id", words):
        return True
    is_summary = _match_heading(rf"{_SUMMARY}|{_MAXIMA}|total\b.*|.*\b(sub)?total", heading)
    return is_summary or normalize_column_name(heading) in _METADATA_COLUMNS


def split_maximum(heading: str) -> tuple[str, float]:
    """Split a heading such as `Q1 (2 pts)` into its title and its maximum, NaN if it has none."""
    for pattern in _TITLE_WITH_MAXIMUM:
        if match := re.fullmatch(pattern, heading.strip(), re.IGNORECASE):
            return match["title"], parse_number(match["maximum"])
    return heading, np.nan


def is_maxima_heading(heading: str) -> bool:
    return _match_heading(rf"{_MAXIMA}|.*\b(possible|available)\b.*|maximum\b.*", heading)


def is_skills_heading(heading: str) -> bool:
    return _match_heading("(skill|topic|standard|concept|objective|tag|kc)s?", heading)


def is_student_heading(heading: str) -> bool:
    summary = rf"{_SUMMARY}|.*%.*|(.*\s)?(average|avg|median|total|correct|percent)(\s.*)?"
    is_name = _match_heading("mark", heading)  # Mark is a name
    is_summary = _match_heading(summary, heading) and not is_name
    is_key = _match_heading("(answer |marking )?key|(correct )?answers?|solutions?", heading)
    return not (is_summary or is_key or is_maxima_heading(heading) or is_skills_heading(heading))
