"""Upgrades of fitted features."""

import re

from graphkt.storage.tree import Record, Tree, Upgrades, map_records

_COLUMN_FIELDS = ("Category", "Each", "Number", "Bins")
_POST_ANSWER_COLUMN = re.compile(
    r"response_time|time|hint.*|attempt_count|.*duration.*", re.IGNORECASE
)
_SLAM_COLUMNS = (
    "time days exercise_index exercise_length token_index tree_depth head_offset dependents "
    "word prompt lesson format client session"
)

# Format 1 held features and sums by their positions in these lists.
_SCOPES = ("all", "skills", "skill set", "question", "question type", "nearest ids", "nearby ids")
_SUMMARIES = (
    "any answers", "log answers", "log wins", "log fails", "ability", "slow residual",
    "quick residual", "last residual", "recent wins", "last difficulty", "log answers since",
    "log time since",
)  # fmt: skip
_DENSE_FEATURE_NAMES = (
    "asked: difficulty", "asked: difficulty without neighbours", "asked: difficulty of its skills",
    "asked: doubt about it", "asked: log training answers",
    "audience: usual ability", "audience: usual log answers",
    "audience: usual log answers on the skill set",
    "time: usual log response time",
    "transitions: log count", "transitions: share", "transitions: share × last residual",
    "transitions: co-residual", "transitions: co-residual × last residual",
    *(f"{scope}: {summary}" for scope in _SCOPES for summary in _SUMMARIES),
)  # fmt: skip
_RESPONDENT_FEATURES = ("all: ability", "all: log answers", "skill set: log answers")
_HISTORY_CONSTANTS = {
    "decays": {
        "answers": 1.0, "wins": 1.0, "residual": 1.0, "information": 1.0, "slow_residual": 0.9,
        "quick_residual": 0.7, "last_residual": 0.0, "recent_wins": 0.5, "last_difficulty": 0.0,
        "last_position": 0.0, "last_time": 0.0,
    },
    "residual_scale": 1.15, "ability_precision": 1.5, "sitting_seconds": 600.0,
    "time_offset": 1e12, "bank_widths": (6, 40), "grids": 3,
}  # fmt: skip
_USAGE_CONSTANTS = {
    "mean_prior": 3.0, "share_prior": 2.0, "co_residual_prior": 20.0, "co_residual_scale": 25.0,
    "max_slowness": 3.0, "question_bits": 29,
}  # fmt: skip
_EXPOSURES = ("word", "prompt", "lesson", "format")
_EXPOSURE_STATS = ("count", "days since", "last slowness", "extra slowness", "mean time surprise")
_SLAM_FEATURE_NAMES = (
    "time", "days", "exercise_index", "exercise_length", "token_index", "tree_depth",
    "head_offset", "dependents", "time surprise", "days surprise", "exercise_index surprise",
    "usual log time", "word length", "prompt length",
    *(f"same student: {name}" for name in _EXPOSURE_STATS),
    "same student: mean days surprise", "same student: mean exercise_index surprise",
    "same student: mean listening",
    *(f"same {exposure}: {name}" for exposure in _EXPOSURES for name in _EXPOSURE_STATS),
)  # fmt: skip
_SLAM_CONSTANTS = {
    "groupings": {
        ("format", "client", "session"): 1e-3, ("word", "format"): 3.0, ("prompt", "format"): 3.0,
    },
    "max_pace": 120.0,
    "decays": {
        "count": 1.0, "last day": 0.0, "last slowness": 0.0, "time surprise": 1.0,
        "days surprise": 1.0, "exercise_index surprise": 1.0, "listening": 1.0,
    },
    "exposure_prior": 1.0,
}  # fmt: skip


def list_read_columns(tree: Tree) -> list[str]:
    columns = []

    def collect_columns(record: Record) -> None:
        if record.tag in _COLUMN_FIELDS:
            columns.append(record.keys["name"])
        elif record.tag == "Habits":
            columns.extend(_SLAM_COLUMNS.split())

    map_records(tree, collect_columns)
    return list(dict.fromkeys(columns))


def _upgrade_feature_encoder_1(keys: dict[str, Tree]) -> dict[str, Tree]:
    """Version 1 did not record which columns are known only after the answer."""
    columns = list_read_columns(keys["fields"])
    return keys | {"hindsight": [name for name in columns if _POST_ANSWER_COLUMN.fullmatch(name)]}


def _upgrade_difficulty_2(keys: dict[str, Tree]) -> dict[str, Tree]:
    """Version 2 stored no sums and no answer count. An answer has an information of about 0.2."""
    information = (keys["doubt"] ** -2.0 - keys["spread"] ** -2).clip(0).sum()
    return keys | {"sums": None, "by_neighbours": None, "answers": int(information / 0.2)}


def _add_column_names(record: Record, *names: str) -> Record:
    """Return a version 1 `KeyedSums` with the column `names`, which only its owner knows."""
    return Record("Tally", 2, record.keys | {"names": list(names)})


def _list_feature_names(keys: dict[str, Tree]) -> list[str]:
    return [_DENSE_FEATURE_NAMES[column] for column in keys["columns"]]


def _upgrade_evidence_1(keys: dict[str, Tree]) -> dict[str, Tree]:
    """Version 1 held its features by index, and no constants."""
    by_question = ("answers", *_RESPONDENT_FEATURES, "timed answers", "log time")
    centre_names = (*_RESPONDENT_FEATURES, "log time")
    usage = {
        "questions": _add_column_names(keys["questions"], *by_question),
        "transitions": _add_column_names(keys["transitions"], "answers", "co-residual"),
        "centres": dict(zip(centre_names, keys["centre"].tolist(), strict=True)),
        "timed": keys["timed"],
        "constants": Record("UsageConstants", 1, _USAGE_CONSTANTS),
    }
    statistics = {name: keys[name] for name in ("plain", "refined", "cells")} | {
        "usage": Record("Usage", 1, usage),
        "history_constants": Record("HistoryConstants", 1, _HISTORY_CONSTANTS),
        "outcome_residual_scale": 2.0,
        "topics": None,
    }
    return {
        "statistics": Record("Statistics", 2, statistics),
        "names": _list_feature_names(keys),
        **dict(zip(["low", "high", "mean", "std"], keys["scaling"], strict=True)),
    }


def _upgrade_evidence_2(keys: dict[str, Tree]) -> dict[str, Tree]:
    scales = {name: keys[name] for name in ("names", "low", "high", "mean", "std")}
    return {"statistics": keys["statistics"], "scales": Record("Scales", 1, scales)}


def _upgrade_slam_features_1(keys: dict[str, Tree]) -> dict[str, Tree]:
    """Version 1 held neither names nor constants."""
    sums = ("time", "days", "exercise_index", "time count", "days count", "exercise_index count")
    return {
        "usual": [_add_column_names(record, *sums) for record in keys["usual"]],
        "names": list(_SLAM_FEATURE_NAMES),
        "constants": Record("HabitConstants", 1, _SLAM_CONSTANTS),
    }


def upgrade_fitted_attributes(tag: str, fitted: dict[str, Tree]) -> dict[str, Tree]:
    """Upgrade the `fitted` attributes of a format 1 estimator, but not the records among them."""
    may_be_ensemble = tag == "SLAMEnsemble" or tag.startswith("user.")  # or a subclass of it
    if not may_be_ensemble or not {"machine_", "evidence_", "habits_", "trees_"} <= fitted.keys():
        return fitted
    fields = fitted["machine_"].keys["fitted"]["encoder_"].keys["names"]
    inputs = ["FM logit", *(f"FM term {index}: {name}" for index, name in enumerate(fields))]
    inputs += _list_feature_names(fitted["evidence_"].keys)
    if fitted["habits_"] is not None:
        inputs += [f"habits: {name}" for name in _SLAM_FEATURE_NAMES]
    return fitted | {"tree_inputs_": inputs, "tree_share_": 0.7}


UPGRADES: Upgrades = {
    ("Bins", 1): lambda keys: keys | {"count": 12},
    ("Difficulty", 1): lambda keys: keys | {"attributes": None},
    ("Difficulty", 2): _upgrade_difficulty_2,
    ("Embedding", 1): lambda keys: {name: keys[name] for name in ("by_question", "by_skill")},
    ("Evidence", 1): _upgrade_evidence_1,
    ("Evidence", 2): _upgrade_evidence_2,
    ("FeatureEncoder", 1): _upgrade_feature_encoder_1,
    ("Habits", 1): _upgrade_slam_features_1,
    ("Number", 1): lambda keys: keys | {"clip": 6.0},
    ("Statistics", 1): lambda keys: keys | {"topics": None},
    ("Statistics", 2): lambda keys: keys | {"contexts": None, "outcomes": None},
    ("Statistics", 3): lambda keys: keys | {"memory": None},
}
