"""EdNet-KT1."""

import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphkt.arguments import Count, Natural, checked
from graphkt.data import Catalog, Ids, Labels
from graphkt.data.ids import concatenate_columns
from graphkt.datasets.base import LogDataset, Transform
from graphkt.datasets.download import RemoteFile, build_drive_url
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.reading import read_questions
from graphkt.reading.log_builder import ParsedRows
from graphkt.reading.values import cells
from graphkt.storage import PathLike
from graphkt.utils import ragged
from graphkt.utils.logging import format_count, log_info

_PAGE = "https://github.com/riiid/ednet"
_STUDENT_FILE = re.compile(r"(?:^|/)u(\d+)\.csv$")
_COLUMN_TYPES = {
    "timestamp": pa.int64(),
    "solving_id": pa.int32(),
    "question_id": pa.string(),
    "user_answer": pa.string(),
    "elapsed_time": pa.float32(),
}
_ANSWER_PATHS = ("KT1", "EdNet-KT1/KT1", "EdNet-KT1.zip", "KT1.zip")
_QUESTION_PATHS = (
    "questions.csv",
    "contents/questions.csv",
    "EdNet-Contents/contents/questions.csv",
    "EdNet-Contents.zip",
)
_BLOCK_BYTES = 1 << 26
_FileReader = Callable[[], bytes]


class EdNet(LogDataset):
    """EdNet-KT1 (Choi et al. 2019), from its two zips or their extracted directories.

    Answers are sorted by time, and those of one bundle (`solving_id`) form one step. Blank
    answers are dropped, and rows with the same question and timestamp are one answer.

    Args:
        students: The size of a random sample of students, or None for all 784,309.
        seed: The seed of the sample.
    """

    remote_files = (
        RemoteFile(
            "EdNet-Contents.zip",
            build_drive_url("117aYJAWG3GU48suS66NPaB82HwFj6xWS"),
            "aa910a0436d9dbac0ba232f55e27b37ad8d39da285fcf15f1c1eb5d064be98e7",
            _PAGE,
        ),
        RemoteFile(
            "EdNet-KT1.zip",
            build_drive_url("1AmGcOs5U31wIIqvthn9ARqJMrMTFTcaw"),
            "0d13933f90201c5101c7fe8659e44474fa049e3fb93181a8ba6fb3e63267b535",
            _PAGE,
        ),
    )
    expected_files = (
        "EdNet-KT1.zip (or the directory KT1) and, beside it, EdNet-Contents.zip (or "
        f"contents/questions.csv), from {_PAGE}"
    )

    @checked
    def __init__(
        self,
        root: PathLike | None = None,
        transform: Transform | None = None,
        force_reload: bool = False,
        *,
        path: PathLike | None = None,
        students: Count | None = 5000,
        seed: Natural = 0,
        pre_transform: Transform | None = None,
    ) -> None:
        self.students = students
        self.seed = seed
        super().__init__(root, transform, force_reload, path=path, pre_transform=pre_transform)

    def _get_cache_options(self) -> list[object]:
        return [self.students, self.seed]

    def _find_raw_files(self, path: Path) -> list[Path]:
        is_answers_path = path.is_file() or path.name == "KT1"
        answers_path = path if is_answers_path else _find_first_existing(path, _ANSWER_PATHS)
        directory = path.parent if is_answers_path else path
        questions_path = _find_first_existing(directory, _QUESTION_PATHS)
        if answers_path is not None and answers_path.is_file():
            return [answers_path, questions_path or answers_path]  # one archive may hold both
        if answers_path is None or questions_path is None:
            return []
        # The sampled students' files are listed, so that a change in any invalidates the cache.
        sampled_names = self._sample_files(os.listdir(answers_path))  # noqa: PTH208
        return [answers_path, questions_path, *(answers_path / name for name in sampled_names)]

    def _sample_files(self, names: list[str]) -> list[str]:
        matches = filter(None, map(_STUDENT_FILE.search, names))
        names_by_id = {int(match[1]): match.string for match in matches}
        student_ids = np.sort(list(names_by_id))
        sampled_ids = np.random.default_rng(self.seed).permutation(student_ids)[: self.students]
        return [names_by_id[student_id] for student_id in np.sort(sampled_ids).tolist()]

    def _read_parts(self) -> dict[str, Log]:
        answers_path, questions_path, *files = self.files
        try:
            catalog, answer_key = _read_question_table(questions_path)
            with ExitStack() as stack:
                readers: dict[str, _FileReader] = {file.name: file.read_bytes for file in files}
                if answers_path.is_file():
                    archive = stack.enter_context(zipfile.ZipFile(answers_path))
                    sampled_names = self._sample_files(archive.namelist())
                    readers = {name: partial(archive.read, name) for name in sampled_names}
                if not readers:
                    problem = f"{answers_path} holds no u<number>.csv"
                    raise DataError(f"{problem}. EdNet needs {self.expected_files}")
                return {"all": _read_students(readers, catalog, answer_key)}
        except (zipfile.BadZipFile, pa.ArrowException, KeyError) as error:
            raise DataError(f"{answers_path} cannot be read as EdNet-KT1: {error}") from error


def _find_first_existing(directory: Path, names: tuple[str, ...]) -> Path | None:
    return next((directory / name for name in names if (directory / name).exists()), None)


def _read_question_table(path: Path) -> tuple[Catalog, pa.Array]:
    """Return the catalog and each question's correct option, from a CSV file or a zip."""
    source: Path | io.BytesIO = path
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if Path(name).name == "questions.csv"]
            if not names:
                raise DataError(f"{path} lacks questions.csv. EdNet needs {EdNet.expected_files}")
            source = io.BytesIO(archive.read(names[0]))
    questions = pd.read_csv(source, dtype=str, keep_default_na=False).drop_duplicates("question_id")
    table = {
        "question": questions["question_id"],
        "skills": questions["tags"].replace("-1", ""),
        "question_type": "part" + questions["part"],
    }
    return read_questions(pd.DataFrame(table)), pa.array(questions["correct_answer"].tolist())


def _parse_block(header: bytes, bodies: dict[str, bytes]) -> tuple[Labels, pa.Table]:
    """Parse the students' CSV `bodies` as one table. Return each row's student and the table."""
    table = pyarrow.csv.read_csv(
        io.BytesIO(b"".join([header, b"\n", *bodies.values()])),
        parse_options=pyarrow.csv.ParseOptions(ignore_empty_lines=False),
        convert_options=pyarrow.csv.ConvertOptions(
            column_types=_COLUMN_TYPES, include_columns=[*_COLUMN_TYPES]
        ),
    )
    lengths = np.array([body.count(b"\n") for body in bodies.values()])
    return Labels(ragged.compute_list_indices(ragged.compute_offsets(lengths)), Ids(bodies)), table


def _iter_blocks(readers: dict[str, _FileReader]) -> Iterator[tuple[Labels, pa.Table]]:
    bodies: dict[str, bytes] = {}  # by student
    header = b""
    byte_count = 0
    for name, read_file in readers.items():
        first_line, _, body = read_file().partition(b"\n")
        if not body.strip():
            continue
        if bodies and (byte_count > _BLOCK_BYTES or first_line != header):
            yield _parse_block(header, bodies)
            bodies = {}
            byte_count = 0
        header = first_line
        bodies[Path(name).stem] = body.rstrip() + b"\n"
        byte_count += len(body)
    if bodies:
        yield _parse_block(header, bodies)


def _build_log(student: Labels, table: pa.Table, catalog: Catalog, answer_key: pa.Array) -> Log:
    question = pc.index_in(table["question_id"], pa.array(catalog.questions.names))
    if question.null_count:
        unknown = table["question_id"].filter(question.is_null())[0]
        raise DataError(f"the question {unknown} was answered, but questions.csv lacks it")
    correct = pc.equal(table["user_answer"], answer_key.take(question)).to_numpy()
    time = table["timestamp"].to_numpy() / 1000
    order = np.lexsort([time, student.codes])
    # Steps are runs in time order, so a bundle that is resumed later is a new step.
    step = np.empty(len(order), np.int32)
    step[order] = np.cumsum(ragged.mark_run_starts(table["solving_id"].to_numpy()[order]))
    response_times = table["elapsed_time"].to_numpy() / 1000
    response_times = np.where(response_times >= 0, response_times, np.nan)
    columns = {"timestamp": time, "step": step, "response_time": response_times}
    columns["user_answer"] = cells.parse_labels(table["user_answer"])
    rows = ParsedRows(student, question.to_numpy(), correct.astype(np.int8), columns)
    return rows.to_log(catalog, "EdNet", notes=[])


def _read_students(readers: dict[str, _FileReader], catalog: Catalog, answer_key: pa.Array) -> Log:
    logs = []
    row_count = blank_count = 0
    for student, table in _iter_blocks(readers):
        is_answered = pc.not_equal(table["user_answer"], "").to_numpy()
        row_count += len(table)
        blank_count += int((~is_answered).sum())
        table = table.filter(is_answered)
        logs.append(_build_log(student[is_answered].drop_unused_ids(), table, catalog, answer_key))
        if len(logs) % 10 == 0:
            log_info(f"EdNet: read {format_count(row_count, 'row')}")
    if row_count == blank_count:
        raise DataError("the EdNet files hold no answers")
    lengths = [len(log) for log in logs]
    merged_count = row_count - blank_count - sum(lengths)
    notes = (
        f"read {format_count(row_count, 'row')} from {format_count(len(readers), 'file')}",
        f"dropped {format_count(blank_count, 'row')} with a blank answer",
        f"merged {format_count(merged_count, 'repeated row')} with the same question and timestamp",
    )
    students = Ids(name for log in logs for name in log.students)
    return replace(
        logs[0],
        students=students,
        offsets=ragged.compute_offsets(np.concatenate([np.diff(log.offsets) for log in logs])),
        question=np.concatenate([log.question for log in logs]),
        correct=np.concatenate([log.correct for log in logs]),
        history=np.zeros(len(students), np.int64),
        columns={  # popped, so that only one column is in memory twice
            name: concatenate_columns([log.columns.pop(name) for log in logs], lengths)
            for name in list(logs[0].columns)
        },
        notes=notes,
    )
