"""The hyperparameter search loop of `tune` and the leaderboard."""

import math
import time
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from sklearn.base import clone

from graphkt import metrics
from graphkt.errors import GraphKTError
from graphkt.evaluation.protocol import NEXT_STEP, EvaluationProtocol
from graphkt.evaluation.samplers import Sampler, Settings
from graphkt.evaluation.splits import Split
from graphkt.model import Model
from graphkt.training.concurrency import Job, assign_gpu, run_jobs
from graphkt.utils.logging import log_info, quiet

_TrialRow = dict[str, Any]  # `settings` and `score`; after a skipped failure, also `error`


class TimedFit(NamedTuple):
    model: Model
    settings: Settings  # the overrides
    seconds: float
    gpu: int | None = None  # that holds its cached predictor, if a concurrent trial fitted it


class SearchResult(NamedTuple):
    best_fit: TimedFit
    trials: list[_TrialRow]


_TrialOutput = tuple[int, _TrialRow, TimedFit | None, str]  # index, row, fit and metric name


def clone_with_settings(model: Model, settings: Settings) -> Model:
    """Return a clone of `model` with copies of `settings`, which nested names then cannot alter."""
    return clone(model).set_params(**clone(settings, safe=False))  # type: ignore[no-any-return]


def fit_clone(model: Model, settings: Settings, split: Split, gpu: int | None = None) -> TimedFit:
    """Fit a clone of `model` with `settings` on `split`. `gpu` is only recorded.

    The clone learns no weight or statistic from `split.valid`.
    """
    start = time.perf_counter()
    model = clone_with_settings(model, settings)
    if split.valid is None:
        model = model.fit(split.train)
    else:
        if "refit" in model.get_params():
            model.set_params(refit=False)
        model = model._fit_copy(split.train, split.valid, stop_only=True)
    return TimedFit(model, settings, time.perf_counter() - start, gpu)


def run_search(
    model: Model,
    sampler: Sampler,
    trial_count: int,
    split: Split,
    protocol: EvaluationProtocol = NEXT_STEP,
    *,
    gpus: Sequence[int] = (),
    timeout: float | None = None,
    skip_failures: bool = False,
) -> SearchResult:
    """Fit `model` with each trial's settings, and score it on `split.valid`, or else `split.test`.

    Args:
        gpus: If not empty, the trials of a batch run concurrently on these.
        timeout: Start no trial but the first after this many seconds.
        skip_failures: Record a `GraphKTError` of any trial but the first, instead of raising it.
    """
    valid = split.test if split.valid is None else split.valid
    scored = protocol.get_scored_mask(valid)
    deadline = time.monotonic() + (timeout or math.inf)
    rows: list[_TrialRow] = []
    best_fit: TimedFit | None = None
    best_score = -math.inf

    def is_timed_out(index: int) -> bool:
        return index > 0 and time.monotonic() >= deadline

    def run_trial(index: int, settings: Settings) -> _TrialOutput | None:
        if is_timed_out(index):  # while it waited for a worker
            return None
        try:
            with quiet():
                fit = fit_clone(model, settings, split, assign_gpu(gpus, index))
                probabilities = protocol.predict_scored(fit.model, valid, scored)
            metric, score = metrics.selection_score(valid.correct[scored], probabilities)
        except GraphKTError as error:  # settings that diverge, or are incompatible
            if index == 0 or not skip_failures:
                raise
            return index, {"settings": settings, "score": None, "error": str(error)}, None, ""
        return index, {"settings": settings, "score": score}, fit, metric

    def collect_output(output: _TrialOutput | None) -> None:
        nonlocal best_fit, best_score
        if output is None:
            return
        index, row, fit, metric = output
        rows.append(row)
        if fit is None:
            return
        score, settings = row["score"], fit.settings or "the given settings"
        progress = f"trial {index + 1} of {trial_count}"
        log_info(f"{progress}: validation {metric} {score:.4f} with {settings}")
        sampler.record_score(index, score)
        if best_fit is None or score > best_score:
            best_fit, best_score = fit, score

    for start, stop in pairwise([*sampler.get_batch_starts(trial_count, bool(gpus)), trial_count]):
        if is_timed_out(start):
            break
        # The whole batch is sampled before any score is recorded, so timing cannot change it.
        jobs = [
            Job(partial(run_trial, index, sampler.sample_settings(index)), assign_gpu(gpus, index))
            for index in range(start, stop)
        ]
        run_jobs(jobs, collect_output)
    assert best_fit is not None
    return SearchResult(best_fit, rows)
