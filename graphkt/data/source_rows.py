"""The mapping from a log's rows to the rows of the table that it was read from."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from graphkt.data.ids import Labels

NO_ANSWER_ID = np.uint64(0)


def hash_answer_ids(ids: Labels) -> np.ndarray:
    """Return a hash of each row's answer id. It must never change: learner states store it."""
    hashes = pd.util.hash_array(np.array(ids.ids.names, object), categorize=False)
    return np.append(hashes, NO_ANSWER_ID)[ids.codes]


@dataclass(frozen=True, eq=False)
class SourceRows:
    labels: pd.Index  # the table's index
    rows: np.ndarray  # for each row of the log, its position in that table
    # For each row, its `order` and a hash of its `answer_id`, by which a join detects duplicates.
    join_keys: dict[str, np.ndarray] = field(default_factory=dict)
    answer_ids: np.ndarray | None = None  # from `hash_answer_ids`, for this log's learners

    @classmethod
    def from_target_mask(cls, is_target: np.ndarray) -> "SourceRows":
        """Return the mapping to the rows of `to_frame()`, for a log without a source table."""
        return cls(pd.RangeIndex(is_target.sum()), np.cumsum(is_target) - 1)

    def __getitem__(self, rows: np.ndarray | slice) -> "SourceRows":
        join_keys = {name: values[rows] for name, values in self.join_keys.items()}
        answer_ids = None if self.answer_ids is None else self.answer_ids[rows]
        return SourceRows(self.labels, self.rows[rows], join_keys, answer_ids)

    def append_rows(self, other: "SourceRows") -> "SourceRows":
        """Return these rows, followed by those of `other`."""
        names = self.join_keys.keys() & other.join_keys.keys()
        join_keys = {name: np.append(self.join_keys[name], other.join_keys[name]) for name in names}
        ids = None
        if self.answer_ids is not None or other.answer_ids is not None:
            ids = np.concatenate([self._get_answer_ids(), other._get_answer_ids()])
        if other.labels is self.labels:
            return SourceRows(self.labels, np.concatenate([self.rows, other.rows]), join_keys, ids)
        rows = np.concatenate([self.rows, other.rows + len(self.labels)])
        return SourceRows(self.labels.append(other.labels), rows, join_keys, ids)

    def _get_answer_ids(self) -> np.ndarray:
        missing_ids = np.full(len(self.rows), NO_ANSWER_ID)
        return missing_ids if self.answer_ids is None else self.answer_ids

    def build_result_index(self) -> pd.Index:
        """Return an index by which pandas aligns a result with the table, or else raises."""
        if np.array_equal(self.rows, np.arange(len(self.labels))):
            return self.labels.set_names([None] * self.labels.nlevels)
        index = self.labels.take(self.rows).set_names([None] * self.labels.nlevels)
        if not self.labels.is_unique and (index.is_unique or index.equals(self.labels)):
            # pandas would accept this index, and pair unrelated rows that share a label.
            return pd.MultiIndex.from_arrays([index.to_flat_index()])
        return index
