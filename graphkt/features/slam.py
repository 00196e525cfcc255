"""SLAM features of a learner's timing and path. They use no label, so a blind part has them too."""

from dataclasses import dataclass

import numpy as np

from graphkt.data.ids import as_labels, hash_ids
from graphkt.features.dense.names import find_feature_indices
from graphkt.features.keyed_sums import KeyedSums, NamedColumns
from graphkt.features.sparse.fields import FieldInputs
from graphkt.features.student_sums import Keys, running_sums
from graphkt.storage import storable

# SLAM's rules allow `time`, though it is known only after the answer.
_PACE = ("time", "days", "exercise_index")
QUANTITIES = (*_PACE, "exercise_length", "token_index", "tree_depth", "head_offset", "dependents")
_TEXTS = ("word", "prompt")
EXPOSURES = ("student", *_TEXTS, "lesson", "format")
COLUMNS = {*QUANTITIES, *_TEXTS, "lesson", "format", "client", "session"}
_RESIDUAL_NAMES = tuple(f"{name} surprise" for name in _PACE)
_MEANS = (*_RESIDUAL_NAMES, "listening")
_SUMMARIES = ("count", "days since", "last slowness", "extra slowness", "mean time surprise")
# Stored in files: renaming one needs a migration, adding or moving one does not.
NAMES = (
    *QUANTITIES,
    *_RESIDUAL_NAMES,
    "usual log time",
    *(f"{name} length" for name in _TEXTS),
    *(f"same student: {name}" for name in _SUMMARIES),
    *(f"same student: mean {name}" for name in _MEANS[1:]),
    *(f"same {exposure}: {name}" for exposure in EXPOSURES[1:] for name in _SUMMARIES),
)
_KEY_MULTIPLIER = 31  # files store the keys, so it must not change


@storable("HabitConstants", 1, "groupings max_pace decays exposure_prior")
@dataclass(frozen=True)
class SlamConstants:
    """The constants that define the features. A prior is a pseudo-count of answers."""

    groupings: dict[tuple[str, ...], float]  # columns from coarse to fine, with their priors
    max_pace: float
    decays: dict[str, float]  # of each running sum, in the order of a student's memory
    exposure_prior: float

    def __post_init__(self) -> None:
        find_feature_indices(self.decays, available=["count", "last day", "last slowness", *_MEANS])


CONSTANTS = SlamConstants(
    groupings={
        ("format", "client", "session"): 1e-3,
        ("word", "format"): 3.0,
        ("prompt", "format"): 3.0,
    },
    max_pace=120.0,
    decays={"count": 1.0, "last day": 0.0, "last slowness": 0.0, **dict.fromkeys(_MEANS, 1.0)},
    exposure_prior=1.0,
)


@storable("Habits", 2, "usual names constants", usual="baselines")
@dataclass(frozen=True, eq=False)
class SlamFeatures:
    """Features relative to each exercise group's mean time, day and position in the lesson."""

    baselines: list[KeyedSums]  # for each grouping: the residuals of the coarser ones
    names: list[str]
    constants: SlamConstants

    def __post_init__(self) -> None:
        find_feature_indices(self.names, available=NAMES)

    @classmethod
    def fit(cls, inputs: FieldInputs) -> "SlamFeatures":
        baselines = []
        residuals = _compute_log_pace(inputs, CONSTANTS)
        for columns, prior in CONSTANTS.groupings.items():
            keys = _compute_keys(inputs, *columns)
            values = {name: np.nan_to_num(residuals[name]) for name in _PACE}
            values |= {f"{name} count": ~np.isnan(residuals[name]) for name in _PACE}
            baselines.append(KeyedSums.from_rows(keys, values, inputs.log.is_target))
            residuals = _subtract_baseline(residuals, baselines[-1][keys], prior)
        return cls(baselines, list(NAMES), CONSTANTS)

    def compute_residuals(self, inputs: FieldInputs) -> NamedColumns:
        """Return the residuals of each exercise's log time, day and position in the lesson."""
        residuals = _compute_log_pace(inputs, self.constants)
        groupings = self.constants.groupings.items()
        for baseline, (columns, prior) in zip(self.baselines, groupings, strict=True):
            sums = baseline[_compute_keys(inputs, *columns)]
            residuals = _subtract_baseline(residuals, sums, prior)
        return {f"{name} surprise": values for name, values in residuals.items()}

    def compute_features(self, inputs: FieldInputs) -> np.ndarray:
        """Return `[rows, names]`: features of each exercise and of similar previous steps."""
        features = {name: inputs.parse_numbers(name) for name in QUANTITIES}
        features |= self.compute_residuals(inputs)
        slowness = features["time surprise"]
        features["usual log time"] = np.log1p(features["time"]) - slowness
        for name in _TEXTS:
            texts = as_labels(inputs.get_column(name))
            features[f"{name} length"] = np.array([*map(len, texts.ids), np.nan])[texts.codes]
        increments = {name: features[name] for name in _RESIDUAL_NAMES}
        increments["count"] = np.ones(len(slowness))
        increments["last day"] = features["days"]
        increments["last slowness"] = slowness
        increments["listening"] = _compute_keys(inputs, "format") == _hash_names(["listen"])
        columns = [increments[name] for name in self.constants.decays]
        values = np.nan_to_num(np.column_stack(columns))
        for exposure in EXPOSURES:
            sums = self._sum_history(inputs, exposure, values)
            has_history = sums["count"] > 0
            weight = sums["count"] + self.constants.exposure_prior
            summary = {f"mean {name}": sums[name] / weight for name in _MEANS}
            summary["count"] = sums["count"]
            elapsed_days = features["days"] - sums["last day"]
            summary["days since"] = np.where(has_history, elapsed_days, np.nan)
            summary["last slowness"] = np.where(has_history, sums["last slowness"], np.nan)
            summary["extra slowness"] = slowness - summary["mean time surprise"]
            features |= {f"same {exposure}: {name}": column for name, column in summary.items()}
        return np.stack([features[name] for name in self.names], 1, dtype=np.float32)

    def _sum_history(self, inputs: FieldInputs, exposure: str, values: np.ndarray) -> NamedColumns:
        """Return the running sums over previous steps with the same value in column `exposure`."""
        keys = Keys.from_single_key(_compute_keys(inputs, exposure))
        decay = np.array([*self.constants.decays.values()], float)
        memory = (inputs.state or {}).get(exposure)
        sums, inputs.new_state[exposure] = running_sums(
            inputs.log, keys, values, decay, memory, horizon=inputs.log.step_start
        )
        return dict(zip(self.constants.decays, sums.T, strict=True))


def _compute_log_pace(inputs: FieldInputs, constants: SlamConstants) -> NamedColumns:
    limit = constants.max_pace
    return {name: np.log1p(inputs.parse_numbers(name).clip(0, limit)) for name in _PACE}


def _subtract_baseline(pace: NamedColumns, sums: NamedColumns, prior: float) -> NamedColumns:
    return {name: pace[name] - sums[name] / (sums[f"{name} count"] + prior) for name in _PACE}


def _hash_names(names: list[str]) -> np.ndarray:
    return hash_ids(names).view(np.int64)


def _compute_keys(inputs: FieldInputs, *columns: str) -> np.ndarray:
    key = np.zeros(len(inputs.log.question), np.int64)
    for name in columns:
        labels = as_labels(inputs.get_column(name))
        key = _KEY_MULTIPLIER * key + _hash_names([*labels.ids, ""])[labels.codes]
    return key
