"""Isolation of a fit from later changes of settings, and from fits in other threads."""

import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from sklearn.exceptions import NotFittedError

from graphkt.arguments import checked
from graphkt.base.params import Settings
from graphkt.utils.threads import get_process_state

_Estimator = TypeVar("_Estimator", bound="FittedStateMixin")
_Parameters = ParamSpec("_Parameters")
_Value = TypeVar("_Value")
# Held only while attributes are copied, so that no snapshot mixes those of two fits.
_attribute_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_attribute_lock.acquire,
        after_in_parent=_attribute_lock.release,
        after_in_child=_attribute_lock.release,
    )


class FittedStateMixin(Settings):
    """Holds a fit's settings and cache, and takes consistent snapshots of the fit."""

    _fit_settings: dict[str, object]
    # Values computed from the fit. All snapshots of one fit share this dict, which identifies it.
    _fit_cache: dict[Hashable, Any]

    def __sklearn_is_fitted__(self) -> bool:
        return "catalog_" in vars(self)

    @property
    def _is_nested(self) -> bool:
        """Whether this estimator is fitted as part of another, which holds the training hashes.

        It is meaningful from the start of `learn` onwards.
        """
        return not hasattr(self, "seen_")

    def _init_fitted_state(self) -> None:
        self._fit_settings = self._copy_settings()
        self._fit_settings.pop("device", None)
        self._fit_cache = {}

    def _adopt_fit(self, fitted: Self) -> None:
        """Take over the attributes of `fitted`, and delete those that it lacks."""
        with _attribute_lock:
            replaced = dict(vars(self))  # keeps finalizers from running under the lock
            self.__dict__.update(vars(fitted))
            for name in replaced.keys() - vars(fitted).keys():
                delattr(self, name)

    def _take_snapshot(self) -> Self:
        """Return a shallow copy with the fit's settings, which no later change or fit affects."""
        snapshot = object.__new__(type(self))
        with _attribute_lock:
            snapshot.__dict__.update(vars(self))
        if "catalog_" not in vars(snapshot):
            name = type(self).__name__
            raise NotFittedError(f"this {name} is not fitted yet: call fit(log) first")
        snapshot.__dict__.update(snapshot._fit_settings)
        return snapshot

    def _get_effective_settings(self) -> dict[str, object]:
        return (self._take_snapshot() if self.__sklearn_is_fitted__() else self)._copy_settings()

    def _get_cached(self, key: Hashable, compute: Callable[[], _Value]) -> _Value:
        """Return `compute()`, which runs once for each fit and `key`."""
        if key not in self._fit_cache:
            with get_process_state().cache_lock:
                if key not in self._fit_cache:
                    self._fit_cache[key] = compute()
        return self._fit_cache[key]  # type: ignore[no-any-return]


def as_fitted(
    method: Callable[Concatenate[_Estimator, _Parameters], _Value],
) -> Callable[Concatenate[_Estimator, _Parameters], _Value]:
    """Decorate a public method to validate its arguments and run on a snapshot of the fit.

    Attributes that `method` assigns are set on the estimator when it returns.
    """
    method = checked(method)

    @functools.wraps(method)
    def wrapper(
        self: _Estimator, /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> _Value:
        snapshot = self._take_snapshot()
        initial = dict(vars(snapshot))
        result = method(snapshot, *args, **kwargs)
        assigned = {
            name: value
            for name, value in vars(snapshot).items()
            if name not in initial or value is not initial[name]
        }
        if assigned:
            with _attribute_lock:
                if self._fit_cache is snapshot._fit_cache:  # else a refit has replaced that fit
                    self.__dict__.update(assigned)
        return result

    return wrapper
