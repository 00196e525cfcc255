"""The forms of `tune`'s `space`, each converted to a function of the trial."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from graphkt.errors import ArgumentError, SettingError
from graphkt.evaluation.samplers import Settings, SpaceFunction

Space = Mapping[str, object] | SpaceFunction
_TAIL_PROBABILITY = 1e-6  # is cut from each end of a SciPy distribution, where it may be infinite


def as_space_function(space: Space) -> SpaceFunction:
    """Return `space` as a function that returns at least one setting, or else raises."""

    def suggest_settings(trial: Any) -> Settings:
        if isinstance(space, Mapping):
            settings = {name: _suggest_value(trial, name, values) for name, values in space.items()}
        else:
            settings = space(trial)
        if not (isinstance(settings, Mapping) and settings):
            raise SettingError(f"space must give a dict of at least one setting, got {settings!r}")
        if invalid_names := [name for name in settings if not isinstance(name, str)]:
            raise ArgumentError(f"each name in space must be text, got {invalid_names[0]!r}")
        return dict(settings)

    return suggest_settings


def _suggest_value(trial: Any, name: str, values: Any) -> object:
    """Draw the setting `name` from `values`: a list, a range, or a distribution."""
    from optuna import distributions

    if isinstance(values, distributions.CategoricalDistribution):
        return trial.suggest_categorical(name, values.choices)
    if isinstance(values, distributions.FloatDistribution | distributions.IntDistribution):
        is_integer = isinstance(values, distributions.IntDistribution)
        suggest = trial.suggest_int if is_integer else trial.suggest_float
        return suggest(name, values.low, values.high, step=values.step, log=values.log)
    if hasattr(values, "ppf"):  # of SciPy; drawing the quantile preserves the order for TPE
        value = values.ppf(trial.suggest_float(name, _TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY))
        return int(value) if hasattr(values, "pmf") else float(value)
    if isinstance(values, tuple) and [isinstance(value, Real) for value in values] == [True, True]:
        raise SettingError(
            f"space[{name!r}] is {values!r}, which may mean two choices or an interval: pass "
            f"{list(values)!r}, or a distribution such as scipy.stats.loguniform"
        )
    choices = values.tolist() if isinstance(values, np.ndarray) else values
    if not (isinstance(choices, list | tuple | range) and choices):
        raise SettingError(
            f"space[{name!r}] must be a non-empty list or range, or a distribution of SciPy or "
            f"Optuna, got {values!r}"
        )
    if isinstance(choices, range):
        return choices[trial.suggest_int(name, 0, len(choices) - 1)]
    # By index, since Optuna's choices cannot be lists or estimators.
    return choices[trial.suggest_categorical(name, range(len(choices)))]
