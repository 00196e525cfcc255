"""The disk cache of finished fits, from which a comparison or a leaderboard resumes."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from graphkt import storage
from graphkt.base.estimator import Estimator
from graphkt.base.params import serialize_settings
from graphkt.errors import StoredFileError
from graphkt.evaluation.devices import list_estimators
from graphkt.evaluation.result import get_versions
from graphkt.model import Model
from graphkt.utils.built_in import is_built_in
from graphkt.utils.distributed import is_main_process
from graphkt.utils.logging import log_info

RunRecord = dict[str, Any]  # one fit's scores and provenance


@storage.storable("Run", 1, "record chances", chances="probabilities")
@dataclass(frozen=True, eq=False)
class ScoredRun:
    """One fit: its scores, and its predictions of the scored answers."""

    record: RunRecord
    probabilities: np.ndarray


def get_model_key(model: object) -> list[object]:
    """Return the part of a cache key for a `Model`, or for a function that fits one.

    It has the source of a user's classes, but not of the code that they call. So the caller also
    adds the predictions of a fresh fit.
    """
    if not isinstance(model, Model):
        return [_read_source(model)]
    classes = [cls for part in list_estimators(model) for cls in type(part).__mro__]
    sources = [_read_source(c) for c in classes if issubclass(c, Estimator) and not is_built_in(c)]
    return [type(model).__name__, serialize_settings(model), sources]


def _read_source(code: Any) -> str | None:
    # `code` may be interactive, a callable object, or in a file that was edited since its import.
    with suppress(OSError, TypeError, SyntaxError):
        return inspect.getsource(code)
    return None


class RunCache:
    """Runs on disk, each under a key that lists all of its dependencies.

    If `directory` is None, they are stored only until `close`.
    """

    def __init__(self, directory: storage.PathLike | None) -> None:
        self.is_temporary = directory is None
        default_directory = storage.get_cache_directory() / "unfinished"
        self.directory = default_directory if directory is None else Path(directory).expanduser()
        self.requested_paths: set[Path] = set()

    def _get_path(self, key: list[object]) -> Path:
        name = storage.compute_digest([key, storage.compute_code_digest(), get_versions()])
        self.requested_paths.add(path := self.directory / f"{name}.safetensors")
        return path

    def load(self, key: list[object]) -> ScoredRun | None:
        """Return the run stored under `key`, or None if it is missing or damaged."""
        try:
            return storage.read_object(self._get_path(key), "comparison")
        except (OSError, StoredFileError):
            return None

    def save(self, key: list[object], run: ScoredRun) -> None:
        """Write `run` under `key`. An `OSError`, such as a full disk, is logged and not raised."""
        try:
            if is_main_process():
                storage.write_object(self._get_path(key), "comparison", run)
        except OSError as error:
            log_info(f"this fit could not be kept for resuming: {error}")

    def close(self) -> None:
        """Delete the requested runs if the cache is temporary."""
        if self.is_temporary and is_main_process():
            for file in self.requested_paths:
                with suppress(OSError):
                    file.unlink()
