"""Conversion between objects and stored trees, and the registry of storable classes."""

import dataclasses
import functools
import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from graphkt.errors import StoredFileError
from graphkt.storage.tree import Record, Tree, compute_tree_digest, map_records

Importer = Callable[[str], object]
_Class = TypeVar("_Class", bound=type)
_ARRAY_TYPES = "?bhilqBHILQefd"  # numpy's codes of the dtypes that safetensors supports
_PRIMITIVE_TYPES = (str, int, float, bool, type(None))
_NUMPY_SCALARS = (np.number, np.bool_, np.str_)


@dataclasses.dataclass(frozen=True)
class StoredType:
    cls: Any
    tag: str
    version: int
    attributes: dict[str, str]  # the attribute name of each stored key


_BY_TAG: dict[str, StoredType] = {}
_BY_CLASS: dict[type, StoredType] = {}


def storable(tag: str, version: int, keys: str, **renamed: str) -> Callable[[_Class], _Class]:
    """Register a class for storage. Its name and those of its attributes may then change freely.

    Args:
        tag: The class's permanent name in files.
        version: Incremented, with an upgrade in `migrations`, when a key or its meaning changes.
        keys: The stored keys, separated by spaces. Each is an attribute and an argument of the
            constructor, unless the class has `_to_stored` and `_from_stored`.
        renamed: The current attribute name of each key that differs from it.
    """

    def register(cls: _Class) -> _Class:
        attributes = {key: renamed.get(key, key) for key in keys.split()}
        _BY_TAG[tag] = _BY_CLASS[cls] = StoredType(cls, tag, version, attributes)
        return cls

    return register


def to_tree(value: Any, location: str = "the value") -> Tree:
    """Return `value` as a tree. Raises `StoredFileError` if it would not load back unchanged.

    `location` names the value in that error.
    """
    value_type = type(value)
    is_array = value_type is np.ndarray
    if value_type in _PRIMITIVE_TYPES or (is_array and value.dtype.char in _ARRAY_TYPES):
        return value
    if value_type in (list, tuple):
        return value_type([to_tree(item, location) for item in value])
    if value_type in (dict, OrderedDict):
        return {
            to_tree(key, location): to_tree(item, _refine_location(location, key))
            for key, item in value.items()
        }
    if isinstance(value, _NUMPY_SCALARS) and value_type is not np.timedelta64:
        value = value.item()
    if isinstance(value, _PRIMITIVE_TYPES):
        return value
    if isinstance(value, os.PathLike) or value_type.__name__ == "device":
        return str(value)
    if type(value) not in _BY_CLASS:
        name = f"array of {value.dtype}" if is_array else type(value).__name__
        raise StoredFileError(
            f"{location} cannot be saved: a file holds numbers, text, arrays of numbers, and plain "
            f"lists, tuples and dicts of them, but no {name}"
        )
    stored = _BY_CLASS[type(value)]
    values = value._to_stored() if hasattr(value, "_to_stored") else vars(value)
    keys = {key: values[attribute] for key, attribute in stored.attributes.items()}
    return Record(stored.tag, stored.version, to_tree(keys, location))


def _refine_location(location: str, key: object) -> str:
    """Return `key` if it names a fitted attribute, which helps a model's author, or `location`."""
    return key if isinstance(key, str) and key.endswith("_") else location


def from_tree(tree: Tree, import_tag: Importer = lambda tag: None) -> Any:
    """Rebuild the objects of `tree`. `import_tag` may import the module of an unregistered tag."""

    def rebuild_object(record: Record) -> object:
        if record.tag not in _BY_TAG:
            import_tag(record.tag)
        name = record.tag.removeprefix("user.")
        if record.tag not in _BY_TAG:
            raise StoredFileError(f"the file holds a {name}: import that class before loading it")
        stored = _BY_TAG[record.tag]
        if record.version != stored.version or record.keys.keys() != stored.attributes.keys():
            raise StoredFileError(
                f"the file holds version {record.version} of {name}, with {list(record.keys)}, "
                "which this release does not read: upgrade graphkt"
            )
        values = {stored.attributes[key]: value for key, value in record.keys.items()}
        try:
            return getattr(stored.cls, "_from_stored", stored.cls)(**values)
        except TypeError as error:
            raise StoredFileError(f"a {name} cannot be rebuilt from its file: {error}") from error

    if isinstance(tree, Record) and tree.tag not in _BY_TAG:
        import_tag(tree.tag)  # which imports the classes of its parts
    return map_records(tree, rebuild_object)


def compute_digest(value: object) -> str:
    """Return a short hash of the content of any storable `value`."""
    return compute_tree_digest(to_tree(value))


@functools.cache
def compute_code_digest() -> str:
    """Return a hash of graphkt's source, so that caches written by other code are not reused."""
    hasher = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        hasher.update(file.read_bytes())
    return hasher.hexdigest()[:24]
