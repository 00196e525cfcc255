"""An estimator's constructor parameters: declaration, validation, copies and serialization."""

import copy
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator

from graphkt.arguments import checked, has_bounds, require, require_known, resolve_annotations
from graphkt.utils.built_in import is_built_in, mark_built_in

_Params = TypeVar("_Params", bound="Settings")
_Value = TypeVar("_Value")


class Settings(BaseEstimator):
    """Base class whose constructor only stores its arguments.

    The constructor's annotations give each setting's type and bounds, as in `dim: Count` or `link:
    Literal["logit", "probit"]`. A fit validates the values against them.
    """

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = checked(cls.__init__, values=False)  # type: ignore[method-assign]

    def _store_params(self, arguments: dict[str, object]) -> None:
        """Store the constructor's `arguments`, which are its `locals()`, as attributes."""
        self.__dict__ |= {name: value for name, value in arguments.items() if name != "self"}

    def set_params(self, **settings: object) -> Self:
        """Change settings for the next fit. Until then only `device` changes a fitted model."""
        # A new nested estimator has its own settings, which the same call may set.
        outer_settings = {name: value for name, value in settings.items() if "__" not in name}
        require_known(type(self).__name__, "setting", outer_settings, self.get_params())
        candidate = copy.copy(self)
        candidate.__dict__ |= outer_settings
        require_known(type(self).__name__, "setting", settings, candidate.get_params())
        return super().set_params(**settings)  # type: ignore[no-any-return]

    def _check_settings(self) -> None:
        constructor = type(self).__init__
        parameters = inspect.signature(constructor).parameters
        for name, annotation in resolve_annotations(constructor).items():
            # In user code, an annotation without bounds may be imprecise, so it is not enforced.
            if name in parameters and (is_built_in(constructor) or has_bounds(annotation)):
                require(name, getattr(self, name), annotation)

    def _copy_settings(self) -> dict[str, object]:
        """Return a copy of the settings that shares no container or nested estimator with
        `self`."""
        settings = self.get_params(deep=False)
        for name, value in settings.items():
            if isinstance(value, Settings):
                settings[name] = type(value)(**value._get_effective_settings())
            elif isinstance(value, list | dict | set | np.ndarray):
                settings[name] = copy.deepcopy(value)
        return dict(settings)

    def _get_effective_settings(self) -> dict[str, object]:
        return self._copy_settings()


class overridable_property(Generic[_Value]):
    """A read-only property that a subclass may shadow with a setting or fitted attribute."""

    def __init__(self, getter: Callable[[Any], _Value]) -> None:
        self.getter = getter
        self.__doc__ = getter.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> _Value:
        return self if instance is None else self.getter(instance)  # type: ignore[return-value]


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def generate_init(cls: type[_Params]) -> type[_Params]:
    """Generate the constructor of `cls` from its dataclass fields, including inherited ones.

    A subclass declares only the parameters that it adds or changes. `field(init=False)` marks a
    fitted attribute, or an inherited parameter that the constructor omits.
    """
    dataclass(cls, eq=False, repr=False, match_args=False)
    cls.__init__ = checked(cls.__init__, values=False)  # type: ignore[method-assign]
    return mark_built_in(cls) if is_built_in(cls) else cls


def serialize_settings(model: Settings) -> dict[str, object]:
    """Return the settings of `model` as JSON types. Nested ones have keys like `embedding__dim`."""

    def to_json_value(value: object) -> object:
        if isinstance(value, Settings):
            return type(value).__name__
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

    return dict(json.loads(json.dumps(model.get_params(), default=to_json_value, skipkeys=True)))
