"""Export of a split as the directory that pyKT's preprocessing produces."""

import json
from pathlib import Path

import numpy as np

from graphkt import storage
from graphkt.arguments import Count, Natural, checked
from graphkt.errors import DataError, SettingError
from graphkt.export import write_text
from graphkt.log.folds import TEST_FOLD, assign_training_folds
from graphkt.log.log import Log
from graphkt.reading.layouts.pykt import KEYS_FILE
from graphkt.utils.logging import format_count, log_info
from graphkt.writing.pykt_sequences import PyKTSequences, QuestionConcepts
from graphkt.writing.pykt_windows import (
    MIN_CHUNK_LENGTH,
    StudentChunks,
    split_consecutive,
    split_consecutive_if_long,
    split_lines,
    split_sliding,
)


@checked
def write_pykt(
    folder: storage.PathLike,
    train: Log,
    test: Log,
    *,
    folds: Count = 5,
    length: Count = 200,
    seed: Natural = 0,
) -> None:
    """Write a split by student as pyKT's files, at skill and question level.

    `data_config.json` in `folder` holds pyKT's entry for it, keyed by the directory's name.
    `read_log(folder)` reads the answers back.

    Args:
        folder: A new or empty directory.
        folds: The number of folds of training students, unless they have a `fold` column.
        length: The number of positions in a sequence chunk, which is pyKT's `maxlen`.
        seed: The seed of the assignment to folds.
    """
    folder = Path(folder).expanduser()
    _validate_export(folder, train, test, length)
    catalog = train.catalog.union(test.catalog)
    tags = QuestionConcepts.from_catalog(catalog)
    train_folds = assign_training_folds(train, folds, seed)
    test_folds = np.full(test.num_students, TEST_FOLD)
    train_part = PyKTSequences.from_log(train.in_catalog(catalog), tags, train_folds, first_uid=0)
    test_part = PyKTSequences.from_log(
        test.in_catalog(catalog), tags, test_folds, train.num_students
    )

    files: dict[str, str] = {}

    def write_chunks(name: str, suffix: str, part: PyKTSequences, chunks: StudentChunks) -> None:
        file_name = files[f"{name}_file{suffix}"] = f"{name}_sequences{suffix}.csv"
        part.write(folder / file_name, chunks, length)

    for suffix, train_level, test_level in (
        ("_quelevel", train_part, test_part),
        ("", train_part.expand_skills(tags), test_part.expand_skills(tags).add_concept_indices()),
    ):
        for name, part in (("train_valid", train_level), ("test", test_level)):
            file_name = files[f"{name}_original_file{suffix}"] = f"{name}{suffix}.csv"
            part.write(folder / file_name, part.iter_student_lines())
            chunks = split_lines(part.iter_student_lines(), split_consecutive, length)
            write_chunks(name, suffix, part, chunks)
        windows = split_lines(test_level.iter_student_lines(), split_sliding, length)
        write_chunks("test_window", suffix, test_level, windows)
    part = test_part.expand_skills(tags).add_question_indices()
    for name, splitter in (
        ("test_question", split_consecutive_if_long),
        ("test_question_window", split_sliding),
    ):
        write_chunks(name, "", part, split_lines(part.iter_question_lines(), splitter, length))

    max_skill_count = int(np.diff(tags.offsets).max())
    ids = {
        "questions": catalog.questions,
        "concepts": tags.skills,
        "uid": train.students.union(test.students),
    }
    keys = {key: {name: index for index, name in enumerate(names)} for key, names in ids.items()}
    write_text(folder / KEYS_FILE, json.dumps({**keys, "max_concepts": max_skill_count}))
    config = {
        "dpath": str(folder.resolve()),
        "num_q": len(catalog.questions),
        "num_c": len(tags.skills),
        "input_type": ["questions", "concepts"],
        "max_concepts": max_skill_count,
        "min_seq_len": MIN_CHUNK_LENGTH,
        "maxlen": length,
        "emb_path": "",
        "folds": np.unique(train_folds).tolist(),
    }
    entry = {folder.resolve().name: config | files}
    write_text(folder / "data_config.json", json.dumps(entry, indent=4))
    _log_protocol_differences(train, test)


def _validate_export(directory: Path, train: Log, test: Log, length: int) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise SettingError(
            f"{directory} is not an empty directory. Name a new one: pyKT caches what it has "
            "read beside its files, and would keep using the old split"
        )
    if length < MIN_CHUNK_LENGTH:
        raise SettingError(f"length must be at least {MIN_CHUNK_LENGTH}, not {length}")
    has_shared_students = (train.students.find(test.students) >= 0).any()
    if has_shared_students or any(log.history.any() or log.blind for log in (train, test)):
        raise DataError(
            "pyKT tests on whole students that it was not trained on, and shows each answer to "
            'the next prediction. Split with by="student" and without blind='
        )
    if not (train.labelled and test.labelled):
        raise DataError("pyKT's files cannot hold answers without labels")


def _log_protocol_differences(train: Log, test: Log) -> None:
    logs = (train, test)
    if short_count := sum(int((np.diff(log.offsets) < MIN_CHUNK_LENGTH).sum()) for log in logs):
        student_text = format_count(short_count, "student")
        log_info(f"pyKT's sequence files may omit {student_text} with under 3 answers")
    if any((log.step_start != np.arange(len(log))).any() for log in logs):
        log_info(
            "pyKT has no steps: its models will see the earlier answers of a step, unlike graphkt's"
        )
