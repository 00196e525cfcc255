"""pyKT's data.txt: six lines per student."""

import re
from itertools import islice

from graphkt.errors import DataError
from graphkt.reading.document import Document
from graphkt.reading.layouts import pykt
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common.sequences import (
    LineBlocks,
    expand_sequences,
    iter_nonblank_lines,
    split_cells,
)

_LIST_ROLES = ("question", "skills", "correct", "timestamp", "response_time")
_LINES_PER_STUDENT = 1 + len(_LIST_ROLES)
_ABSENT = "NA"
_FIRST_LINE = re.compile(r"\s*([^\r\n]+)")
_TIMESTAMP = re.compile(r"\d{9}")
# "s17,3", or "('s17',),3" where pandas gave pyKT a tuple.
_STUDENT_HEADER = re.compile(
    r"(?:\('?(?P<in_tuple>[^,]+?)'?,\)|(?P<student>[^,]+)), *(?P<count>\d+)"
)


def _can_read(document: Document) -> bool:
    first_line = _FIRST_LINE.match(document.text_prefix)
    header = first_line and _STUDENT_HEADER.fullmatch(first_line[1].rstrip(",\t "))
    if not header:
        return False
    nonblank_lines = iter_nonblank_lines(document.iter_lines())
    lines = [line for _, line in islice(nonblank_lines, 1, _LINES_PER_STUDENT)]
    lengths = {line.count(",") + 1 for line in lines if line != _ABSENT}
    if len(lines) < len(_LIST_ROLES) or lengths != {int(header["count"])}:
        return False
    # With two answers, every line has two cells, as in other layouts: require a time or "NA".
    timestamps = lines[_LIST_ROLES.index("timestamp")]
    has_answers = re.fullmatch(r"[-\d., ]+", lines[_LIST_ROLES.index("correct")])
    is_distinctive = lengths != {2} or _ABSENT in lines or _TIMESTAMP.match(timestamps)
    return bool(has_answers and is_distinctive)


def _reshape_lines(document: Document) -> ReshapedTable:
    blocks = LineBlocks.from_document(document, _LINES_PER_STUDENT)
    students, counts = [], []
    for index, line in enumerate(blocks.get_lines(0)):
        if not (header := _STUDENT_HEADER.fullmatch(line)):
            problem = f"{line[:80]!r} is not a student's id and a count of answers"
            raise DataError(f"{blocks.source}, {blocks.describe_location(index)}: {problem}")
        students.append(header["student"] or header["in_tuple"])
        counts.append(header["count"])
    lists = {
        role: split_cells([None if line == _ABSENT else line for line in blocks.get_lines(index)])
        for index, role in enumerate(_LIST_ROLES, 1)
    }
    blocks.check_counts(counts, lists["correct"])
    table = expand_sequences(blocks.source, blocks.describe_location, {"student": students}, lists)
    table.notes.append("read as pyKT's data.txt, with six lines a student")
    return pykt.reshape_answers(table, document.options)


PYKT_TEXT = Layout("pykt-text", _can_read, _reshape_lines)
