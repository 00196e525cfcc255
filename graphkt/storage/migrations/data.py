"""Upgrades of logs, and of the hashes of training answers."""

import numpy as np

from graphkt.storage.tree import Tree, Upgrades


def _upgrade_log_1(keys: dict[str, Tree]) -> dict[str, Tree]:
    """Version 1 had one flag for whether labels were known. Now -1 marks each unknown one."""
    keys = dict(keys)
    if not keys.pop("labelled"):
        lengths = np.diff(keys["offsets"])
        target_starts = (keys["offsets"][:-1] + keys["history"]).repeat(lengths)
        is_target = np.arange(lengths.sum()) >= target_starts
        keys["correct"] = np.where(is_target, np.int8(-1), keys["correct"])
    return keys


UPGRADES: Upgrades = {
    ("Log", 1): _upgrade_log_1,
    ("Log", 2): lambda keys: keys | {"edits": None},  # it could not hold a user's graph
    # Version 1 did not record which student answered which question.
    ("Seen", 1): lambda keys: keys | {"outcome_offsets": None, "outcomes": None},
}
