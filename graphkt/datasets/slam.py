"""Duolingo's 2018 shared task on Second Language Acquisition Modeling."""

import io
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from graphkt.arguments import checked
from graphkt.data import Catalog, Labels
from graphkt.data.answers import SECONDS_PER_DAY, UNKNOWN
from graphkt.datasets.base import LogDataset, Transform, find_first_match
from graphkt.datasets.slam_format import SLAMFile, read_id_values
from graphkt.errors import DataError, Hint, Option
from graphkt.log import Log
from graphkt.reading.log_builder import ParsedRows
from graphkt.reading.question_table import build_catalog
from graphkt.storage import PathLike
from graphkt.utils.logging import format_count

Track = Literal["en_es", "es_en", "fr_en"]
TRACKS = get_args(Track)
FUNDAMENTAL_FEATURES = (
    "student",
    "question",
    "part_of_speech",
    "dependency_label",
    "exercise_index",
    "country",
    "client",
    "session",
    "format",
)
_FILE_NAME = re.compile(
    r"(?P<track>\w\w_\w\w)\.slam\.(?P<date>\d{8})\.(?P<part>train|dev|test|dev\.key|test\.key)"
)


class SLAM(LogDataset):
    """Duolingo SLAM (Settles et al. 2018), from a track's archive or its extracted directory.

    A word is a question, its tags are its skills, and an exercise is one step. `correct` is 1
    for a right word, the opposite of the files' label. `train`, `dev` and `test` are the
    official parts, or None where one is absent; `log` is `train`. Dev and test are blind, and
    carry the earlier parts as history.

    Args:
        track: "en_es", "es_en" or "fr_en". By default, the one at `path`, or else "en_es".
    """

    expected_files = (
        "data_en_es.tar.gz, data_es_en.tar.gz or data_fr_en.tar.gz (whichever is the track), or "
        "the files in it. They are behind a guestbook at https://doi.org/10.7910/DVN/8SWHNO, so "
        "download them manually."
    )
    _missing_file_hints = (Hint("Then put them there, or name them with {}.", Option("path")),)

    @checked
    def __init__(
        self,
        root: PathLike | None = None,
        transform: Transform | None = None,
        force_reload: bool = False,
        *,
        path: PathLike | None = None,
        track: Track | None = None,
        pre_transform: Transform | None = None,
    ) -> None:
        self.track: str | None = track
        super().__init__(root, transform, force_reload, path=path, pre_transform=pre_transform)
        self.track = self._untransformed_log.name.split()[1]
        self._dev = self._attach_history("dev")
        self._test = self._attach_history("test")

    @property
    def train(self) -> Log:
        """The training part, which is also `log`."""
        return self.log

    @property
    def dev(self) -> Log | None:
        """The dev part, blind, with the training part as its history."""
        return None if self._dev is None else self._apply_transforms(self._dev)

    @property
    def test(self) -> Log | None:
        """The test part, blind, with the labelled parts before it as its history."""
        return None if self._test is None else self._apply_transforms(self._test)

    def _attach_history(self, name: str) -> Log | None:
        if name not in self.parts:
            return None
        history = self._untransformed_log
        dev = self.parts.get("dev")
        if name == "test" and dev is not None and dev.labelled:
            history = history.extended(dev, repeats="attempts")
        return self.parts[name].after(history, blind=True, repeats="attempts")

    def _get_cache_options(self) -> list[object]:
        return [self.track]

    def _find_raw_files(self, path: Path) -> list[Path]:
        for track in [self.track] if self.track else TRACKS:
            for match_path in find_first_match(path, f"{track}.slam.*.train", f"data_{track}.tar*"):
                if not (name_match := _FILE_NAME.fullmatch(match_path.name)):
                    return [match_path]
                siblings = match_path.parent.glob(f"{name_match['track']}.*")
                return sorted(file for file in siblings if _FILE_NAME.fullmatch(file.name))
        return []

    def _iter_files(self) -> Iterator[tuple[str, Iterable[str]]]:
        for file in self.files:
            if _FILE_NAME.fullmatch(file.name):
                with file.open(encoding="utf-8-sig") as lines:
                    yield file.name, lines
                continue
            with tarfile.open(file) as archive:
                for member in archive:
                    if member.isfile() and (stream := archive.extractfile(member)):
                        yield Path(member.name).name, io.TextIOWrapper(stream, "utf-8-sig")

    def _read_parts(self) -> dict[str, Log]:
        # Both are keyed by a release's date and track, then by the part's name.
        parts: dict[tuple[str, ...], dict[str, SLAMFile]] = defaultdict(dict)
        keys: dict[tuple[str, ...], dict[str, dict[str, float]]] = defaultdict(dict)
        try:
            for name, lines in self._iter_files():
                if (match := _FILE_NAME.fullmatch(name)) and self.track in (None, match["track"]):
                    release, part = match.group("date", "track"), match["part"]
                    if part.endswith(".key"):
                        keys[release][part.removesuffix(".key")] = read_id_values(lines, name)
                    else:
                        parts[release][part] = SLAMFile(name, lines, keep_ids=part != "train")
        except (tarfile.TarError, EOFError, zlib.error, UnicodeDecodeError) as error:
            raise DataError(f"{self.files[0]} cannot be read: {error}") from error
        complete_releases = [release for release in parts if "train" in parts[release]]
        if not complete_releases:
            problem = f"{self.files[0]} has no train file for {self.track or 'any track'}"
            message = f"{problem}. SLAM needs {self.expected_files}"
            raise DataError(message, *self._missing_file_hints)
        date, track = max(complete_releases)
        files, release_keys = parts[date, track], keys[date, track]
        logs = {
            part: _build_log(files.pop(part), release_keys.get(part), f"SLAM {track} {part}")
            for part in ("train", "dev", "test")
            if part in files
        }
        catalog = reduce(Catalog.union, (log.catalog for log in logs.values()))
        return {part: log.in_catalog(catalog) for part, log in logs.items()}


def _build_log(part: SLAMFile, key: dict[str, float] | None, name: str) -> Log:
    columns = part.to_columns()
    student, question, tags = (columns.pop(column) for column in ("user", "question", "skills"))
    assert isinstance(student, Labels) and isinstance(question, Labels) and isinstance(tags, Labels)
    if not part.keep_ids:
        correct = 1 - np.frombuffer(part.mistakes, np.int8)
    elif key is None:
        correct = np.full(len(student), UNKNOWN, np.int8)
    else:
        if missing := [token for token in part.token_ids if token not in key]:
            problem = f"lacks {format_count(len(missing), 'id')}, such as {missing[0]}"
            raise DataError(f"the key of {part.source} {problem}")
        correct = np.array([key[token] == 0 for token in part.token_ids], np.int8)
    days = np.asarray(columns["days"])
    # Sorted by `order`: a timestamp would merge two occurrences of a word in one sentence.
    rows = ParsedRows(student, question.codes, correct, columns, order=days)
    notes = [f"read {format_count(len(student), 'token')} from {part.source}"]
    log = rows.to_log(build_catalog(question, tags.split()), name, notes)
    columns = {"timestamp": np.asarray(log.columns["days"]) * SECONDS_PER_DAY} | log.columns
    return replace(
        log,
        columns=columns,
        split_by="time",
        split_blind=True,
        default_features=FUNDAMENTAL_FEATURES,
    )
