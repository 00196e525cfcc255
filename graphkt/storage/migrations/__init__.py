"""Upgrades of older files, as pure functions on the stored tree. They import no class, and spell
out the constants of their release, so that later changes to the code cannot affect them."""

from graphkt.storage.migrations import data, features, models
from graphkt.storage.tree import Record, Tree, map_records

FORMAT_VERSION = 7
_UPGRADES = data.UPGRADES | features.UPGRADES | models.UPGRADES


def upgrade_tree(tree: Tree, kind: str, format_version: int) -> Tree:
    """Return `tree`, from a file of this `kind` and `format_version`, in the current format."""
    if format_version == 1 and kind == "model":
        tree = models.upgrade_format_1_model(tree)
    elif format_version == 1 and kind == "learner":
        tree = models.upgrade_format_1_learner(tree)
    if format_version <= 2 and kind == "model":
        tree = models.upgrade_format_2_model(tree)
    if format_version <= 5 and kind == "model":
        tree = models.upgrade_format_5_model(tree)
    return tree if format_version == FORMAT_VERSION else map_records(tree, _upgrade_record)


def _upgrade_record(record: Record) -> Record:
    while upgrade := _UPGRADES.get((record.tag, record.version)):
        keys = map_records(upgrade(record.keys), _upgrade_record)  # it may have added records
        record = Record(record.tag, record.version + 1, keys)
    return record
