"""Byte streams of files: decompression, size limits and decoding."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from graphkt.errors import DataError, Hint, Option
from graphkt.utils.logging import format_count

MAX_BYTES = 16 * 10**9  # of one file, decompressed
SAMPLE_BYTES = 1 << 26  # decompressed before the total size is extrapolated
BLOCK_BYTES = 1 << 22
DECOMPRESSORS: dict[str, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    ".gz": lambda file: gzip.GzipFile(fileobj=file),
    ".bz2": bz2.BZ2File,
    ".xz": lzma.LZMAFile,
}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "latin-1"]
_OTHER_LATIN_ENCODINGS = ("cp1250", "cp1254", "mac-roman")  # too similar to guess
UTF_OR_WESTERN = "utf-or-western"  # as `encoding`, for a file that is known to be in no other
_WESTERN_ENCODINGS = ("cp1252", "iso8859-1")
_NON_LATIN_WORD = re.compile(rb"[\x80-\xff]{4,}|(?:[\x81-\x9f][\x40-\xff]){3,}")  # or Shift JIS
_ASCII = bytes(range(128))


def check_size(path: Path, byte_count: float) -> None:
    if byte_count > MAX_BYTES:
        raise DataError(
            f"{path} expands to about {byte_count / 1e9:,.0f} GB, and a file may have "
            f"{MAX_BYTES / 1e9:.0f} GB. Leave out columns or students, or split it into files."
        )


class _SizeLimitedStream(io.RawIOBase):
    """A decompressed stream that raises `DataError` if its size would exceed `MAX_BYTES`.

    A compressed file does not state that size, so it is extrapolated from the part read so far.
    """

    def __init__(self, stream: io.BufferedIOBase, compressed_file: IO[bytes], path: Path) -> None:
        self.stream = stream
        self.compressed_file = compressed_file
        self.path = path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        byte_count = self.stream.readinto(buffer)
        if self.stream.tell() > SAMPLE_BYTES:
            fraction_read = self.compressed_file.tell() / self.path.stat().st_size
            check_size(self.path, self.stream.tell() / fraction_read)
        return byte_count


def _get_single_member(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    members = [m for m in archive.infolist() if not m.is_dir() and Path(m.filename).name[0] != "."]
    if len(members) != 1:
        raise DataError(
            f"{path} holds {format_count(len(members), 'file')}; it must hold one table. To read "
            "several as one log, unpack it and pass the directory."
        )
    return members[0]


def get_content_suffix(path: Path) -> str:
    """Return the lowercase suffix of the decompressed content of `path`."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return Path(_get_single_member(archive, path).filename).suffix.lower()
    return Path(path.stem if path.suffix.lower() in DECOMPRESSORS else path).suffix.lower()


@contextmanager
def open_decompressed(path: Path) -> Iterator[IO[bytes]]:
    """Open `path` as a binary stream, decompressing it if needed."""
    suffix = path.suffix.lower()
    check_size(path, path.stat().st_size)
    with path.open("rb") as file, ExitStack() as stack:
        if suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(file))
            member = _get_single_member(archive, path)
            check_size(path, member.file_size)
            yield stack.enter_context(archive.open(member))
        elif suffix in DECOMPRESSORS:
            decompressed = stack.enter_context(DECOMPRESSORS[suffix](file))
            yield io.BufferedReader(_SizeLimitedStream(decompressed, file, path))
        else:
            yield file


class Utf8Stream(io.RawIOBase):
    """A stream that transcodes text to UTF-8.

    If `encoding` is None, it is detected from the first block that is not pure ASCII.
    """

    def __init__(self, stream: IO[bytes], path: Path, encoding: str | None) -> None:
        self.stream = stream
        self.path = path
        self.candidates = [*_ENCODINGS, *_OTHER_LATIN_ENCODINGS]
        if encoding == UTF_OR_WESTERN:
            self.candidates, encoding = _ENCODINGS, None
        self.encoding = encoding and codecs.lookup(encoding).name
        self.decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
        self.pending = b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if size < 0:
            return b"".join(iter(lambda: self.read(BLOCK_BYTES), b""))
        while len(self.pending) < size:  # Arrow needs whole blocks: a row may span only two
            block = self.stream.read(size)
            self.pending += self._transcode_block(block)
            if not block:
                break
        block, self.pending = self.pending[:size], self.pending[size:]
        return block

    def _transcode_block(self, block: bytes) -> bytes:
        if self.decoder is None:
            if block.isascii() and b"\0" not in block:  # UTF-16 has zeros
                return block
            block += self.stream.readline(BLOCK_BYTES)  # a character must not be split
            self.encoding = _detect_encoding(block, self.path, self.candidates)
            # Five bytes of Latin-1 have no character in cp1252.
            errors = "backslashreplace" if self.encoding in _WESTERN_ENCODINGS else "strict"
            self.decoder = codecs.getincrementaldecoder(self.encoding)(errors)
        if self.encoding == "utf-8":
            return block  # the parser validates it
        return self.decoder.decode(block, final=not block).encode()


def _detect_encoding(block: bytes, path: Path, candidates: list[str]) -> str:
    import chardet

    encoding = chardet.detect(
        block,
        max_bytes=len(block),
        include_encodings=candidates,
        no_match_encoding=None,
        compat_names=False,
    )["encoding"]
    is_latin = encoding in (*_WESTERN_ENCODINGS, *_OTHER_LATIN_ENCODINGS)
    if encoding is None or (is_latin and _is_non_latin_script(block)):
        raise build_encoding_error(path)
    if encoding in _OTHER_LATIN_ENCODINGS:
        text = block.decode(encoding, "replace")
        if text != block.decode("cp1252", "replace"):
            words = (word for word in re.findall(r"\w+", text) if not word.isascii())
            raise DataError(
                f"{path} is not UTF-8, and its accented letters do not look like cp1252.",
                Hint(
                    "Pass the encoding that it was saved in: {} if {!r} is spelled right.",
                    Option("encoding", encoding),
                    next(words, text[:40]),
                ),
            )
        return "cp1252"
    return encoding


def _is_non_latin_script(block: bytes) -> bool:
    """Whether most non-ASCII bytes of `block` form whole words.

    Any bytes decode as cp1252, but its languages have no words made only of non-ASCII letters.
    """
    word_byte_count = sum(map(len, _NON_LATIN_WORD.findall(block)))
    return word_byte_count > len(block.translate(None, _ASCII)) / 2


def build_encoding_error(path: Path, encoding: str | None = None) -> DataError:
    """Return the error for a file at `path` that cannot be decoded as `encoding`."""
    if ".tar" in path.suffixes:
        advice = "unpack it or, for SLAM, use kt.datasets.SLAM(path=...)"
        return DataError(f"{path} is an archive: {advice}")
    return DataError(
        f"{path} is not text in {encoding or 'UTF-8, UTF-16 or cp1252'} throughout.",
        Hint("Name its encoding, as in {}.", Option("encoding", "cp1251")),
    )
