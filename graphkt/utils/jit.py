"""Compilation of numba kernels, with a disk cache and one log line that explains the delay."""

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache

from graphkt.utils.logging import log_info


class _CompilationListener(event.Listener):
    has_logged = False
    can_cache = True

    def on_start(self, start_event: event.Event) -> None:
        module = getattr(start_event.data["dispatcher"].py_func, "__module__", None) or ""
        if self.has_logged or not module.startswith("graphkt."):
            return
        self.has_logged = True
        if self.can_cache:
            log_info("compiling kernels; later runs will find them cached")
        else:
            log_info("compiling kernels; to keep them, set NUMBA_CACHE_DIR to a writable directory")

    def on_end(self, end_event: event.Event) -> None:
        pass


_listener = _CompilationListener()
event.register("numba:compile", _listener)


@functools.cache
def _hash_module_source(module_name: str) -> str:
    try:
        source = Path(getattr(sys.modules.get(module_name), "__file__", None) or "").read_bytes()
    except OSError:  # the module has no file of its own, as in a zip archive
        source = b""
    return hashlib.sha256(source).hexdigest()


def _iterate_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _iterate_dependencies(function: FunctionType, visited: set[FunctionType]) -> Iterator[str]:
    """Yield the constants that `function` reads, and the source hashes of the modules of its
    package that it uses, directly or through the functions that it calls."""
    visited.add(function)
    package = function.__module__.partition(".")[0]
    names = set(_iterate_names(function.__code__))
    namespaces = [function.__globals__]
    for namespace in namespaces:  # a module is appended, so that `simd.load` is resolved too
        for name in names & namespace.keys():
            value = namespace[name]
            if isinstance(value, Number | str):
                yield f"{name}={value!r}"
                continue
            if callable(value):
                value = inspect.unwrap(value)  # of a numba dispatcher or intrinsic
            is_module = inspect.ismodule(value)
            module_name = value.__name__ if is_module else getattr(value, "__module__", None) or ""
            if module_name.partition(".")[0] != package:
                continue
            yield _hash_module_source(module_name)
            if is_module and not any(vars(value) is other for other in namespaces):
                namespaces.append(vars(value))
            elif isinstance(value, FunctionType) and value not in visited:
                yield from _iterate_dependencies(value, visited)


class _DependencyCache(FunctionCache):  # type: ignore[misc]
    """A cache whose key also covers code inlined from other files, which numba's key omits.

    A key is computed at the first call with each signature, not at import.
    """

    def load_overload(self, signature: object, target_context: object) -> object:
        try:
            return super().load_overload(signature, target_context)
        except (AttributeError, ImportError):  # another release's index names a class that is gone
            self.flush()
            return None

    def _index_key(self, signature: object, codegen: object) -> tuple[object, ...]:
        dependencies = sorted(set(_iterate_dependencies(self._py_func, set())))
        digest = hashlib.sha256("\n".join(dependencies).encode()).hexdigest()
        return *super()._index_key(signature, codegen), digest


def compiled(**options: bool | str) -> Callable[[Callable[..., object]], Any]:
    """Return `numba.njit(**options)`, cached on disk if numba has a writable cache directory.

    Kernels release the GIL, so that fits in several threads run in parallel.
    """
    options = {"nogil": True} | options

    def decorate(function: Callable[..., object]) -> Any:
        dispatcher = numba.njit(**options)(function)
        _hash_module_source(function.__module__)  # now, in case it is edited before the first call
        try:
            dispatcher._cache = _DependencyCache(function)
        except RuntimeError:
            _listener.can_cache = False
        return dispatcher

    return decorate
