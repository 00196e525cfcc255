"""Delivered answers, parsed as events."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphkt.data import Labels
from graphkt.data.ids import as_id, parse_id
from graphkt.data.source_rows import NO_ANSWER_ID, hash_answer_ids
from graphkt.errors import DataError
from graphkt.online.rows import Records, Row
from graphkt.online.steps import parse_step
from graphkt.online.timestamps import get_seconds, infer_epoch_unit
from graphkt.reading.values import cells

_LABELS = dict.fromkeys(["1", *cells.CORRECT_WORDS], 1)
_LABELS |= dict.fromkeys(["0", *cells.INCORRECT_WORDS], 0)


class Event(NamedTuple):
    question: str
    correct: int
    time: float  # or NaN
    epoch_unit: str
    step: str | None  # None until `validate_events` derives it from the timestamp
    answer_id: str
    answer_hash: np.uint64
    columns: Row

    @property
    def row(self) -> Row:
        return self.columns | {"question": self.question, "correct": self.correct}


def parse_events(records: Records, rows: Sequence[Row]) -> Iterator[Event]:
    """Yield an event for each of `records`, whose further columns are already parsed as `rows`."""
    ids = [parse_id(record.get("answer_id"), "answer_id") for record in records]
    hashes = hash_answer_ids(Labels.from_strings(ids)) if any(ids) else [NO_ANSWER_ID] * len(ids)
    for record, row, answer_id, answer_hash in zip(records, rows, ids, hashes, strict=True):
        question, correct = parse_id(record["question"], "question"), record["correct"]
        label = None if pd.api.types.is_list_like(correct) else _LABELS.get(as_id(correct).lower())
        if label is None or not question:
            raise DataError(
                f"observe needs a question and True or False, not {record['question']!r} and "
                f"{correct!r}"
                + ("; pass partial credit in addition, as score=" if question else "")
            )
        seconds = get_seconds(row)
        unit = infer_epoch_unit(record.get("timestamp"), seconds)
        if answer_id:  # a model may read it as a column, too
            row = row | {"answer_id": answer_id}
        step = parse_step(record.get("step"))
        yield Event(question, label, seconds, unit, step, answer_id, answer_hash, row)
