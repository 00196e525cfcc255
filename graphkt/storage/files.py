"""Reading and writing of a tree as one safetensors file, with a format version and a checksum."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from graphkt.errors import StoredFileError
from graphkt.storage import compression
from graphkt.storage.atomic_write import PathLike, write_atomically
from graphkt.storage.migrations import FORMAT_VERSION, upgrade_tree
from graphkt.storage.serialization import from_tree, to_tree
from graphkt.storage.tree import Arrays, Tree, decode, encode, encode_text

Bytes = bytes | bytearray | memoryview  # as database drivers return them
_Metadata = dict[str, str]
_MAX_NAME_LENGTH = 255  # of a file or a directory
_SIZE_BYTES = 8  # a safetensors file starts with the size of its header


def write_object(path: PathLike, file_type: str, value: object) -> None:
    """Write `value` to `path` atomically. `file_type`, such as "model", is checked on reading."""
    tree = to_tree(value)
    from_tree(tree)  # raises now, while the value still exists, if it could not be loaded
    text, arrays = encode(tree)
    metadata = _build_metadata(file_type, _compute_checksum(text, arrays))
    arrays["tree"] = encode_text(text)  # not in the header, which is limited to 100 MB
    with write_atomically(path) as temporary_path:
        try:
            safetensors.numpy.save_file(arrays, temporary_path, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"could not write {path}: {error}") from error


def to_bytes(file_type: str, value: object) -> bytes:
    """Return `value` as the content of a small file, with one compressed array for everything."""
    packed = compression.pack(*encode(to_tree(value)))
    array = {"dtype": "U8", "shape": [len(packed)], "data_offsets": [0, len(packed)]}
    metadata = _build_metadata(file_type, _compute_packed_checksum(packed))
    # safetensors would write the metadata in a random order, but equal values need equal bytes.
    header = json.dumps({"__metadata__": metadata, "packed": array}, separators=(",", ":")).encode()
    return len(header).to_bytes(_SIZE_BYTES, "little") + header + packed


def _build_metadata(file_type: str, checksum: str) -> _Metadata:
    return {"graphkt": file_type, "format_version": str(FORMAT_VERSION), "crc32": checksum}


def read_object(source: PathLike | Bytes, file_type: str) -> Any:
    return from_tree(read_tree(source, file_type))


def describe_source(source: PathLike | Bytes) -> str:
    return f"this value of {len(source):,} bytes" if isinstance(source, Bytes) else str(source)


def read_tree(source: PathLike | Bytes, file_type: str) -> Tree:
    """Return the tree in `source`, a path or a file's bytes, migrated to the current format."""
    name = describe_source(source)
    try:
        if isinstance(source, Bytes):
            metadata, arrays = _parse_bytes(bytes(source))
        else:
            metadata, arrays = _read_file(source, file_type)
    except safetensors.SafetensorError as error:
        message = f"{name} is damaged, or is not a graphkt {file_type}: {error}"
        raise StoredFileError(message) from error
    version = _validate_metadata(name, file_type, metadata)
    if "packed" in arrays:
        packed = arrays["packed"].tobytes()
        _verify_checksum(name, metadata, _compute_packed_checksum(packed))
        text, arrays = compression.unpack(packed)
    else:
        if "tree" in arrays:
            text = arrays.pop("tree").tobytes().decode(errors="replace")
        else:  # format 1 kept it in the header
            text = metadata.get("tree", "")
        _verify_checksum(name, metadata, _compute_checksum(text, arrays))
    return upgrade_tree(decode(text, arrays), file_type, version)


def _read_file(path: PathLike, file_type: str) -> tuple[_Metadata, Arrays]:
    path = Path(path).expanduser()
    if max(map(len, path.parts), default=0) > _MAX_NAME_LENGTH:
        raise StoredFileError(
            f"this string is too long for a path: pass a {file_type}'s bytes as bytes"
        )
    if not path.is_file():
        raise FileNotFoundError(f"there is no {file_type} file at {path}")
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        _validate_metadata(str(path), file_type, metadata)  # before a large foreign file is read
        return metadata, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def _parse_bytes(content: bytes) -> tuple[_Metadata, Arrays]:
    tensors = safetensors.deserialize(content)  # which checks the header, but does not return it
    size = int.from_bytes(content[:_SIZE_BYTES], "little")
    metadata = json.loads(content[_SIZE_BYTES : _SIZE_BYTES + size]).get("__metadata__") or {}
    if [name for name, _ in tensors] == ["packed"]:
        return metadata, {"packed": np.frombuffer(tensors[0][1]["data"], np.uint8)}
    return metadata, safetensors.numpy.load(content) if "graphkt" in metadata else {}


def _verify_checksum(name: str, metadata: _Metadata, checksum: str) -> None:
    if metadata.get("crc32") != checksum:
        raise StoredFileError(f"{name} is damaged: its checksum does not match its content")


def _compute_packed_checksum(packed: bytes) -> str:
    return f"{zlib.crc32(packed):08x}"


def _compute_checksum(text: str, arrays: Arrays) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(f"{arrays[name].dtype}{arrays[name].shape}".encode(), crc)
        crc = zlib.crc32(arrays[name].data, crc)
    return f"{crc:08x}"


def _validate_metadata(name: str, file_type: str, metadata: _Metadata) -> int:
    """Return the format version. Raises for a foreign file, another type or a newer format."""
    version = metadata.get("format_version", "")
    if "graphkt" not in metadata or not version.isdecimal():
        raise StoredFileError(f"{name} is not a graphkt {file_type}: another program wrote it")
    if metadata["graphkt"] != file_type:
        raise StoredFileError(f"{name} holds a graphkt {metadata['graphkt']}, not a {file_type}")
    if int(version) > FORMAT_VERSION:
        raise StoredFileError(
            f"{name} has format version {version}, newer than the {FORMAT_VERSION} that this "
            "release reads: upgrade graphkt"
        )
    return int(version)
