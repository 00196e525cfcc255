"""The columns of a log that a head reads for each answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphkt.arguments import find_closest_name, require
from graphkt.data.attributes import OneHot, Scaling, convert_attribute
from graphkt.data.ids import Labels, is_vectors
from graphkt.data.post_answer_columns import find_post_answer_columns
from graphkt.errors import DataError, LeakError
from graphkt.log import Log
from graphkt.storage import storable
from graphkt.utils.logging import log_info

_CONSTANT = Scaling(centre=0.0, scale=1.0, clip=0.0)  # encodes every value as 0


@storable("ColumnInputs", 1, "features answers")
@dataclass(frozen=True, eq=False)
class ColumnInputs:
    """The encoder of each column that is known before the answer, and of each known after it."""

    features: dict[str, Scaling | OneHot]
    answers: dict[str, Scaling | OneHot]

    @classmethod
    def fit(cls, log: Log, features: Sequence[str], answers: Sequence[str]) -> "ColumnInputs":
        require("feature_columns", features, Sequence[str])
        require("answer_columns", answers, Sequence[str])
        if leaking := find_post_answer_columns(features, log):
            raise LeakError(
                f"feature_columns has {leaking[0]!r}, which is known only after an answer and "
                "would reveal its label. List it in answer_columns."
            )
        return cls(*({n: _fit_column(log, n) for n in names} for names in (features, answers)))

    @property
    def feature_dim(self) -> int:
        return sum(encoder.width for encoder in self.features.values())

    @property
    def answer_dim(self) -> int:
        return 1 + sum(encoder.width for encoder in self.answers.values())

    def encode_features(self, log: Log, others: np.ndarray | None) -> np.ndarray | None:
        """Return `others`, the embedding's features, followed by those of the columns."""
        return _append_columns(others, log, self.features) if self.features else others

    def encode_answers(self, log: Log) -> np.ndarray:
        return _append_columns(log.correct[:, None], log, self.answers)


NO_COLUMNS = ColumnInputs({}, {})


def _fit_column(log: Log, name: str) -> Scaling | OneHot:
    if name == "timestamp":
        raise DataError("a head reads the column 'timestamp' as batch.times; do not list it")
    if name not in log.columns:
        problem = f"the head reads the column {name!r}, which {log.name} lacks"
        if closest := find_closest_name(name, log.columns, min_similarity=0.8):
            raise DataError(f"{problem}; did you mean {closest!r}?")
        log_info(f"{problem}, so it is always 0")
        return _CONSTANT
    column = convert_attribute(name, log.columns[name])
    if column is None or is_vectors(column):
        raise DataError(f"the column {name!r} of {log.name} holds neither numbers nor categories")
    return (OneHot.fit(column) if isinstance(column, Labels) else Scaling.fit(column)) or _CONSTANT


def _append_columns(
    first: np.ndarray | None, log: Log, encoders: dict[str, Scaling | OneHot]
) -> np.ndarray:
    """Return `first` and the encoded columns. One that `log` lacks counts as missing values."""
    blocks = [] if first is None else [first]
    for name, encoder in encoders.items():
        column = log.columns.get(name)
        shape = len(log.question), encoder.width
        blocks.append(np.zeros(shape) if column is None else encoder.transform(column))
    return np.concatenate(blocks, axis=1, dtype=np.float32)
