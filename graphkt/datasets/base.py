"""The base class of the data sets: raw file lookup, a pickle-free cache, and the graph."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from numbers import Integral
from pathlib import Path
from typing import ClassVar

from torch_geometric.data import Dataset, HeteroData

from graphkt import storage
from graphkt.arguments import checked
from graphkt.datasets.download import RemoteFile
from graphkt.errors import DataNotFoundError, Hint, StoredFileError
from graphkt.graph import deferred_transforms
from graphkt.graph.overlay import Edits
from graphkt.log import Log
from graphkt.storage import PathLike
from graphkt.utils.logging import log_info

Transform = Callable[[HeteroData], HeteroData]


class LogDataset(Dataset):
    """A PyG dataset of one graph, `dataset[0]`, with the answers as `dataset.log`.

    Args:
        root: The directory for downloads and the cache. By default, a subdirectory of
            `GRAPHKT_DATA`, or else of the user's cache directory.
        transform: A PyG transform of the graph. `dataset[0]` shows it, and a fit on `dataset.log`
            reads it; see `Log.with_graph`.
        force_reload: Read the raw files again, even if they are cached.
        path: An existing file, archive or directory to read. Nothing is written beside it.
        pre_transform: Applied before `transform`. The cache holds the data without either.
    """

    _transformed_logs: dict[Log, Log]
    remote_files: ClassVar[tuple[RemoteFile, ...]] = ()
    expected_files: ClassVar[str]  # for errors: the required files, and where to get them
    _missing_file_hints: ClassVar[tuple[Hint, ...]] = ()

    @checked
    def __init__(
        self,
        root: PathLike | None = None,
        transform: Transform | None = None,
        force_reload: bool = False,
        *,
        path: PathLike | None = None,
        pre_transform: Transform | None = None,
    ) -> None:
        home = os.environ.get("GRAPHKT_DATA") or storage.get_cache_directory()
        root = Path(home, type(self).__name__.lower()) if root is None else root
        # PyG's own download and process steps are not defined, so it writes no pickles.
        super().__init__(os.fspath(root), transform, pre_transform, force_reload=force_reload)
        self.path = None if path is None else Path(path).expanduser()
        self.files: list[Path] = []
        self.parts = self._load_parts()
        self._untransformed_log = next(iter(self.parts.values()))

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("transform", "pre_transform"):
            self._transformed_logs = {}
        if name != "log":  # PyG's constructor sets a flag of that name
            super().__setattr__(name, value)

    @property
    def log(self) -> Log:
        """The answers, on the transformed graph."""
        return self._apply_transforms(self._untransformed_log)

    def _apply_transforms(self, log: Log) -> Log:
        steps = deferred_transforms.flatten_transforms([self.pre_transform, self.transform])
        if not steps:
            return log
        if log not in self._transformed_logs:
            # The first transform that reads answers and all later ones are deferred to the fit.
            is_deferred = deferred_transforms.is_answer_dependent
            eager_steps = list(takewhile(lambda step: not is_deferred(step), steps))
            graph = deferred_transforms.apply_transforms(eager_steps, log.graph_before_steps(), log)
            edited = log.with_graph(graph)
            edits = replace(edited.edits or Edits(), steps=steps[len(eager_steps) :])
            self._transformed_logs[log] = replace(edited, edits=edits)
        return self._transformed_logs[log]

    def _find_raw_files(self, path: Path) -> list[Path]:
        """Return the raw files at `path`, or an empty list if any is missing."""
        raise NotImplementedError

    def _read_parts(self) -> dict[str, Log]:
        """Return the logs in `self.files` by part name. The first is `self.log`."""
        raise NotImplementedError

    def _get_cache_options(self) -> list[object]:
        """Return the arguments that affect `_read_parts`, for the cache's file name."""
        return []

    def _resolve_raw_files(self) -> list[Path]:
        raw_directory = Path(self.raw_dir)
        search_paths = [raw_directory, Path(self.root)] if self.path is None else [self.path]
        for path in search_paths:
            if path.exists() and (files := self._find_raw_files(path)):
                return files
        if self.path is None and self.remote_files:
            for file in self.remote_files:
                file.fetch(raw_directory)
            return self._find_raw_files(raw_directory)
        problem = "lacks the data" if search_paths[0].exists() else "does not exist"
        requirement = f"{type(self).__name__} needs {self.expected_files}"
        message = f"{search_paths[0]} {problem}. {requirement}"
        raise DataNotFoundError(message, *self._missing_file_hints)

    def _load_parts(self) -> dict[str, Log]:
        self.files = [file.resolve() for file in self._resolve_raw_files()]
        name = storage.compute_digest([str(self.files[0]), self._get_cache_options()])
        cache_path = Path(self.processed_dir, f"{name}.safetensors")
        stats = map(Path.stat, self.files)
        file_stats = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]
        key = storage.compute_digest([file_stats, storage.compute_code_digest()])
        if cache_path.exists() and not self.force_reload:
            try:
                stored = storage.read_object(cache_path, "cache")
                if stored["key"] == key:
                    return dict(stored["parts"])
            except StoredFileError as error:
                log_info(f"rebuilding the cache: {error}")
        parts = self._read_parts()
        for note in next(iter(parts.values())).notes:
            log_info(f"{type(self).__name__}: {note}")
        try:
            storage.write_object(cache_path, "cache", {"key": key, "parts": parts})
        except OSError as error:
            log_info(f"the data could not be cached: {error}")
        return parts

    @property
    def test_students(self) -> list[str] | None:
        """The ids in a `test_students.txt` beside the raw file, if there is one."""
        if not self.files:
            return None
        path = self.files[0].with_name("test_students.txt")
        return path.read_text("utf-8-sig").split() if path.exists() else None

    def len(self) -> int:
        return 1

    def get(self, idx: int) -> HeteroData:
        # A new graph per call, stored because PyG's stores hold only a weak reference to it.
        self._graph = self._untransformed_log.graph_before_steps()
        return self._graph

    def __getitem__(self, idx: object) -> "HeteroData | Dataset":
        if not isinstance(idx, Integral):
            return super().__getitem__(idx)
        steps = deferred_transforms.flatten_transforms([self.pre_transform, self.transform])
        graph = self.get(self.indices()[idx])
        for step in steps:
            # Called directly, since a transform for a custom training loop may return any type.
            transform = deferred_transforms.replace_log(step, self._untransformed_log)
            graph = self._graph = transform(graph)
        return graph

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._untransformed_log!r})"


def find_first_match(path: Path, *patterns: str) -> list[Path]:
    """Return `[path]` if it is a file, else the first file in it that matches, or `[]`.

    `patterns` are tried in order, in `path` and in its immediate subdirectories.
    """
    if path.is_file():
        return [path]
    for pattern in patterns:
        for prefix in ("", "*/"):
            for file in sorted(path.glob(prefix + pattern)):
                if file.is_file() and not file.name.startswith("."):
                    return [file]
    return []
