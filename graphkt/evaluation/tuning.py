"""`tune`: a hyperparameter search with Optuna, on validation students only."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import pandas as pd

from graphkt.arguments import Count, Natural, Positive, ProperShare, checked
from graphkt.errors import SettingError
from graphkt.evaluation.devices import find_model_gpus
from graphkt.evaluation.samplers import Settings, TPESampler, suggest_default_settings
from graphkt.evaluation.search import clone_with_settings, run_search
from graphkt.evaluation.spaces import Space, as_space_function
from graphkt.evaluation.splits import Split
from graphkt.log import Log
from graphkt.model import Model


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`: the best `settings`, and a `model` with them, fitted on the whole log.

    `score` is their validation AUC. As the best of many it is too high, so report a test score.
    `trials` has a row for each trial, with its score and its value of each searched setting.
    """

    model: Model
    settings: dict[str, object]
    score: float
    trials: pd.DataFrame = field(repr=False)


@checked
def tune(
    model: Model,
    log: Log,
    trials: Count = 20,
    *,
    space: Space | None = None,
    validation: ProperShare = 0.2,
    timeout: Positive | None = None,
    seed: Natural = 0,
) -> Tuning:
    """Search for settings with Optuna. The first trial has `model`'s current settings.

    On a CUDA device, a built-in model's trials run concurrently: the first 10, then 5 at a time.

    Args:
        log: The training part. A fraction `validation` of it is held out, as it was itself split.
        space: A dict from names, such as "lr" or "embedding__dim", to lists, ranges, or
            distributions of SciPy or Optuna; or a function from an Optuna trial to a dict of
            settings. By default, the `search_space` of `model` and of its embedding.
        timeout: Start no trial after this many seconds.
    """
    try:
        import optuna
    except ImportError as error:
        raise SettingError(
            "tuning needs Optuna: install graphkt's `tune` extra, or `pip install optuna`"
        ) from error
    space_function = (
        partial(suggest_default_settings, model) if space is None else as_space_function(space)
    )
    split = Split(*log.split(validation, log.split_by, seed, log.split_blind))
    gpus = find_model_gpus(model, log)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        # A separate draw raises before any fit if the space is invalid, and gives its names.
        example_settings = TPESampler(space_function, seed).sample_settings(1)
        clone_with_settings(model, example_settings)
        sampler = TPESampler(space_function, seed)
        rows = run_search(model, sampler, trials, split, gpus=gpus, timeout=timeout).trials
    finally:
        optuna.logging.set_verbosity(verbosity)
    names = dict.fromkeys(chain(example_settings, *(row["settings"] for row in rows)))
    used_settings = [_get_used_settings(model, row["settings"], names) for row in rows]
    table = pd.DataFrame(used_settings, columns=list(names), dtype=object)
    # A column keeps the object dtype if a trial used None, which would otherwise become NaN.
    table = table.apply(lambda column: column if column.isna().any() else column.infer_objects())
    scores = [row["score"] for row in rows]
    table.insert(0, "score", scores)
    best_index = scores.index(max(scores))
    best_model = clone_with_settings(model, rows[best_index]["settings"]).fit(log)
    return Tuning(best_model, used_settings[best_index], scores[best_index], table)


def _get_used_settings(model: Model, overrides: Settings, names: Iterable[str]) -> Settings:
    """Return the values of those `names` that `model` has once `overrides` are applied."""
    values = clone_with_settings(model, overrides).get_params()
    return {name: values[name] for name in names if name in values}
