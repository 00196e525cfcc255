"""`compare`: fitting and scoring several models on the same splits."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphkt import storage
from graphkt.arguments import Count, Natural, ProperShare, checked, format_suggestion, require
from graphkt.data.ids import Id, Ids
from graphkt.errors import DataError, SettingError
from graphkt.evaluation.bootstrap import compute_bootstrap_auc, draw_bootstrap_weights
from graphkt.evaluation.comparison import METRICS, Comparison, RunPredictions, summarize_runs
from graphkt.evaluation.devices import find_model_gpus, has_only_built_in_code, list_estimators
from graphkt.evaluation.evaluator import evaluate_with_predictions
from graphkt.evaluation.protocol import EvaluationProtocol, ProtocolName
from graphkt.evaluation.result import format_leak_flags, get_leak_flags
from graphkt.evaluation.run_cache import RunCache, RunRecord, ScoredRun, get_model_key
from graphkt.evaluation.search import TimedFit, fit_clone
from graphkt.evaluation.splits import Run, Split, iter_runs
from graphkt.evaluation.workers import run_in_workers, uses_workers
from graphkt.log import Log
from graphkt.log.date_splits import Date
from graphkt.log.splits import SplitBy
from graphkt.model import Model
from graphkt.training.concurrency import Job, assign_gpu, run_jobs, use_gpu
from graphkt.utils.logging import log_info, quiet

Entry = Model | Callable[[Log, int], Model]
_PROVENANCE_FIELDS = ["count", "protocol", "seed", "parameters", "versions"]


@checked
def compare(
    models: Mapping[str, Entry],
    log: Log,
    folds: Count | None = None,
    *,
    seeds: Count | None = None,
    baseline: str | None = None,
    test: ProperShare | Iterable[Id] | Date | Log | None = None,
    by: SplitBy = "student",
    protocol: ProtocolName | None = None,
    ahead: Count = 1,
    first_attempts: bool = False,
    seed: Natural = 0,
    n_jobs: int | None = None,
    cache: storage.PathLike | None = None,
    allow_seen: bool = False,
) -> Comparison:
    """Fit a fresh clone of every model on the same splits, and score it on the held-out part.

    An interrupted call, made again, resumes from the fits that it finished. Code of your own
    may have changed since, so its first run is always fitted again, and the others are reused
    only if that one predicts exactly as it did.

    Without `n_jobs`, built-in models on a CUDA device are fitted concurrently, in threads. The
    `seconds` of concurrent fits overlap.

    Args:
        models: By name. In place of a model, a function `(train, run)` may return a fitted one.
        folds: Cross-validate over students. This is the default, with 5, unless `seeds`, `test` or
            `by` is given. Under pyKT's protocol, run only this many of its folds.
        seeds: Fit each model with this many seeds: on each fold, if there are folds. Otherwise
            each seed has its own split if `test` is a float.
        baseline: The name of the model that the others are tested against.
        test, by: As in `Log.split`. `test` may also be a log that is held out already.
        protocol: With "pykt", each run trains on four folds of the training students and stops
            on the fifth. All are scored on the same test students, from at most 199 earlier
            answers. The log's `fold` column gives the folds, and -1 the test students, if it can.
        ahead, first_attempts: As in `evaluate`.
        seed: Seeds the splits and the bootstrap.
        n_jobs: The number of joblib's workers, or -1 for all. They are local processes, unless
            `joblib.parallel_config` selects a cluster.
        cache: A directory that stores the finished fits' scores permanently.
        allow_seen: Accept a model that was fitted on test answers, and mark its row as leaked.
    """
    entries = {str(name): entry for name, entry in models.items()}
    check_entries(entries, baseline)
    if isinstance(test, Iterator):
        test = list(test)  # every run reads it again
    logs = [log, test] if isinstance(test, Log) else [log]
    scoring_protocol = EvaluationProtocol(protocol, ahead, first_attempts)
    runner = _Runner(entries, RunCache(cache), logs[-1].students, seed)

    def iter_tasks(names: list[str]) -> Iterator[_Task]:
        for run in iter_runs(log, folds, seeds, test, by, seed, protocol):
            data = [*run.split, run.split.test.held_questions, repr(scoring_protocol), allow_seen]
            digest = storage.compute_digest(data)
            for index, name in enumerate(names, run.number):
                yield _Task(name, entries[name], run, digest, index, scoring_protocol, allow_seen)

    if uses_workers(n_jobs):
        runner.run_in_workers(list(iter_tasks(list(entries))), n_jobs)
    else:
        gpus = {name: find_model_gpus(entry, *logs) for name, entry in entries.items()}
        # A serial job waits for an empty pool, so interleaving the two would serialise the splits.
        for is_concurrent in (True, False):
            if names := [name for name in entries if bool(gpus[name]) == is_concurrent]:
                runner.run_in_process(iter_tasks(names), gpus)
    runner.run_cache.close()
    return runner.build_comparison(baseline)


def check_entries(entries: Mapping[str, Entry], baseline: str | None) -> None:
    """Validate `entries` before any fit, so that an error in the last model wastes no fit."""
    if not entries:
        raise SettingError('models must be a dict such as {"bkt": kt.BKT()}')
    if baseline is not None and baseline not in entries:
        suggestion = format_suggestion(baseline, entries)
        raise SettingError(f"baseline must name one of the models, not {baseline!r}{suggestion}")
    for name, entry in entries.items():
        if isinstance(entry, type) or not callable(entry):
            require(f"models[{name!r}]", entry, Model)
        for part in list_estimators(entry):
            part._check_settings()
        if any(part.__sklearn_is_fitted__() for part in list_estimators(entry)):
            log_info(f"{name}: what is fitted already will be fitted afresh on each training part")


@dataclass(frozen=True)
class _Task:
    """One model in one run. It holds all that a worker needs, and never accesses the cache."""

    name: str
    entry: Entry
    run: Run
    data_digest: str
    gpu_index: int  # for `assign_gpu`
    protocol: EvaluationProtocol
    allow_seen: bool

    @property
    def has_user_code(self) -> bool:
        return not has_only_built_in_code(self.entry, self.run.split.train)

    def fit_and_score(self) -> ScoredRun:
        with quiet():
            fit = self._fit_entry()
        return score_run(fit, self.run.split, self.protocol, self.run.number, self.allow_seen)

    def fit_and_score_in_worker(self) -> ScoredRun:
        gpus = find_model_gpus(self.entry, self.run.split.train, self.run.split.test)
        with use_gpu(assign_gpu(gpus, self.gpu_index)):
            return self.fit_and_score()

    def _fit_entry(self) -> TimedFit:
        entry, run = self.entry, self.run
        if isinstance(entry, Model):
            has_seed = "seed" in entry.get_params(deep=False)
            settings: dict[str, object] = {"seed": entry.seed + run.seed_offset} if has_seed else {}
            return fit_clone(entry, settings, run.split)
        start = time.perf_counter()
        model = entry(run.split.train, run.number)
        require("what the function returned", model, Model)
        return TimedFit(model, {}, time.perf_counter() - start)


class _Runner:
    """Resumes or fits tasks, and collects their records. It stays in the calling process."""

    def __init__(
        self, entries: Mapping[str, Entry], run_cache: RunCache, students: Ids, seed: int
    ) -> None:
        self.model_keys = {name: get_model_key(entry) for name, entry in entries.items()}
        self.run_cache = run_cache
        self.students = students
        self.weights = draw_bootstrap_weights(len(students), seed)
        self.is_student_scored = np.zeros(len(students), bool)
        self.records: dict[tuple[int, str], RunRecord] = {}
        self.predictions: dict[int, RunPredictions] = {}
        # By model with user code, the predictions of its first run, as a part of the cache key.
        self.fingerprints: dict[str, np.ndarray] = {}

    def run_in_process(self, tasks: Iterable[_Task], gpus: Mapping[str, list[int]]) -> None:
        def resume_or_fit(task: _Task) -> RunRecord:
            cached_run = self._load_run(task)
            run = cached_run or task.fit_and_score()
            if cached_run is None:
                self._save_run(task, run)
            return self._build_record(task, run, is_resumed=cached_run is not None)

        jobs = (
            Job(partial(resume_or_fit, task), assign_gpu(gpus[task.name], task.gpu_index))
            for task in tasks
        )
        run_jobs(jobs, self._collect_record)

    def run_in_workers(self, tasks: list[_Task], n_jobs: int | None) -> None:
        # Later runs of user code wait for the first only if they may be in the cache.
        first_tasks = (task for task in tasks if task.run.number == 0 and task.has_user_code)
        cached_names = {t.name for t in first_tasks if self.run_cache.load(self._get_key(t))}
        for is_deferred in (False, True):
            batch = [
                t for t in tasks if (t.run.number > 0 and t.name in cached_names) == is_deferred
            ]
            self._run_batch(batch, n_jobs)

    def _run_batch(self, tasks: list[_Task], n_jobs: int | None) -> None:
        missing = []
        for task in tasks:
            if cached_run := self._load_run(task):
                self._collect_record(self._build_record(task, cached_run, is_resumed=True))
            else:
                missing.append(task)
        unsaved: dict[int, ScoredRun] = {}
        for index, run in run_in_workers((t.fit_and_score_in_worker for t in missing), n_jobs):
            unsaved[index] = run
            for unsaved_index in sorted(unsaved):  # a first run precedes those that need its key
                if self._has_key(missing[unsaved_index]):
                    self._save_run(missing[unsaved_index], unsaved.pop(unsaved_index))
            self._collect_record(self._build_record(missing[index], run, is_resumed=False))

    def _has_key(self, task: _Task) -> bool:
        return task.run.number == 0 or task.name in self.fingerprints or not task.has_user_code

    def _get_key(self, task: _Task) -> list[object]:
        run = task.run
        position = run.seed_offset if isinstance(task.entry, Model) else run.number
        fingerprint = self.fingerprints.get(task.name) if run.number else None
        return [task.data_digest, task.name, position, self.model_keys[task.name], fingerprint]

    def _load_run(self, task: _Task) -> ScoredRun | None:
        can_resume = task.name in self.fingerprints or not task.has_user_code
        return self.run_cache.load(self._get_key(task)) if can_resume else None

    def _save_run(self, task: _Task, run: ScoredRun) -> None:
        if task.run.number == 0 and task.has_user_code:
            self.fingerprints[task.name] = run.probabilities
        self.run_cache.save(self._get_key(task), run)

    def _build_record(self, task: _Task, run: ScoredRun, is_resumed: bool) -> RunRecord:
        number, test_log = task.run.number, task.run.split.test
        scored = task.protocol.get_scored_mask(test_log)
        predictions = self.predictions.setdefault(number, RunPredictions(test_log, scored, {}))
        predictions.probabilities[task.name] = run.probabilities
        student = self.students.find(test_log.students)[test_log.student[scored]]
        self.is_student_scored[student] = True
        correct = test_log.correct[scored]
        aucs = compute_bootstrap_auc(correct, run.probabilities, student, self.weights)
        fold = {} if task.run.fold is None else {"fold": task.run.fold}
        record = {"model": task.name, "run": number, **run.record, "resumed": is_resumed}
        return record | fold | {"resampled": aucs}

    def _collect_record(self, record: RunRecord) -> None:
        name, number = record["model"], record["run"]
        origin = f"; resumed from {self.run_cache.directory}" if record["resumed"] else ""
        outcome = f"AUC {record['auc']:.4f}{format_leak_flags(record)}"
        log_info(f"run {number + 1}, {name}: {outcome} ({record['seconds']:.1f} s{origin})")
        self.records[number, name] = record

    def build_comparison(self, baseline: str | None) -> Comparison:
        numbers = sorted(self.predictions)
        records = (self.records[number, name] for number in numbers for name in self.model_keys)
        table, runs = summarize_runs(records, baseline, int(self.is_student_scored.sum()))
        return Comparison(table, runs, baseline, [self.predictions[number] for number in numbers])


def score_run(
    fit: TimedFit, split: Split, protocol: EvaluationProtocol, run: int, allow_seen: bool
) -> ScoredRun:
    """Return the scores and predictions of `fit.model` on `split.test`."""
    result, probabilities = evaluate_with_predictions(
        fit.model, split.test, protocol, allow_seen=allow_seen
    )
    if result.auc is None:
        raise DataError(
            f"the held-out answers of run {run + 1} are all right or all wrong, so there is no AUC"
        )
    record = {name: getattr(result, name) for name in (*METRICS, *_PROVENANCE_FIELDS)}
    if split.valid is not None:
        record["protocol"] = f"{result.protocol}, one fold of the training students kept to stop on"
    return ScoredRun(record | {"seconds": fit.seconds} | get_leak_flags(result), probabilities)
