import errno
import os
import stat
import sys
import time
from pathlib import Path

import pytest

from graphkt import export

WINDOWS_MAX_DIRECTORY_LENGTH = 247
needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX paths")


def make_directory(root, path_length):
    directory = root.resolve() / ("d" * (path_length - len(str(root.resolve())) - 1))
    directory.mkdir()
    return directory


@pytest.fixture
def windows_path_limit(monkeypatch):
    """Make `os.mkdir` fail as it does on Windows without long paths."""
    mkdir, failures = os.mkdir, []

    def mkdir_with_limit(path, *args, **kwargs):
        if len(str(path)) > WINDOWS_MAX_DIRECTORY_LENGTH:
            failures.append(path)
            assert len(failures) < 1000, "mkdir is retried without a bound"
            raise FileNotFoundError(errno.ENOENT, "The system cannot find the path", path)
        mkdir(path, *args, **kwargs)

    monkeypatch.setattr(os, "mkdir", mkdir_with_limit)


@needs_posix
def test_file_name_of_maximum_length_is_written(tmp_path):
    path = tmp_path / f"{'n' * 251}.txt"
    export.write_text(path, "new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("new", [path])


@needs_posix
def test_long_path_is_written_under_the_windows_limit(tmp_path, windows_path_limit):
    path = make_directory(tmp_path, 220) / "model.safetensors"
    export.write_text(path, "new")
    assert path.read_text() == "new"


@needs_posix
def test_path_over_the_windows_limit_raises(tmp_path, windows_path_limit):
    directory = make_directory(tmp_path, 235)
    with pytest.raises(OSError, match="use a shorter output directory"):
        export.write_text(directory / "f", "new")
    assert not list(directory.iterdir())


def deny_renames(monkeypatch, denial_count):
    replace, denials = os.replace, iter(range(denial_count))

    def replace_or_deny(source, target):
        if next(denials, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_or_deny)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


def test_denied_rename_is_retried(tmp_path, monkeypatch):
    deny_renames(monkeypatch, 3)
    export.write_text(tmp_path / "f", "new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


def test_rename_that_stays_denied_keeps_both_versions(tmp_path, monkeypatch):
    (tmp_path / "f").write_text("old")
    deny_renames(monkeypatch, 1000)
    with pytest.raises(PermissionError, match="Close any program") as raised:
        export.write_text(tmp_path / "f", "new")
    temporary_path = Path(str(raised.value).partition("The new content is in ")[2])
    assert ((tmp_path / "f").read_text(), temporary_path.read_text()) == ("old", "new")


@needs_posix
def test_file_is_synced_before_the_rename_and_its_directory_after(tmp_path, monkeypatch):
    calls = []

    def record_fsync(descriptor):
        status = os.fstat(descriptor)
        calls.append((stat.S_ISDIR(status.st_mode), status.st_ino, (tmp_path / "f").exists()))

    monkeypatch.setattr(os, "fsync", record_fsync)
    export.write_text(tmp_path / "f", "new")
    file_inode, directory_inode = (tmp_path / "f").stat().st_ino, tmp_path.stat().st_ino
    assert calls == [(False, file_inode, False), (True, directory_inode, True)]
