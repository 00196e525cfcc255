"""Scheduling and caching the leaderboard's cells. A cell is one model on one log; each fold is
written to disk as soon as it is scored."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from graphkt import storage
from graphkt.evaluation.bootstrap import compute_bootstrap_auc, draw_bootstrap_weights
from graphkt.evaluation.devices import has_only_built_in_code
from graphkt.evaluation.result import format_leak_flags
from graphkt.evaluation.run_cache import RunCache, RunRecord, ScoredRun, get_model_key
from graphkt.evaluation.splits import Split, iter_rotating_folds
from graphkt.evaluation.workers import run_in_workers
from graphkt.leaderboard.fits import SCORED, Budget, FoldTask, describe_failure, warm_up
from graphkt.log import Log
from graphkt.log.folds import DEFAULT_FOLD_COUNT
from graphkt.model import Model
from graphkt.training.concurrency import Job, assign_gpu, run_jobs
from graphkt.utils.logging import log_info, quiet


class DatasetSplits:
    """One log's splits, which all models share."""

    def __init__(self, name: str, train: Log, test: Log, budget: Budget) -> None:
        self.name = name

        def limit_answers(log: Log, max_answers: int | None) -> Log:
            return log if max_answers is None else log.sample(max_answers, budget.seed)

        test, max_train = limit_answers(test, budget.max_test), budget.max_train
        max_valid = max_train and max(max_train // (DEFAULT_FOLD_COUNT - 1), 1)
        self.splits = [
            Split(limit_answers(part, max_train), test, valid and limit_answers(valid, max_valid))
            for part, _, valid in iter_rotating_folds(train, test, budget.folds, budget.seed)
        ]
        self.digests = [
            storage.compute_digest([*split, test.held_questions]) for split in self.splits
        ]
        scored = budget.protocol.get_scored_mask(test)
        self.correct, self.student = test.correct[scored], test.student[scored]
        self.student_count = len(np.unique(self.student))
        self.weights = draw_bootstrap_weights(test.num_students, budget.seed)

    def resample_auc(self, probabilities: np.ndarray) -> np.ndarray:
        return compute_bootstrap_auc(self.correct, probabilities, self.student, self.weights)


class CellStore:
    """The cells in `output_directory`, which several processes may fit concurrently. If it is None,
    they are in the temporary cache, from which only an interrupted run resumes.

    User code may have changed since a fold was stored. So its first fold is always fitted again,
    and that fit's predictions are a part of the other folds' keys.
    """

    def __init__(
        self, output_directory: Path | None, models: Mapping[str, Model], budget: Budget
    ) -> None:
        self.models = models
        self.model_keys = {name: get_model_key(model) for name, model in models.items()}
        self.budget = budget
        self.run_cache = RunCache(output_directory and output_directory / "cells")
        if output_directory is not None:
            self.run_cache.directory.mkdir(parents=True, exist_ok=True)
        self.new_records: dict[tuple[str, str, int], RunRecord] = {}  # by log, model and fold
        self.fingerprints: dict[tuple[str, str], tuple[str, np.ndarray]] = {}  # by log and model

    def load_records(self, dataset: DatasetSplits, name: str) -> list[RunRecord]:
        """Return the stored records of model `name`, in fold order. Only the last can be
        unscored."""
        records = []
        for record in takewhile(bool, self._iter_records(dataset, name)):
            records.append(record)
            if record["status"] != SCORED:
                break
        return records

    def find_scored_folds(self, dataset: DatasetSplits, name: str) -> dict[int, RunRecord]:
        """Return the scored records by fold index. An interrupted concurrent run may leave gaps."""
        records = enumerate(self._iter_records(dataset, name))
        scored = {fold: record for fold, record in records if record.get("status") == SCORED}
        return {} if 0 not in scored and self._needs_first_fold(dataset, name) else scored

    def _needs_first_fold(self, dataset: DatasetSplits, name: str) -> bool:
        """Whether the other folds depend on the first, for their settings or their keys."""
        return self.budget.count_trials(self.models[name]) > 1 or self._has_user_code(dataset, name)

    def _has_user_code(self, dataset: DatasetSplits, name: str) -> bool:
        train, test, _ = dataset.splits[0]
        return not has_only_built_in_code(self.models[name], train, test)

    def _iter_records(self, dataset: DatasetSplits, name: str) -> Iterator[RunRecord]:
        """Yield each fold's stored record, or an empty one."""
        is_verified = (dataset.name, name) in self.fingerprints
        can_resume = is_verified or not self._has_user_code(dataset, name)
        for fold in range(len(dataset.splits)):
            record = self.new_records.get((dataset.name, name, fold), {})
            if can_resume and not record:
                run = self.run_cache.load(self._get_key(dataset, name, fold))
                record = run.record if run else {}
            yield record

    def fit_cell(self, dataset: DatasetSplits, name: str) -> None:
        """Fit the missing and failed folds of model `name` in this process, unless another process
        holds the lock."""
        with ExitStack() as locks:
            if self._acquire_lock(dataset, name, locks):
                for is_second_batch in (False, True):
                    self._fit_folds(dataset, name, self._list_tasks(dataset, name, is_second_batch))

    def fit_cells_in_workers(self, datasets: Iterable[DatasetSplits], n_jobs: int | None) -> None:
        """As `fit_cell`, for all models on `datasets`. Only this process accesses the cache."""
        with ExitStack() as locks:
            cells = [(dataset, name) for dataset in datasets for name in self.models]
            cells = [cell for cell in cells if self._acquire_lock(*cell, locks)]
            for is_second_batch in (False, True):
                batch = [
                    (*c, task) for c in cells for task in self._list_tasks(*c, is_second_batch)
                ]
                for index, run in run_in_workers((t.run_in_worker for *_, t in batch), n_jobs):
                    dataset, name, task = batch[index]
                    self._save_run(dataset, name, task.fold, run)
                    _log_outcome(dataset, name, task.fold, run.record)

    def _acquire_lock(self, dataset: DatasetSplits, name: str, locks: ExitStack) -> bool:
        """Add the cell's lock to `locks`. Return False if another process holds it."""
        if self.run_cache.is_temporary or self._has_user_code(dataset, name):
            return True  # this process could not rely on another's results
        digest = storage.compute_digest(self._get_key(dataset, name, 0))
        # The system frees the lock of a process that is killed.
        with suppress(Timeout):
            locks.enter_context(FileLock(self.run_cache.directory / f"{digest}.lock", timeout=0))
            return True
        return False

    def _list_tasks(
        self, dataset: DatasetSplits, name: str, is_second_batch: bool
    ) -> list[FoldTask]:
        """Return the unscored folds of one batch. The second has those that depend on fold 0."""
        scored = self.find_scored_folds(dataset, name)
        folds = [fold for fold in range(len(dataset.splits)) if fold not in scored]
        needs_first_fold = self._needs_first_fold(dataset, name)
        folds = [fold for fold in folds if (needs_first_fold and fold > 0) == is_second_batch]
        if is_second_batch and 0 not in scored:
            return []
        settings = scored[0]["settings"] if 0 in scored else {}
        model = self.models[name]
        return [
            FoldTask(model, dataset.splits[fold], fold, settings, self.budget) for fold in folds
        ]

    def _fit_folds(self, dataset: DatasetSplits, name: str, tasks: list[FoldTask]) -> None:
        if not tasks:
            return
        uncollected_folds = [task.fold for task in tasks]

        def run_task(task: FoldTask, gpus: list[int]) -> RunRecord:
            with quiet():
                run = task.fit_and_score(gpus)
            self._save_run(dataset, name, task.fold, run)
            return run.record

        def iter_jobs() -> Iterator[Job[RunRecord]]:
            warm_up(self.models[name])
            gpus = tasks[0].find_gpus()
            for task in tasks:
                if task.is_search:  # its trials are the concurrent jobs
                    yield Job(partial(run_task, task, gpus))
                else:
                    yield Job(partial(run_task, task, []), assign_gpu(gpus, task.fold))

        def collect_record(record: RunRecord) -> None:
            _log_outcome(dataset, name, uncollected_folds.pop(0), record)

        try:
            run_jobs(iter_jobs(), collect_record)
        except Exception as error:  # one model's failure must not stop the other cells
            failure = describe_failure(error)
            self._save_run(dataset, name, uncollected_folds[0], failure)
            collect_record(failure.record)

    def _save_run(self, dataset: DatasetSplits, name: str, fold: int, run: ScoredRun) -> None:
        record = run.record
        if record["status"] == SCORED:
            resampled = dataset.resample_auc(run.probabilities)
            record = record | {"resampled": resampled, "scored_students": dataset.student_count}
            if fold == 0 and self._has_user_code(dataset, name):
                settings = json.dumps(record["settings"], default=str)
                self.fingerprints[dataset.name, name] = settings, run.probabilities
        self.new_records[dataset.name, name, fold] = record
        self.run_cache.save(
            self._get_key(dataset, name, fold), ScoredRun(record, run.probabilities)
        )

    def _get_key(self, dataset: DatasetSplits, name: str, fold: int) -> list[object]:
        """Return the cache key. It includes the first fold's data, which selects the settings."""
        budget, model = self.budget, self.models[name]
        data = [dataset.digests[0], dataset.digests[fold]]
        search_key = [budget.count_trials(model), budget.seed, repr(budget.protocol)]
        fixed = sorted(budget.fixed.keys() & model.get_params().keys())
        fingerprint = self.fingerprints.get((dataset.name, name))
        return [data, self.model_keys[name], fixed, search_key, fingerprint]


def format_seconds(seconds: float) -> str:
    """Format `seconds` with two significant digits, or as an integer from 10 on."""
    return f"{seconds:.0f}" if float(f"{seconds:.2g}") >= 10 else f"{seconds:#.2g}"


def _log_outcome(dataset: DatasetSplits, name: str, fold: int, record: RunRecord) -> None:
    if record["status"] == SCORED:
        settings = json.dumps(record["settings"]) if record["settings"] else "the default settings"
        score = f"AUC {record['auc']:.4f}{format_leak_flags(record)}"
        outcome = f"{score} ({format_seconds(record['seconds'])} s) with {settings}"
    else:
        outcome = f"{record['status']}: {record['error']}"
    log_info(f"{dataset.name}, {name}, fold {fold + 1}: {outcome}")
