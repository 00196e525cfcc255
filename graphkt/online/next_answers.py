"""Batch prediction of future answers after a history, without learners."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from graphkt.base.predictor import PinnedFit
from graphkt.log import Log
from graphkt.online.steps import contains_time_of_day, drop_last_steps
from graphkt.online.timestamps import validate_query_timestamps
from graphkt.reading.query_pairs import read_pairs, to_pairs_source
from graphkt.reading.sources import Source
from graphkt.utils.logging import format_count, log_info


def predict_next_answers(
    fit: PinnedFit, history: Log, pairs: Source | Iterable[object], read_options: Mapping[str, Any]
) -> pd.DataFrame:
    """Implement `Model.predict_next`."""
    source = to_pairs_source(pairs, history.students)
    query, rows, has_steps = read_pairs(source, history.students, **read_options)
    for index, question in enumerate(query.catalog.questions):
        if not (fit.questions.has_question(question) or question in history.catalog.questions):
            description = query.catalog.describe_question(index)
            fit.questions.validate_new_question(question, description if any(description) else None)
    if new := [student for student in query.students if student not in history.students]:
        log_info(
            f"{format_count(len(new), 'student')} without a history will be treated as new, such "
            f"as {new[0]!r}"
        )
    is_tied = validate_query_timestamps(query, history)
    table = fit.model.predict(query.after(history, repeats="attempts"))
    if is_tied.any() and not has_steps and contains_time_of_day(history):
        prefixes = drop_last_steps(history)
        tied = query.in_catalog(history.catalog.union(query.catalog))
        if prefixes.num_students:
            tied = tied.after(prefixes, repeats="attempts")
        table.loc[is_tied, "probability"] = fit.model.probabilities(tied)[tied.is_target][is_tied]
    table = table.drop(columns="correct").iloc[rows]
    if query.source is None:
        return table
    return table.set_axis(query.source[rows].build_result_index())
