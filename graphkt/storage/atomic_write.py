"""Atomic file writes, and validation of output suffixes."""

import os
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphkt.errors import SettingError

PathLike = str | os.PathLike[str]
CSV_SUFFIXES = (".csv", ".csv.gz", ".csv.bz2", ".csv.zst", ".csv.lz4")
_ABANDONED_SECONDS = 3600
_MKDIR_ATTEMPTS = 100
_RENAME_DELAYS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # in seconds
_MAX_SUFFIX_LENGTH = 8
_STAGING_DIRECTORY_GLOB = "????-*-????"  # host hash, process id and random token, in hexadecimal


def check_suffix(path: PathLike, suffixes: Sequence[str]) -> str:
    """Return the one of `suffixes` that ends `path`, or the first if `path` has no suffix.

    Raises:
        SettingError: The suffix names a format that the caller does not write.
    """
    if not Path(path).suffix:
        return suffixes[0]
    for suffix in suffixes:
        if Path(path).name.lower().endswith(suffix):
            return suffix
    raise SettingError(
        f"cannot write {path}: the suffix {Path(path).suffix!r} is not supported for this output. "
        f"Use one of {', '.join(suffixes)}"
    )


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only after it is completely written.

    It is in a hidden directory beside `path`, where the next save removes what a killed process
    left. Its length does not depend on that of the file name or the host name.
    """
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise IsADirectoryError(f"the output path {path} is a directory, not a file")
    if target.exists() and not target.is_file():
        yield Path(path)  # a device or a pipe, such as /dev/null, must not be replaced
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    staging_root = target.with_name(f".{zlib.crc32(os.fsencode(target.name)):08x}")
    _remove_abandoned_directories(staging_root)
    staging_directory = _make_staging_directory(staging_root)
    # Writers infer the compression from the suffix.
    temporary_path = staging_directory / f"d{Path(path).suffix.lower()[:_MAX_SUFFIX_LENGTH]}"
    is_complete = False
    try:
        temporary_path.touch()
        mode = (target if target.is_file() else temporary_path).stat().st_mode
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.chmod(mode)
        is_complete = True
        _rename_with_retries(temporary_path, target)
        _sync_directory(target.parent)
    finally:
        if not (is_complete and temporary_path.exists()):
            shutil.rmtree(staging_directory, ignore_errors=True)
        with suppress(OSError):  # a concurrent save still uses it
            staging_root.rmdir()


def _make_staging_directory(staging_root: Path) -> Path:
    """Create a directory for one save. A concurrent save may remove `staging_root` at any time."""
    for _ in range(_MKDIR_ATTEMPTS):
        directory = staging_root / f"{_hash_host_name()}-{os.getpid():x}-{secrets.token_hex(2)}"
        with suppress(FileExistsError, FileNotFoundError):
            staging_root.mkdir(exist_ok=True)
            directory.mkdir()
            return directory
    with suppress(OSError):
        staging_root.rmdir()
    # Windows reports a path that is too long as FileNotFoundError.
    raise OSError(
        f"could not create the temporary directory {directory}, whose path has "
        f"{len(str(directory))} characters. If that exceeds the system's limit, use a shorter "
        "output directory or, on Windows, enable long paths"
    )


def _rename_with_retries(temporary_path: Path, target: Path) -> None:
    """Windows denies the rename while another process, such as a scanner, has `target` open."""
    for delay in _RENAME_DELAYS:
        with suppress(PermissionError):
            temporary_path.replace(target)
            return
        time.sleep(delay)
    try:
        temporary_path.replace(target)
    except PermissionError as error:
        raise PermissionError(
            f"could not replace {target} ({error.strerror}). Close any program that has it open, "
            f"or use another path. The new content is in {temporary_path}"
        ) from error


def _sync_directory(directory: Path) -> None:
    """Make a rename durable. Windows and some network file systems cannot fsync a directory."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _hash_host_name() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"[:4]


def _remove_abandoned_directories(staging_root: Path) -> None:
    with suppress(OSError, ValueError):  # none exist, or concurrent saves removed them
        for directory in list(staging_root.glob(_STAGING_DIRECTORY_GLOB)):
            if _is_abandoned(directory):
                shutil.rmtree(directory, ignore_errors=True)


def _is_abandoned(directory: Path) -> bool:
    import psutil

    host, process, _ = directory.name.split("-")
    process_id = int(process, 16)
    if host == _hash_host_name() and not psutil.pid_exists(process_id):
        return True
    modified_time = max(path.stat().st_mtime for path in (directory, *directory.iterdir()))
    return time.time() > modified_time + _ABANDONED_SECONDS
