"""Partitioning of a log into batches of sequences of similar length."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphkt.log.log import Log
from graphkt.utils import ragged

_JITTER = 0.4  # relative noise on the sorted lengths, so that groups differ between epochs


@dataclass(frozen=True)
class Window:
    """A range of rows for each of `students`. Some ranges may be empty."""

    group: int  # the windows of a group are consecutive in time, and pass on their state
    students: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    continues: bool  # whether the group has a later window

    def get_shard(self, rank: int, world_size: int) -> "Window":
        """Return the students of process `rank`. The longest sequence rotates among the ranks."""
        shard = slice((rank + self.group) % world_size, None, world_size)
        arrays = self.students[shard], self.starts[shard], self.stops[shard]
        return Window(self.group, *arrays, self.continues)


def plan_windows(
    log: Log, batch_size: int, max_length: int, rng: np.random.Generator | None = None
) -> list[Window]:
    """Return windows of about `batch_size` rows that cover each row once and split no step.

    A sequence longer than `max_length` spans several windows, so nothing is truncated. With `rng`,
    the groups and their order are random.
    """
    starts, stops = log.offsets[:-1], log.offsets[1:]
    lengths = stops - starts
    if len(lengths) == 1 and lengths[0] <= max_length:  # fast path for online inference
        return [Window(0, np.zeros(1, np.int64), starts, stops, continues=False)]
    jitter = 1.0 if rng is None else rng.uniform(1 - _JITTER, 1 + _JITTER, len(lengths))
    order = np.argsort(-lengths * jitter, kind="stable")
    window_counts = np.maximum((lengths + max_length - 1) // max_length, 1)
    row_counts = (lengths // window_counts)[order]  # a student's rows in one window
    cumulative_counts = np.cumsum(row_counts) - row_counts
    group_starts = np.flatnonzero(ragged.mark_run_starts(cumulative_counts // batch_size))
    windows_by_group = []
    for group, students in enumerate(np.split(order, group_starts[1:])):
        students = students[np.argsort(-lengths[students], kind="stable")]
        window_count = int(window_counts[students[0]])
        # All of a group's sequences get equally many windows, so no last window is nearly empty.
        cut_indices = np.arange(window_count + 1)[:, None]
        cuts = starts[students] + lengths[students] * cut_indices // window_count
        cuts[1:-1] = log.horizon[cuts[1:-1]]
        spans = enumerate(pairwise(cuts), 1)
        windows = [Window(group, students, *span, number < window_count) for number, span in spans]
        windows_by_group.append(windows)
    # Interleave the groups at random, keeping each group's windows in order.
    group_order = np.arange(len(windows_by_group)).repeat(list(map(len, windows_by_group)))
    if rng is not None:
        rng.shuffle(group_order)
    queues = [iter(windows) for windows in windows_by_group]
    return [next(queues[group_index]) for group_index in group_order]
