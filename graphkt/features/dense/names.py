"""Lookup of stored features by name, so that a later release can add or reorder features."""

from collections.abc import Iterable

import numpy as np

from graphkt.errors import StoredFileError


def find_feature_indices(names: Iterable[str], available: Iterable[str]) -> np.ndarray:
    """Return the index of each of a fitted model's `names` in this release's `available`."""
    index_by_name = {name: index for index, name in enumerate(available)}
    try:
        return np.array([index_by_name[name] for name in names], np.int64)
    except KeyError as error:
        raise StoredFileError(
            f"the model reads the feature {error}, which this release lacks: upgrade graphkt"
        ) from None
