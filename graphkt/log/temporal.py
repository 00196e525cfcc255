"""Conversion of a log to PyG's `TemporalData`."""

import numpy as np
import torch
from torch_geometric.data import TemporalData

from graphkt.data.answers import Answers, reindex_steps
from graphkt.utils import ragged
from graphkt.utils.logging import format_count, log_info


class NamedTemporalData(TemporalData):
    """A `TemporalData` with `ids`, which is private in the store since PyG slices only tensors."""

    _ids: list[str]

    @property
    def ids(self) -> list[str]:
        """The id of each node: the students, and then the questions."""
        return self._ids


def build_temporal_data(log: Answers) -> NamedTemporalData:
    """Return an event for each row of `log`. `Log.to_temporal_data` describes the fields."""
    student, step_start, is_target = log.student, log.step_start, log.is_target
    times = _compute_event_times(log)
    order = np.argsort(times, kind="stable")
    outcomes = np.stack([log.correct == 1, log.correct == 0], axis=1)
    if log.blind:
        outcomes[is_target] = False
    integers = {
        "src": student,
        "dst": log.question.astype(np.int64) + log.num_students,
        "t": np.floor(times),
        "y": log.correct,
        "row": np.where(is_target, np.cumsum(is_target) - 1, -1),
    }
    data = NamedTemporalData(
        **{name: torch.from_numpy(v[order].astype(np.int64)) for name, v in integers.items()},
        msg=torch.from_numpy(outcomes[order].astype(np.float32)),
        step=torch.from_numpy(np.cumsum(ragged.mark_run_starts(step_start[order])) - 1),
        is_scored=torch.from_numpy(log.scored()[order]),
    )
    data._ids = [*log.students, *log.catalog.questions]
    return data


def _compute_event_times(log: Answers) -> np.ndarray:
    """Return the first timestamp of each row's step, or the step's index if any is missing."""
    times = log.times
    missing_count = len(log.question) if times is None else int(np.isnan(times).sum())
    if times is not None and not missing_count:
        return times[log.step_start]  # type: ignore[no-any-return]
    log_info(
        f"{log.name}: no timestamp for {format_count(missing_count, 'row')}, so t counts each "
        "student's steps, and does not order the answers of different students"
    )
    return reindex_steps(log.student, log.step_start)
