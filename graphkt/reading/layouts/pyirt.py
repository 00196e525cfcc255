"""py-irt's JSON Lines: {"subject_id": ..., "responses": {question: answer, ...}} on each line."""

import re

import pyarrow as pa

from graphkt.data.ids import as_id
from graphkt.errors import DataError
from graphkt.reading.document import Document
from graphkt.reading.layouts.base import Layout, ReshapedTable
from graphkt.reading.layouts.common.sequences import expand_sequences
from graphkt.reading.layouts.matrix import reshape_unordered

_RESPONSES = re.compile(r'"responses"\s*:\s*\{')
_FIRST_KEY = re.compile(r'[\s\[]*\{\s*"(subject_id|responses)"')


def _can_read(document: Document) -> bool:
    return bool(_FIRST_KEY.match(document.text_prefix) and _RESPONSES.search(document.text_prefix))


def _reshape_responses(document: Document) -> ReshapedTable:
    students, questions, answers = [], [], []
    for location, record in document.json_values.items():
        match record:
            case {"subject_id": student, "responses": dict(responses)}:
                students.append(as_id(student))
                questions.append(list(responses))
                answers.append(list(map(as_id, responses.values())))
            case _:
                problem = 'lacks a "subject_id", or "responses" by question'
                raise DataError(f"{document.path}, {location} {problem}")
    list_type = pa.list_(pa.string())
    lists = {"question": pa.array(questions, list_type), "correct": pa.array(answers, list_type)}
    locate = list(document.json_values).__getitem__
    table = expand_sequences(str(document.path), locate, {"student": students}, lists)
    table.notes.append("read as py-irt's responses")
    return reshape_unordered(table, document.options)


PYIRT = Layout("py-irt", _can_read, _reshape_responses)
