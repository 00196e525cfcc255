"""The splits of a comparison: folds of students, repeated hold-outs, and pyKT's rotating folds."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from graphkt.data.ids import Id
from graphkt.errors import DataError, SettingError
from graphkt.evaluation.protocol import ProtocolName
from graphkt.log import Log
from graphkt.log.date_splits import Date
from graphkt.log.folds import DEFAULT_FOLD_COUNT, TEST_FOLD, assign_training_folds, read_fold_column
from graphkt.log.splits import DEFAULT_TEST_FRACTION, SplitBy

TestSelector = float | Iterable[Id] | Date


class Split(NamedTuple):
    train: Log
    test: Log
    valid: Log | None = None  # only for early stopping; if None, the model splits `train`


class Run(NamedTuple):
    """One split and one seed, with which every model of a comparison is fitted."""

    number: int
    split: Split
    fold: int | None
    seed_offset: int  # added to each model's own seed


def iter_runs(
    log: Log,
    folds: int | None,
    seeds: int | None,
    test: TestSelector | Log | None,
    by: SplitBy,
    seed: int,
    protocol: ProtocolName | None,
) -> Iterator[Run]:
    """Yield each run, by fold and then by seed. The parameters are those of `compare`."""
    seed_offsets = range(seeds or 1)
    if protocol == "pykt":
        if by != "student":
            raise SettingError(f"pyKT's protocol has folds of students, so {by=} does not apply")
        parts = (log, test) if isinstance(test, Log) else split_fixed_test(log, test, seed)
        splits = iter_rotating_folds(*parts, folds, seed)
    elif test is None and by == "student" and (folds is not None or seeds is None):
        splits = _iter_folds(log, folds or DEFAULT_FOLD_COUNT, seed)
    elif folds is not None:
        raise SettingError(
            f"give either folds, which are over students, or test and by; got {folds=} too"
        )
    else:
        for number, split in enumerate(_iter_holdouts(log, seed_offsets, test, by, seed)):
            yield Run(number, split, None, number)
        return
    numbers = count()
    for fold, split in enumerate(splits):
        yield from (Run(next(numbers), split, fold, offset) for offset in seed_offsets)


def _iter_holdouts(
    log: Log, runs: range, test: TestSelector | Log | None, by: SplitBy, seed: int
) -> Iterator[Split]:
    if isinstance(test, Log):
        if by != "student":
            raise SettingError(f"test is a log that is held out already, so {by=} does not apply")
        return (Split(log, test) for _ in runs)
    selector = DEFAULT_TEST_FRACTION if test is None else test
    return (Split(*split_train_test(log, selector, by, seed + run)) for run in runs)


def _iter_folds(log: Log, folds: int, seed: int) -> Iterator[Split]:
    if not 2 <= folds <= log.num_students:
        raise SettingError(
            f"folds must be between 2 and the number of students, {log.num_students:,}, not {folds}"
        )
    for students in np.array_split(log.permute_students(seed), folds):
        yield Split(*log.split(log.students[students]))


def split_train_test(log: Log, test: TestSelector, by: SplitBy, seed: int) -> tuple[Log, Log]:
    """Call `log.split`; blind if `by` is temporal and `log.split_blind` is set, as for SLAM."""
    return log.split(test, by, seed, blind=log.split_blind and by in ("time", "date"))


def split_fixed_test(log: Log, test: TestSelector | None, seed: int) -> tuple[Log, Log]:
    """Return the training and test logs: by `test`, else by the `fold` column, else at random."""
    student_folds = read_fold_column(log)
    if test is None and student_folds is not None and TEST_FOLD in student_folds:
        test = log.students[np.flatnonzero(student_folds == TEST_FOLD)]
    return log.split(DEFAULT_TEST_FRACTION if test is None else test, seed=seed)


def iter_rotating_folds(train: Log, test: Log, folds: int | None, seed: int) -> Iterator[Split]:
    """Yield a split for each of the first `folds` validation folds, or for all if it is None."""
    if train.num_students < DEFAULT_FOLD_COUNT:
        raise DataError(
            f"{train.name} has too few training students for {DEFAULT_FOLD_COUNT} folds"
        )
    student_folds = assign_training_folds(train, DEFAULT_FOLD_COUNT, seed)
    fold_ids = np.unique(student_folds)
    if len(fold_ids) == 1:
        raise DataError(f"the column fold puts all training students of {train.name} in one fold")
    if folds is not None and folds > len(fold_ids):
        raise SettingError(f"{train.name} has {len(fold_ids)} folds, so {folds} cannot be run")
    for fold in fold_ids[:folds]:
        fold_train, valid = train.split(train.students[np.flatnonzero(student_folds == fold)])
        yield Split(fold_train, test, valid)
