"""The tree of plain values that a file holds, and its encoding as JSON and arrays."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

# None, a bool, a number, text, an array, a `Record`, or a list, tuple or dict of trees.
Tree: TypeAlias = Any
Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Record:
    """A stored object: its class's tag, that class's version, and its values by key."""

    tag: str
    version: int
    keys: dict[str, Tree]


_CONTAINER_TYPES = (list, tuple, dict, Record)
# By tag and version: the function that returns the next version's keys.
Upgrades = dict[tuple[str, int], Callable[[dict[str, Tree]], dict[str, Tree]]]


def map_records(tree: Tree, function: Callable[[Record], Tree]) -> Tree:
    """Return `tree` with `function` applied to every record, the innermost first."""
    if not isinstance(tree, _CONTAINER_TYPES):
        return tree
    if isinstance(tree, (list, tuple)):
        return type(tree)([map_records(item, function) for item in tree])
    if isinstance(tree, dict):
        return {key: map_records(item, function) for key, item in tree.items()}
    return function(Record(tree.tag, tree.version, map_records(tree.keys, function)))


def encode(tree: Tree) -> tuple[str, Arrays]:
    """Return `tree` as JSON, and the arrays that the JSON refers to by name."""
    arrays: Arrays = {}

    def encode_node(node: Tree) -> object:
        if type(node) is str:  # fast path for the most frequent type
            return node
        if isinstance(node, np.ndarray):
            name = str(len(arrays))
            arrays[name] = np.asarray(node, order="C")
            return {"array": name}
        if isinstance(node, list):
            return [encode_node(item) for item in node]
        if isinstance(node, tuple):
            return {"tuple": encode_node(list(node))}
        if isinstance(node, dict):
            return {"dict": [[encode_node(key), encode_node(item)] for key, item in node.items()]}
        if isinstance(node, Record):
            version = {} if node.version == 1 else {"version": node.version}
            return {"class": node.tag, **version, "fields": encode_node(node.keys)}
        return node

    return json.dumps(encode_node(tree), check_circular=False), arrays


def decode(text: str, arrays: Arrays) -> Tree:
    """Return the tree that `encode` turned into `text` and `arrays`."""

    def decode_node(encoded: dict[str, Tree]) -> Tree:
        if "array" in encoded:
            return arrays[encoded["array"]]
        if "tuple" in encoded:
            return tuple(encoded["tuple"])
        if "dict" in encoded:
            # Format 1 wrote a tuple key as a list.
            return {tuple(k) if isinstance(k, list) else k: item for k, item in encoded["dict"]}
        return Record(encoded["class"], encoded.get("version", 1), encoded["fields"])

    return json.loads(text, object_hook=decode_node)


def compute_tree_digest(tree: Tree) -> str:
    """Return a short hash of `tree`. Learner states store their model's, so it must not change."""
    text, arrays = encode(tree)
    hasher = hashlib.sha256(text.encode())
    for array in arrays.values():
        hasher.update(array.data)
    return hasher.hexdigest()[:24]


def encode_text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)
