"""Listing the files of a directory that may hold answers."""

import os
import re
from collections import Counter
from pathlib import Path

from graphkt.reading.formats import excel, parquet, streams

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson", ".jsonlines")
_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".dat", *JSON_SUFFIXES)
_SUFFIXES = (*_TEXT_SUFFIXES, *parquet.SUFFIXES, *excel.SUFFIXES, *streams.DECOMPRESSORS, ".zip")
_PARQUET_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata", "_temporary")
_IGNORED_PREFIXES = (".", "~$", "__MACOSX", *_PARQUET_MARKERS)


def list_directory(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the tables and the other entries of `directory`, in natural order.

    Hidden and lock files are skipped. The only subdirectories searched are Parquet partitions, such
    as `class=7b`.
    """
    tables: list[Path] = []
    other_entries: list[Path] = []
    for entry in sorted(directory.iterdir(), key=_get_natural_sort_key):
        if entry.name.startswith(_IGNORED_PREFIXES):
            continue
        if entry.is_dir() and "=" in entry.name:
            inner_tables, inner_entries = list_directory(entry)
            tables += inner_tables
            other_entries += inner_entries
        else:
            is_table = entry.suffix.lower() in _SUFFIXES and entry.stem.lower() != "readme"
            (tables if is_table and entry.is_file() else other_entries).append(entry)
    return tables, other_entries


def strip_suffixes(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return strip_suffixes(stem) if stem and f"{dot}{suffix.lower()}" in _SUFFIXES else name


def make_unique_names(files: list[Path]) -> list[str]:
    """Return names for `files` that are unique without their suffixes, since ids derive from them.

    Files with the same stem get their directories as a prefix, and a counter if that is not enough.
    """
    stem_counts = Counter(strip_suffixes(file.name) for file in files)
    common_parent = os.path.commonpath([file.absolute().parent for file in files])
    seen_counts: Counter[str] = Counter()
    names = []
    for file in files:
        is_unique = stem_counts[strip_suffixes(file.name)] == 1
        name = file.name if is_unique else file.absolute().relative_to(common_parent).as_posix()
        stem = strip_suffixes(name)
        seen_counts[stem] += 1
        counter = f" ({seen_counts[stem]})" if seen_counts[stem] > 1 else ""
        names.append(stem + counter + name[len(stem) :])
    return names


def _get_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Return a sort key under which "Quiz 2" precedes "Quiz 10"."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if part.isdecimal() else part for part in parts], path.name
