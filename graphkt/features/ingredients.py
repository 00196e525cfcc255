"""The groups of features that an ablation can exclude with `without=`."""

from collections.abc import Collection
from typing import Literal, get_args

from graphkt.features.dense import history
from graphkt.features.dense.extractor import FORGETTING_NAMES, list_feature_names

Ingredient = Literal[
    "cross_fitting", "history", "co_practice", "bank_order", "momentary_ability", "audience",
    "transitions", "time", "contexts", "outcomes", "forgetting",
]  # fmt: skip
INGREDIENTS = get_args(Ingredient)
# A feature belongs to a group if its name contains one of these substrings.
_SUBSTRINGS = {
    "history": (*history.NAMES, "context:", *FORGETTING_NAMES),
    "bank_order": (" ids",),
    "audience": ("audience:",),
    "transitions": ("transitions:",),
    "time": (" time", *FORGETTING_NAMES),
    "contexts": ("context:",),
    "outcomes": ("outcomes:",),
    "forgetting": FORGETTING_NAMES,
}


def select_feature_names(without: Collection[str]) -> list[str]:
    """Return the names of the dense features that are in none of the groups `without`."""
    substrings = [substring for group in without for substring in _SUBSTRINGS.get(group, ())]
    return [name for name in list_feature_names() if not any(part in name for part in substrings)]
