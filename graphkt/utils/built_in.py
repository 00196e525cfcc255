"""The tag that distinguishes graphkt's own classes and methods from a user's.

Tagged code is trusted to be thread-safe and free of leaks, and files store it by its tag. A user's
subclass is not tagged, but the methods that it inherits are.
"""

import inspect
from typing import TypeVar

_Class = TypeVar("_Class", bound=type)
_BUILT_IN: set[object] = set()


def mark_built_in(cls: _Class) -> _Class:
    """Tag `cls` and the methods that it defines, and return it."""
    _BUILT_IN.update([cls, *filter(inspect.isfunction, vars(cls).values())])
    return cls


def is_built_in(code: object) -> bool:
    """Return whether `code` is a tagged class or method, or an instance of a tagged class."""
    is_definition = inspect.isclass(code) or inspect.isfunction(code)
    return (code if is_definition else type(code)) in _BUILT_IN
