"""Checkpoints, from which an interrupted fit resumes to the same result."""

from pathlib import Path
from typing import Any

from graphkt import storage
from graphkt.errors import StoredFileError
from graphkt.utils.distributed import is_main_process
from graphkt.utils.logging import log_info


class Checkpoint:
    """The state of each stage of one fit.

    Args:
        path: The file to resume from and to write. With None, nothing is stored.
        fit: The data and settings, whose hash must equal that in an existing file.
    """

    def __init__(self, path: storage.PathLike | None = None, fit: Any = None) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.key = (
            "" if path is None else storage.compute_digest([fit, storage.compute_code_digest()])
        )
        self.stages: dict[str, Any] = {}
        if self.path is not None and self.path.exists():
            stored = storage.read_object(self.path, "checkpoint")
            if stored["key"] != self.key:
                raise StoredFileError(
                    f"{path} is the checkpoint of a fit with other data or settings, or of "
                    "another release: delete it, or pass another path"
                )
            self.stages = stored["stages"]
            log_info(f"resuming from {path}")

    def save_stage(self, stage: str, state: Any) -> None:
        """Store `state` under the name `stage`. Only the main process writes the file."""
        if self.path is not None and is_main_process():
            self.stages[stage] = state
            storage.write_object(self.path, "checkpoint", {"key": self.key, "stages": self.stages})
