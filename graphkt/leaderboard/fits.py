"""Fitting and scoring one fold of a leaderboard's cell, in this process or in a worker."""

import platform
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch

from graphkt.base.params import serialize_settings
from graphkt.datasets import Simulated
from graphkt.errors import GraphKTError
from graphkt.evaluation.comparison_runner import score_run
from graphkt.evaluation.devices import find_model_gpus
from graphkt.evaluation.protocol import NEXT_STEP, EvaluationProtocol
from graphkt.evaluation.run_cache import ScoredRun
from graphkt.evaluation.samplers import RandomSampler, Settings
from graphkt.evaluation.search import fit_clone, run_search
from graphkt.evaluation.splits import Split
from graphkt.model import Model
from graphkt.training.concurrency import assign_gpu, use_gpu
from graphkt.utils.logging import quiet

# A record's `status`. Unless it is SCORED, the only other field is `error`.
SCORED, REFUSED, FAILED = "scored", "refused", "failed"
_warmed_up_keys: set[str] = set()


@dataclass(frozen=True)
class Budget:
    """The limits on trials, folds and answers of every cell, and its scoring protocol."""

    trials: int
    folds: int | None = None
    max_train: int | None = None
    max_test: int | None = None
    protocol: EvaluationProtocol = NEXT_STEP
    fixed: Mapping[str, object] = field(default_factory=dict)  # settings that no search changes
    seed: int = 0

    def count_trials(self, model: Model) -> int:
        """Return `trials`, or 1 if `model` has no `search_space`."""
        return 1 if type(model).search_space is Model.search_space else self.trials


@dataclass(frozen=True)
class FoldTask:
    """Fold 0 searches for settings. The other folds are fitted with the `settings` it found."""

    model: Model
    split: Split
    fold: int
    settings: Settings
    budget: Budget

    @property
    def is_search(self) -> bool:
        return self.fold == 0 and self.budget.count_trials(self.model) > 1

    def find_gpus(self) -> list[int]:
        return find_model_gpus(self.model, self.split.train, self.split.test)

    def run_in_worker(self) -> ScoredRun:
        """Return a failure as a record, since an exception would cancel the other cells."""
        try:
            warm_up(self.model)
            gpus = self.find_gpus()
            with use_gpu(assign_gpu(gpus, self.fold)):
                return self.fit_and_score(gpus)
        except Exception as error:
            return describe_failure(error)

    def fit_and_score(self, gpus: list[int]) -> ScoredRun:
        """A search runs its trials concurrently on `gpus`, if there are any."""
        model, budget, split = self.model, self.budget, self.split
        start = time.perf_counter()
        trials: list[dict[str, object]] = [] if self.fold else [{"settings": {}, "score": None}]
        if self.is_search:
            sampler = RandomSampler(model, budget.seed, budget.fixed)
            fitted, trials = run_search(
                model, sampler, budget.trials, split, budget.protocol, gpus=gpus, skip_failures=True
            )
        else:
            fitted = fit_clone(model, self.settings, split)
        fit_end = time.perf_counter()
        with use_gpu(fitted.gpu):
            run = score_run(fitted, split, budget.protocol, self.fold, allow_seen=False)
            machine = _describe_machine(fitted.model)
        record = run.record | {
            "status": SCORED,
            "settings": fitted.settings,
            "trials": trials,
            "train_answers": len(split.train),
            "search_seconds": fit_end - start if trials else 0.0,
            "scoring_seconds": time.perf_counter() - fit_end,
            "machine": machine,
        }
        return ScoredRun(record, run.probabilities)


def describe_failure(error: Exception) -> ScoredRun:
    status = REFUSED if isinstance(error, GraphKTError) else FAILED
    return ScoredRun({"status": status, "error": f"{type(error).__name__}: {error}"}, np.zeros(0))


def warm_up(model: Model) -> None:
    """Fit `model` on a tiny log once a process, so that no timing includes imports or compiling."""
    if (key := f"{type(model)} {serialize_settings(model)}") in _warmed_up_keys:
        return
    _warmed_up_keys.add(key)
    overrides: Settings = {"max_epochs": 1} if "max_epochs" in model.get_params() else {}
    with quiet(), suppress(Exception):  # a persistent error is raised again by the cell's fit
        log = Simulated(students=20, questions=10, skills=3, answers=10).log
        train, valid = log.split()
        fit_clone(model, overrides, Split(train, log, valid)).model.probabilities(log)


def _describe_machine(model: Model) -> str:
    instructions = torch.backends.cpu.get_cpu_capability()
    cpu = f"{platform.machine()} {instructions}, threads: {torch.get_num_threads()}"
    if torch.cuda.is_available() and model.get_params().get("device", "cpu") != "cpu":
        return f"{torch.cuda.get_device_name()}; {cpu}"
    return cpu
