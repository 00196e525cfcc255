"""Reading of delivered answers as a history, in which an `answer_id` counts once."""

import numpy as np
import pandas as pd

from graphkt.data.source_rows import NO_ANSWER_ID
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.online.answer_ids import find_id_column, hash_id_column
from graphkt.reading import read_log
from graphkt.reading.sources import Source
from graphkt.utils import ragged
from graphkt.utils.logging import format_count, log_info


def read_history(history: Log | Source) -> Log:
    """Return `history` as a log. A `Log` is unchanged, so that its learners match `predict`."""
    if isinstance(history, Log):
        return history
    if not (isinstance(history, pd.DataFrame) and find_id_column(map(str, history.columns))):
        log = read_log(history)
        if not find_id_column(log.columns):
            return log
    return _drop_repeated_ids(read_log(history, repeats="attempts"))


def _drop_repeated_ids(log: Log) -> Log:
    ids = hash_id_column(log, exact=True)
    if ids is None:
        return log
    student = log.student
    order = np.lexsort((ids, student))
    is_first = ragged.mark_run_starts(student[order], ids[order]) | (ids[order] == NO_ANSWER_ID)
    repeats, firsts = order[~is_first], order[ragged.find_run_starts(is_first)][~is_first]
    if not len(repeats):
        return log
    differs = log.question[repeats] != log.question[firsts]
    differs |= log.correct[repeats] != log.correct[firsts]
    if differs.any():
        name = log.students[student[repeats[differs]]][0]
        raise DataError(
            f"{log.name}: student {name!r} has different answers under one answer_id. Each needs "
            "a unique id. If the column holds the option chosen, rename it to option."
        )
    omitted = format_count(len(repeats), "row")
    log_info(f"{log.name}: left out {omitted} whose answer_id came before")
    rows = np.delete(np.arange(len(ids)), repeats)
    lengths = np.bincount(student[rows])
    return log.select_rows(np.arange(log.num_students), lengths, rows, log.history)
