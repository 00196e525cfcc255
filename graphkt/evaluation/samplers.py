"""The samplers that draw each trial's settings from a search space."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from graphkt.model import Model

Settings = dict[str, object]
SpaceFunction = Callable[[Any], Settings]  # of an Optuna trial, or of an object with its methods
_STARTUP_TRIALS = 10  # TPE's startup trials depend on no score, so on a GPU they form one batch
_BATCH_SIZE = 5  # of later trials on a GPU; a constant, so that the search is machine-independent
_Choice = TypeVar("_Choice")


def suggest_default_settings(model: Model, trial: Any) -> Settings:
    """Draw from `model.search_space`, and from its embedding's under names like `embedding__dim`.

    An embedding is skipped if it is pre-trained already, or if the model's space covers it.
    """
    settings = dict(model.search_space(trial))
    covered_names = {name.partition("__")[0] for name in settings}
    for name, value in model.get_params(deep=False).items():
        # Importing `QuestionEmbedding` would load torch for models that do not need it.
        if not hasattr(value, "impute_vectors") or name in covered_names:
            continue
        if not (value.pretrained and value.__sklearn_is_fitted__()):
            prefixed_trial: Any = _PrefixedTrial(trial, f"{name}__")
            nested_settings = value.search_space(prefixed_trial)
            settings |= {f"{name}__{key}": drawn for key, drawn in nested_settings.items()}
    return settings


@dataclass(frozen=True)
class _PrefixedTrial:
    """A trial whose `suggest_` methods prefix the name, so that two `dim`s are drawn separately."""

    trial: Any
    prefix: str

    def __getattr__(self, attribute_name: str) -> Any:
        attribute = getattr(self.trial, attribute_name)
        if not attribute_name.startswith("suggest_"):
            return attribute
        return lambda name, *args, **kwargs: attribute(self.prefix + name, *args, **kwargs)


class Sampler(ABC):
    """The interface that `run_search` calls. By default, no trial depends on an earlier score."""

    @abstractmethod
    def sample_settings(self, index: int) -> Settings:
        """Return the settings that trial `index` overrides. Trial 0 overrides none."""

    def get_batch_starts(self, trial_count: int, is_concurrent: bool) -> Sequence[int]:
        """Return the indices of the trials that wait for all earlier scores."""
        return [0]

    def record_score(self, index: int, score: float) -> None:  # noqa: B027  # optional
        """Receive the validation `score` of trial `index`."""


class TPESampler(Sampler):
    """Optuna's tree-structured Parzen estimator."""

    def __init__(self, space: SpaceFunction, seed: int) -> None:
        import optuna

        sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=seed)
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.space = space

    def sample_settings(self, index: int) -> Settings:
        trial = self.study.ask()
        return self.space(trial) if index else {}

    def get_batch_starts(self, trial_count: int, is_concurrent: bool) -> Sequence[int]:
        if is_concurrent:
            return [0, *range(_STARTUP_TRIALS, trial_count, _BATCH_SIZE)]
        return range(trial_count)

    def record_score(self, index: int, score: float) -> None:
        self.study.tell(index, score)


@dataclass(frozen=True)
class RandomSampler(Sampler):
    """Random search, without Optuna. The settings named in `fixed` are never overridden."""

    model: Model
    seed: int
    fixed: Collection[str] = ()

    def sample_settings(self, index: int) -> Settings:
        trial = _RandomTrial(index, self.seed)
        settings = suggest_default_settings(self.model, trial) if index else {}
        return {name: value for name, value in settings.items() if name not in self.fixed}


@dataclass(frozen=True)
class _RandomTrial:
    """The `suggest_` methods of Optuna's trial, which a `search_space` calls, with uniform draws.

    A draw depends on the setting's name alone, so models that share a setting try the same values.
    """

    number: int
    seed: int

    def _draw_uniform(self, name: str) -> float:
        return random.Random(f"{self.seed} {self.number} {name}").random()

    def suggest_categorical(self, name: str, choices: Sequence[_Choice]) -> _Choice:
        return choices[int(self._draw_uniform(name) * len(choices))]

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        if step is not None:
            return low + step * self.suggest_categorical(name, range(int((high - low) / step) + 1))
        fraction = self._draw_uniform(name)
        return low * math.pow(high / low, fraction) if log else low + (high - low) * fraction

    def suggest_int(
        self, name: str, low: int, high: int, *, step: int = 1, log: bool = False
    ) -> int:
        if log:
            return int(self.suggest_float(name, low, high + 1, log=True))
        return self.suggest_categorical(name, range(low, high + 1, step))
