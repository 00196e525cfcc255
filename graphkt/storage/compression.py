"""Compression of a tree's JSON and its arrays into one byte string.

A learner's state has a dozen small arrays, with many equal rows, and is rewritten at each answer.
"""

import json
import math
import struct

import numpy as np
import pyarrow as pa

from graphkt.storage.tree import Arrays

_SIZES = struct.Struct("<QQQ")  # in bytes: the uncompressed payload, the tree, the array listing
_ALIGNMENT = 8
_ZSTD = pa.Codec("zstd", 1)


def pack(text: str, arrays: Arrays) -> bytes:
    """Return `_SIZES`, followed by the compressed payload.

    The payload is the padded `arrays`, the tree's `text`, and a listing of dtypes and shapes.
    """
    parts = [array.tobytes() + bytes(-array.nbytes % _ALIGNMENT) for array in arrays.values()]
    tree = text.encode()
    listing = json.dumps({name: [a.dtype.str, a.shape] for name, a in arrays.items()}).encode()
    payload = b"".join([*parts, tree, listing])
    compressed: bytes = _ZSTD.compress(payload, asbytes=True)
    return _SIZES.pack(len(payload), len(tree), len(listing)) + compressed


def unpack(packed: bytes) -> tuple[str, Arrays]:
    payload_size, tree_size, listing_size = _SIZES.unpack_from(packed)
    payload = bytearray(_ZSTD.decompress(packed[_SIZES.size :], payload_size))
    arrays = {}
    start = 0
    for name, (dtype, shape) in json.loads(payload[-listing_size:]).items():
        array = np.frombuffer(payload, dtype, math.prod(shape), start)
        arrays[name] = array.reshape(shape)
        start += array.nbytes + -array.nbytes % _ALIGNMENT
    return payload[start : start + tree_size].decode(), arrays
