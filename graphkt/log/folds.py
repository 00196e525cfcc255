"""Assignment of students to cross-validation folds, at random or from pyKT's `fold` column."""

import numpy as np

from graphkt.data.ids import as_labels
from graphkt.errors import SettingError
from graphkt.log.log import Log

DEFAULT_FOLD_COUNT = 5
TEST_FOLD = -1


def assign_folds(log: Log, fold_count: int, seed: int) -> np.ndarray:
    """Return each student's random fold in `range(fold_count)`. Sizes differ by at most 1."""
    return np.argsort(log.permute_students(seed)) % fold_count


def read_fold_column(log: Log) -> np.ndarray | None:
    """Return each student's fold from the column `fold` of `log`.

    Returns None unless every student has a non-negative integer or `TEST_FOLD` there.
    """
    column = log.column("fold")
    if column is None:
        return None
    column_folds = as_labels(column)[log.offsets[:-1]].to_strings()
    is_valid = all(str(fold).isdecimal() or fold == str(TEST_FOLD) for fold in column_folds)
    return column_folds.astype(int) if is_valid else None


def assign_training_folds(train: Log, fold_count: int, seed: int) -> np.ndarray:
    """Return each student's fold from the column `fold`, or else at random.

    The column is ignored if it puts a student of `train` in `TEST_FOLD`.
    """
    column_folds = read_fold_column(train)
    if column_folds is not None and TEST_FOLD not in column_folds:
        return column_folds
    if not 2 <= fold_count <= train.num_students:
        raise SettingError(
            f"folds must be from 2 to {train.num_students}, the number of training students, "
            f"got {fold_count}"
        )
    return assign_folds(train, fold_count, seed)
