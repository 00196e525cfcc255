"""One file format for models, learners, caches and checkpoints: safetensors, never pickle.

A file holds arrays, and a tree of values that refers to them. Only classes that are marked
`storable` are rebuilt from it, so opening a file runs no code from the file.
"""

from graphkt.storage.atomic_write import PathLike, write_atomically
from graphkt.storage.cache_directory import get_cache_directory
from graphkt.storage.files import (
    FORMAT_VERSION,
    Bytes,
    describe_source,
    read_object,
    to_bytes,
    write_object,
)
from graphkt.storage.serialization import compute_code_digest, compute_digest, storable

__all__ = [
    "FORMAT_VERSION",
    "Bytes",
    "PathLike",
    "compute_code_digest",
    "compute_digest",
    "describe_source",
    "get_cache_directory",
    "read_object",
    "storable",
    "to_bytes",
    "write_atomically",
    "write_object",
]
