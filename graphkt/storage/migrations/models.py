"""Upgrades of whole models and learners' states."""

import json
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from graphkt.storage.migrations.features import list_read_columns, upgrade_fitted_attributes
from graphkt.storage.tree import (
    Record,
    Tree,
    Upgrades,
    compute_tree_digest,
    encode_text,
    map_records,
)


def upgrade_format_1_model(model: Record) -> Record:
    fitted = dict(model.keys["fitted"])
    added = fitted.pop("added_", {})
    # Format 1 stored no identity: its learners hold this digest of the model.
    identity = compute_tree_digest([model.tag.removeprefix("user."), fitted])
    if "trained_" in fitted and "weights_" in fitted and isinstance(fitted["trained_"], np.ndarray):
        fitted = _extract_embedding(fitted, model.keys["settings"])
    if added:
        fitted["added_"] = _build_catalog(added)
    fitted["columns_"] = None if model.tag.startswith("user.") else list_read_columns(model)
    model = replace(model, keys=model.keys | {"fitted": fitted, "identity": identity})
    return map_records(
        _convert_irt_to_fm(model) if model.tag == "IRT" else model, _upgrade_estimator_1
    )


def _convert_irt_to_fm(model: Record) -> Record:
    """In format 1, IRT was a logistic regression on the student and the question."""
    regression = {"features": ["student", "question"], "rank": 0, "link": "logit"}
    unused = {"sweeps": 200, "draws": 40, "device": None}
    settings = regression | unused | model.keys["settings"]
    return Record("FM", model.version, model.keys | {"settings": settings})


def _upgrade_estimator_1(record: Record) -> Record:
    if not {"settings", "fitted"} <= record.keys.keys():
        return record
    fitted = upgrade_fitted_attributes(record.tag, record.keys["fitted"])
    if "table.weight" in fitted.get("weights_", ()) and "encoder_" in fitted:  # a DeepFM
        fitted = fitted | {"deep_input_scale_": 0.1}
    if record.tag == "PEBG" and fitted:
        fitted = fitted | {"encoder_": _build_type_encoder(fitted["catalog_"])}
    return Record(record.tag, 2, {"identity": None} | record.keys | {"fitted": fitted})


def _build_type_encoder(catalog: Record) -> Record:
    """In format 1, PEBG encoded only the question type, one-hot, and stored no encoder."""
    types = catalog.keys["attributes"].get("question_type")
    parts = {}
    if types is not None and (types.keys["codes"] >= 0).any():
        parts["question_type"] = Record("OneHot", 1, {"values": types.keys["ids"]})
    return Record("AttributeEncoder", 1, {"parts": parts})


def _extract_embedding(fitted: dict[str, Tree], settings: dict[str, Tree]) -> dict[str, Tree]:
    """Move the embedding's attributes, which a format 1 sequence model held, to `embedding_`."""
    fitted = dict(fitted)
    attributes: dict[str, Tree] = {"counts_": fitted["counts_"]}
    seed = settings.get("seed", 0)
    if "by_set_" in fitted:
        tag, params = "IdEmbedding", {"unit": settings["embedding"]}
        attributes["by_set_"] = fitted.pop("by_set_")
    elif "pretrained_" in fitted:
        attributes["vectors_"] = fitted.pop("pretrained_")
        attributes["difficulty_"] = fitted.pop("difficulty_", None)
        attributes["difficulty_scale_"] = 3.0
        has_difficulty = attributes["difficulty_"] is not None
        tag = "Pretrained"
        params = {"finetune": settings["finetune"], "difficulty": has_difficulty, "seed": seed}
    elif "coordinates_" in fitted:
        attributes["coordinates_"] = fitted.pop("coordinates_")
        has_coordinates = "co_practice" not in settings["without"]
        tag = "CoPractice"
        params = {"coordinates": has_coordinates, "dropout": settings["dropout"], "seed": seed}
    elif "hinge" in settings:
        tag, params = "Hierarchy", {"hinge": settings["hinge"]}
    else:  # a user-defined encoder, which was a table over the questions or their sets of skills
        table = fitted["weights_"].get("encoder.table.weight", ())
        attributes["by_set_"] = len(table) != len(fitted["counts_"])
        tag, params = "IdEmbedding", {"unit": "skill" if attributes["by_set_"] else "question"}
    if "embedding" in settings and "head.easiness.weight" in fitted["weights_"]:
        fitted["hidden_layer_"] = "head.mix.weight" in fitted["weights_"]
    return fitted | {"embedding_": Record(tag, 1, {"settings": params, "fitted": attributes})}


def upgrade_format_1_learner(learner: dict[str, Tree]) -> Record:
    """In format 1, a head's state was one array, and did not count the answers."""

    def upgrade_state(state: dict[str, Tree], answer_count: int) -> dict[str, Tree]:
        is_built_in = state.keys() in ({"head"}, {"head", "answers", "memory", "question"})
        if not (is_built_in and isinstance(state["head"], np.ndarray)):
            return state
        return state | {"head": {"memory": state["head"], "position": np.array([answer_count])}}

    answer_count = learner["num_answers"]
    states = {
        "state": upgrade_state(learner["state"], answer_count),
        "before_step": upgrade_state(
            learner["before_step"], answer_count - len(learner["step_rows"])
        ),
    }
    return Record("Learner", 1, learner | states)


def _build_ids(names: Iterable[str]) -> Record:
    return Record("Ids", 1, {"names": encode_text(json.dumps(list(names)))})


def _index_names(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _build_catalog(descriptions: dict[str, tuple[tuple[str, ...], str]]) -> Record:
    """Build a catalog from `descriptions`: each question's skills and type."""
    skills = _index_names(skill for tags, _ in descriptions.values() for skill in tags)
    types = _index_names(type_id for _, type_id in descriptions.values() if type_id)
    lists = [sorted({skills[skill] for skill in tags}) for tags, _ in descriptions.values()]
    codes = np.array([types.get(type_id, -1) for _, type_id in descriptions.values()], np.int32)
    keys = {
        "questions": _build_ids(descriptions),
        "skills": _build_ids(skills),
        "offsets": np.cumsum([0, *map(len, lists)]),
        "tags": np.array([skill for tags in lists for skill in tags], np.int32),
        "skill_names": {},
        "attributes": {
            "question_type": Record("Labels", 1, {"codes": codes, "ids": _build_ids(types)})
        },
    }
    return Record("Catalog", 1, keys)


def upgrade_format_2_model(model: Record) -> Record:
    return map_records(model, _upgrade_logistic_2)


def _upgrade_logistic_2(record: Record) -> Record:
    """In format 2, LogisticKT stored only the diagonal of its precision, in `posterior_`."""
    fitted = dict(record.keys.get("fitted", {}))
    if not {"evidence_", "posterior_"} <= fitted.keys():
        return record
    coefficients, diagonal = fitted.pop("posterior_")
    fitted |= {"coefficients_": coefficients, "precision_": np.diag(diagonal)}
    return replace(record, keys=record.keys | {"fitted": fitted})


def upgrade_format_5_model(model: Record) -> Record:
    return map_records(model, _upgrade_user_head_5)


def _upgrade_user_head_5(record: Record) -> Record:
    """Up to format 5, `batch.ids.skills` counted from 1, and a user's weights may depend on it."""
    fitted = record.keys.get("fitted", {})
    if not (record.tag.startswith("user.") and {"embedding_", "weights_"} <= fitted.keys()):
        return record
    return replace(record, keys=record.keys | {"fitted": fitted | {"first_skill_index_": 1}})


def _upgrade_learner_2(keys: dict[str, Tree]) -> dict[str, Tree]:
    """Version 2 had no outcomes and no abilities. Loading estimates both with the model."""
    question_count = len(json.loads(keys["met"].keys["names"].tobytes()))
    return keys | {"outcomes": np.zeros(question_count, np.int8), "abilities": None}


def _upgrade_learner_3(keys: dict[str, Tree]) -> dict[str, Tree]:
    """Version 3 had no answer ids, and only its abilities had the time of the last answer."""
    clock_column = 2
    abilities = keys["abilities"]
    last_time = np.nan if abilities is None else float(abilities["general"][0, clock_column])
    answer_ids = {"answer_ids": np.zeros(0, np.uint64), "answer_checks": np.zeros(0, np.uint16)}
    return keys | answer_ids | {"last_time": last_time}


def _upgrade_learner_4(keys: dict[str, Tree]) -> dict[str, Tree]:
    """In version 4, equal timestamps formed no step, so the state before them was not stored."""
    seconds_per_day = 86_400
    last_time = float(keys["last_time"])
    has_time_of_day = last_time % seconds_per_day > 0
    keys = keys | {"has_time_of_day": has_time_of_day, "epoch_unit": "", "checksums": []}
    if has_time_of_day and not keys["step"]:
        keys |= {"step": f" {last_time!r}", "before_step": None}
    return keys


UPGRADES: Upgrades = {
    ("Learner", 1): lambda keys: keys | {"attributed": None},
    ("Learner", 2): _upgrade_learner_2,
    ("Learner", 3): _upgrade_learner_3,
    ("Learner", 4): _upgrade_learner_4,
}
