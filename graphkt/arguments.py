"""Validation of a public function's arguments against its annotations.

An annotation states the type and, through `Range` or `Literal`, the valid values:

    @checked
    def split(self, fraction: Share, by: Literal["student", "time"]) -> ...
"""

import difflib
import functools
import inspect
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from graphkt.errors import ArgumentError, SettingError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")
_MAX_COMPARED = 20_000  # bounds the time of an error message about one of a million ids
_MAX_LISTED = 32
_TYPE_DESCRIPTIONS: dict[object, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text",
    os.PathLike: "a path",
    Sequence: "a list",
    Iterable: "a list",
    Mapping: "a dict",
    Callable: "a function",
}


@dataclass(frozen=True)
class Range:
    """The numbers that an argument may take, as in `Annotated[float, Range(above=0)]`."""

    at_least: float = -math.inf
    above: float = -math.inf
    at_most: float = math.inf
    below: float = math.inf

    def __contains__(self, value: float) -> bool:
        return self.at_least <= value <= self.at_most and self.above < value < self.below

    def __str__(self) -> str:
        bounds = {name: bound for name, bound in vars(self).items() if math.isfinite(bound)}
        return " and ".join(f"{name.replace('_', ' ')} {bound}" for name, bound in bounds.items())


Count = Annotated[int, Range(at_least=1)]
Natural = Annotated[int, Range(at_least=0)]
Positive = Annotated[float, Range(above=0)]
NonNegative = Annotated[float, Range(at_least=0)]
Probability = Annotated[float, Range(at_least=0, at_most=1)]
Share = Annotated[float, Range(at_least=0, below=1)]
ProperShare = Annotated[float, Range(above=0, below=1)]


def find_closest_name(
    name: object, valid: Iterable[str], min_similarity: float = 0.6
) -> str | None:
    """Return the name in `valid` that is most similar to `name`, or None if none is similar."""
    by_spelling = {other.casefold(): other for other in islice(valid, _MAX_COMPARED)}
    closest = difflib.get_close_matches(str(name).casefold(), by_spelling, 1, min_similarity)
    return by_spelling[closest[0]] if closest else None


def format_suggestion(name: object, valid: Iterable[str]) -> str:
    """Return the end of an error about `name`: the closest name in `valid`, or a list of them."""
    names = list(islice(valid, _MAX_COMPARED))
    if (closest := find_closest_name(name, names)) is not None:
        return f"; did you mean {closest!r}?"
    if not names:
        return "."
    ellipsis = ", …" if len(names) > _MAX_LISTED else ""
    return f"; choose from {', '.join(names[:_MAX_LISTED])}{ellipsis}."


def require_known(owner: str, noun: str, names: Iterable[str], valid: Collection[str]) -> None:
    """Raise `ArgumentError` for the first of `names` that is not in `valid`."""
    for name in names:
        if name not in valid:
            raise ArgumentError(f"{owner} has no {noun} {name!r}{format_suggestion(name, valid)}")


def require(name: str, value: object, annotation: object) -> None:
    """Raise `SettingError` or `ArgumentError` unless the argument `value` matches `annotation`."""
    if _is_valid(annotation, value):
        return
    members = _get_union_members(annotation)
    expected = " or ".join(dict.fromkeys(map(_describe_annotation, members)))
    message = f"{name} must be {expected}, not {_describe_value(value)}"
    for member in members:
        origin = get_origin(member)
        if origin is Literal and isinstance(value, str):
            closest = find_closest_name(value, map(str, get_args(member)))
            raise SettingError(message + (f"; did you mean {closest!r}?" if closest else ""))
        if origin is Annotated and _is_valid(get_args(member)[0], value):
            raise SettingError(message)
        if origin is Sequence and _is_list(value):
            for item in value:  # type: ignore[attr-defined]
                require(f"each of {name}", item, get_args(member)[0])
        if isinstance(value, type) and isinstance(member, type) and issubclass(value, member):
            raise ArgumentError(f"{message}: pass an instance, such as {value.__name__}()")
        if advice := getattr(member, "_advice", None):
            message += f": {advice}"
    raise ArgumentError(message)


def resolve_annotations(function: Callable[..., object]) -> dict[str, object]:
    """Return the annotations by parameter, except those that name a `TYPE_CHECKING` import."""
    resolved = {}
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    for name, annotation in inspect.get_annotations(function).items():
        try:
            resolved[name] = eval(annotation, scope) if isinstance(annotation, str) else annotation
        except NameError:
            continue
    return resolved


def checked(
    function: Callable[_Parameters, _Result], values: bool = True
) -> Callable[_Parameters, _Result]:
    """Make `function` reject unknown keywords and, if `values`, arguments of invalid value."""
    parameters = inspect.signature(function).parameters
    names = [name for name, p in parameters.items() if p.kind != p.VAR_KEYWORD]
    keywords = [name for name in names if name != "self"]
    required = [name for name in names if parameters[name].default is inspect.Parameter.empty]
    takes_any_keyword = len(names) < len(parameters)
    owner = function.__qualname__.removesuffix(".__init__")

    # Not `functools.cache`, which would keep a user's estimator from being sent to a worker.
    expected: dict[str, object] | None = None

    def get_annotations() -> dict[str, object]:
        """Omit those that allow any value, since a learner's calls take only microseconds."""
        resolved = resolve_annotations(function).items() if values else ()
        return {n: a for n, a in resolved if n in names and object not in _get_union_members(a)}

    @functools.wraps(function)
    def wrapper(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        nonlocal expected
        if kwargs and not (takes_any_keyword and kwargs.keys() >= set(required[len(args) :])):
            require_known(owner, "keyword", kwargs, keywords)
        if expected is None:
            expected = get_annotations()
        if expected:
            for name, value in (*zip(names, args, strict=False), *kwargs.items()):
                if name in expected:
                    require(name, value, expected[name])
        return function(*args, **kwargs)

    return wrapper


def has_bounds(annotation: object) -> bool:
    members = _get_union_members(annotation)
    return any(get_origin(member) in (Annotated, Literal) for member in members)


def _get_union_members(annotation: object) -> tuple[object, ...]:
    is_union = get_origin(annotation) in (Union, UnionType)
    return get_args(annotation) if is_union else (annotation,)


def _is_list(value: object) -> bool:
    is_array = getattr(value, "ndim", None) == 1
    return isinstance(value, list | tuple | set | frozenset) or is_array


def _is_valid(annotation: object, value: Any) -> bool:
    if annotation is bool:
        return getattr(value, "ndim", 0) == 0 and value in (True, False)
    if annotation is int:
        return isinstance(value, Integral) and not isinstance(value, bool)
    if annotation is float:
        return isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)
    origin = get_origin(annotation)
    if origin is None:
        is_class = isinstance(annotation, type) and annotation is not Any
        return not is_class or isinstance(value, annotation)  # type: ignore[arg-type]
    arguments = get_args(annotation)
    if origin in (Union, UnionType):
        return any(_is_valid(member, value) for member in arguments)
    if origin is Annotated:
        ranges = [extra for extra in arguments[1:] if isinstance(extra, Range)]
        return _is_valid(arguments[0], value) and all(value in bounds for bounds in ranges)
    if origin is Literal:
        return any(isinstance(value, type(choice)) and value == choice for choice in arguments)
    if origin is Sequence:
        return _is_list(value) and all(_is_valid(arguments[0], item) for item in value)
    if origin is Iterable and isinstance(value, str):
        return False
    return isinstance(value, origin)


def _describe_annotation(annotation: object) -> str:
    origin = get_origin(annotation)
    if origin is Annotated:
        base_type, bounds = get_args(annotation)[:2]
        return f"{_describe_annotation(base_type)} that is {bounds}"
    if origin is Literal:
        return " or ".join(map(repr, get_args(annotation)))
    base_type = origin or annotation
    return _TYPE_DESCRIPTIONS.get(base_type) or f"a {getattr(base_type, '__name__', base_type)}"


def _describe_value(value: object) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__} itself"
    if isinstance(value, str | Real | list | tuple | None):
        return repr(value)[:80]
    return f"a {type(value).__name__}"
