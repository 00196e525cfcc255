"""Three lines per student (DKT, DKVMN) or four (AKT, GIKT): a header line, ids and answers."""

import io
import re
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphkt.errors import DataError, Hint, Option
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common import sequences, skill_copies
from graphkt.reading.layouts.common.sequences import LineBlocks
from graphkt.reading.options import ReadOptions
from graphkt.reading.table import Table
from graphkt.reading.values import cells
from graphkt.utils.logging import format_count

_SEPARATOR = re.compile(r" *[,;\t] *| +")
_MAX_TITLE_LINES = 10
_STUDENT_HEADER = re.compile(r'"?\d+([,;\t" ]+\d+)?[,;\t" ]*')
_MAX_HEADER_CELLS = 2
_SAMPLE_STUDENT_COUNT = 20
_MIN_PURITY = 0.75  # below 1, since a question may be listed under several skills


def _count_title_lines(document: Document) -> int | None:
    """Return the number of lines above the first student's header, or None without a header."""
    first_lines = sequences.iter_nonblank_lines(io.StringIO(document.text_prefix, newline=None))
    for index, (_, line) in enumerate(islice(first_lines, _MAX_TITLE_LINES)):
        if line.lstrip('"')[:1].isdecimal():
            return index if _STUDENT_HEADER.fullmatch(line) else None
    return None


def _can_read(lines_per_student: int, document: Document) -> bool:
    title_count = _count_title_lines(document)
    if title_count is None:
        return False
    stop = title_count + lines_per_student * _SAMPLE_STUDENT_COUNT
    sample_lines = islice(sequences.iter_nonblank_lines(document.iter_lines()), title_count, stop)
    rows = [_normalize_separators(line).split(",") for _, line in sample_lines]
    starts = range(0, len(rows) - lines_per_student + 1, lines_per_student)
    blocks = [rows[start : start + lines_per_student] for start in starts]
    answers = {answer for block in blocks for answer in block[-1]}
    is_table = len(set(map(len, rows))) == 1
    has_headers = all(len(header) <= _MAX_HEADER_CELLS for header in rows[::lines_per_student])
    aligned_count = sum(len(set(map(len, lists))) == 1 for _, *lists in blocks)
    has_answers = 0 < len(answers) <= 2
    return has_headers and aligned_count > len(blocks) / 2 and has_answers and not is_table


def _read_table(document: Document, *roles: str) -> Table:
    """Read the answers. `roles` names the lines between a student's header and their labels."""
    title_count = _count_title_lines(document) or 0
    blocks = LineBlocks.from_document(document, len(roles) + 2, skip=title_count)
    blocks = replace(blocks, lines=[_normalize_separators(line) for line in blocks.lines])
    line_roles = enumerate((*roles, "correct"), 1)
    lists = {role: sequences.split_cells(blocks.get_lines(index)) for index, role in line_roles}
    students = _parse_student_ids(blocks, lists["correct"])
    students = students or sequences.generate_student_ids(document, len(lists["correct"]))
    table = sequences.expand_sequences(
        blocks.source, blocks.describe_location, {"student": students}, lists
    )
    if title_count:
        table.notes.append(f"left out {format_count(title_count, 'line')} above the first student")
    return table


def _normalize_separators(line: str) -> str:
    is_plain = not any(character in line for character in ';\t "')
    return line if is_plain else _SEPARATOR.sub(",", line.replace('"', "")).rstrip(",")


def _parse_student_ids(blocks: LineBlocks, answers: pa.ListArray) -> list[str] | None:
    """Return the ids in the students' headers, or None if these hold only counts.

    A header is a count, an id, an id and a count, or a serial number and an id.
    """
    headers = [line.split(",") for line in blocks.get_lines(0)]
    last_cells = [header[-1] for header in headers]
    if np.mean(np.array(last_cells) == sequences.get_list_lengths(answers).astype(str)) <= 0.5:
        return last_cells
    blocks.check_counts(last_cells, answers)
    return [header[0] for header in headers] if min(map(len, headers)) > 1 else None


def _reshape_three_lines(document: Document) -> ReshapedTable:
    table = _read_table(document, "question")
    table.columns["skills"] = table.columns["question"]
    table.notes.append("read as three lines a student; each id is both a question and a skill")
    return ReshapedTable(table, ReadOptions(sequences.get_named_roles(table), repeats="attempts"))


def _reshape_four_lines(questions_first: bool | None, document: Document) -> ReshapedTable:
    table = _read_table(document, "question", "skills")
    columns = table.columns
    if questions_first is None:
        questions_first = _has_questions_first(table)
    if not questions_first:
        columns["question"], columns["skills"] = columns["skills"], columns["question"]
    order = "questions, then skills" if questions_first else "skills, then questions"
    table.notes.append(f"read as four lines a student, with {order}")
    _decode_answers(table)
    repeats = skill_copies.infer_repeats(table, document.options.repeats)
    return ReshapedTable(table, ReadOptions(sequences.get_named_roles(table), repeats=repeats))


def _has_questions_first(table: Table) -> bool:
    """Infer the order of the id lines: a question determines its skill, but not the reverse."""
    lines = {name: cells.parse_codes(table, name) for name in ("question", "skills")}
    pair_counts = pd.DataFrame(lines).value_counts()
    purities = [pair_counts.groupby(name).max().sum() / len(table) for name in lines]
    if max(purities) < _MIN_PURITY:
        raise DataError(
            f"{table.source} has four lines a student, but neither list of ids determines the "
            "other.",
            Hint(
                "Pass {} if questions come first, or {} if skills do.",
                Option("layout", "akt"),
                Option("layout", "gikt"),
            ),
        )
    return bool(purities[0] >= purities[1])


def _decode_answers(table: Table) -> None:
    """Decode GIKT's two labels, which it numbers after all skills and questions."""
    codes = pc.unique(table.columns["correct"]).to_pylist()
    if len(codes) != 2 or not all(map(str.isdecimal, codes)):
        return
    wrong, right = sorted(codes, key=int)
    questions = cells.cast_to_floats(table.columns["question"])
    if int(right) == int(wrong) + 1 and questions is not None and int(wrong) > questions.max():
        table.columns["correct"] = pc.equal(table.columns["correct"], right).cast(pa.int8())
        table.notes.append(f"the answer {wrong} is wrong and {right} is right, as in GIKT")


THREE_LINES = Layout("three-lines", partial(_can_read, 3), _reshape_three_lines)
FOUR_LINES = Layout("four-lines", partial(_can_read, 4), partial(_reshape_four_lines, None))
AKT = Layout("akt", lambda document: False, partial(_reshape_four_lines, True))
GIKT = Layout("gikt", lambda document: False, partial(_reshape_four_lines, False))
