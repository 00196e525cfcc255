"""Transforms that read answers are deferred, and run on the answers that a fit may use."""

import copy
import dis
import functools
import inspect
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from graphkt.data.answers import UNKNOWN, Answers
from graphkt.data.post_answer_columns import find_post_answer_columns
from graphkt.errors import LeakError, SettingError
from graphkt.storage.user_code import UserCode, get_code_name
from graphkt.utils.built_in import is_built_in

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Transform: TypeAlias = Callable[[Any], Any]  # from a `HeteroData` to another
_CANNOT_REPLACE = (
    "that the fit cannot replace, so test answers could reach the graph. Make it a "
    "kt.transforms.LogTransform, and read only self.log."
)


def flatten_transforms(transform: Transform | Sequence[Transform] | None) -> list[Transform]:
    """Flatten `transform`, which may be one transform, a sequence or a `Compose`, into a list."""
    if type(transform).__name__ == "Compose":
        transform = transform.transforms  # type: ignore[union-attr]
    if isinstance(transform, list | tuple):
        return [step for part in transform for step in flatten_transforms(part)]
    return [] if transform is None else [transform]  # type: ignore[list-item]


def serialize_transforms(steps: Sequence[Transform]) -> list[Transform]:
    """Return the stored form of `steps`: built-in ones without their log, and others by name."""
    return [step if is_built_in(type(step)) else UserCode(get_code_name(step)) for step in steps]


def is_answer_dependent(step: Transform) -> bool:
    if hasattr(step, "uses_labels"):
        return True
    return bool([*_find_referenced_logs(step), *_find_nonlocal_logs(step)])


def is_label_dependent(step: Transform) -> bool:
    return is_answer_dependent(step) and getattr(step, "uses_labels", True)


def apply_transforms(
    steps: Sequence[Transform], graph: "HeteroData", log: Answers, labelled: Answers | None = None
) -> "HeteroData":
    """Apply `steps` to `graph`, with `log` replacing any log that they reference.

    A step that uses labels gets `labelled` instead, unless that is None.
    """
    from torch_geometric.data import HeteroData

    for step in steps:
        if isinstance(step, type):
            name = step.__name__
            raise SettingError(
                f"transform has the class {name}: pass an instance, such as {name}()"
            )
        answers = labelled if labelled is not None and is_label_dependent(step) else log
        graph = replace_log(step, answers)(copy.copy(graph))
        if not isinstance(graph, HeteroData):
            type_name = type(graph).__name__
            raise SettingError(f"{get_code_name(step)} must return a HeteroData, got {type_name}")
    return graph


def _find_referenced_logs(value: object, depth: int = 2) -> Iterator[Answers]:
    """Yield the logs in the attributes, items, closure or partial arguments of `value`."""
    if isinstance(value, Answers):
        yield value
    elif depth >= 0:
        for reference in _list_references(value):
            yield from _find_referenced_logs(reference, depth - 1)


def _find_nonlocal_logs(step: Transform) -> list[str]:
    """Return the global and nonlocal variables from which the methods of `step` read a log."""
    if is_built_in(type(step)):
        return []
    names = []
    for method in filter(inspect.isfunction, vars(type(step)).values()):
        variables = inspect.getclosurevars(method)
        values = {**variables.nonlocals, **variables.globals}
        for instruction in dis.get_instructions(method):  # `values` may list attributes too
            is_read = instruction.opname in ("LOAD_GLOBAL", "LOAD_DEREF")
            if is_read and isinstance(values.get(instruction.argval), Answers):
                names.append(instruction.argval)
    return names


def _list_references(value: object) -> list[object]:
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__self__, value.__func__]
    if inspect.isfunction(value):
        variables = inspect.getclosurevars(value)
        defaults = value.__defaults__ or ()
        return [*variables.nonlocals.values(), *variables.globals.values(), *defaults]
    if isinstance(value, list | tuple | dict):
        return list(value.values() if isinstance(value, dict) else value)
    is_plain_object = not (inspect.ismodule(value) or inspect.isclass(value))
    return list(getattr(value, "__dict__", {}).values()) if is_plain_object else []


def _mask_outcomes(log: Answers, step: Transform) -> Answers:
    """Return `log` without its labels and the columns that are known only after an answer."""
    # Built-in steps read no column, so the test of each column's values is skipped for them.
    hidden = [] if is_built_in(type(step)) else find_post_answer_columns(log.columns, log)
    columns = {name: column for name, column in log.columns.items() if name not in hidden}
    return replace(log, correct=np.full_like(log.correct, UNKNOWN), columns=columns)


def replace_log(step: Transform, log: Answers) -> Transform:
    """Return a copy of `step` that reads `log`, whose labels are hidden unless `step` uses them."""
    if not is_answer_dependent(step):
        return step
    if not is_label_dependent(step):
        log = _mask_outcomes(log, step)
    step_name = get_code_name(step)
    if variables := _find_nonlocal_logs(step):
        raise LeakError(f"{step_name} reads the variable {variables[0]!r}, a log {_CANNOT_REPLACE}")
    if hasattr(step, "_copy_with_log"):
        return step._copy_with_log(log)  # type: ignore[no-any-return]
    attributes = getattr(step, "__dict__", {})
    names = [name for name, value in attributes.items() if isinstance(value, Answers)]
    if not names or any(hasattr(value, "shape") for value in attributes.values()):
        raise LeakError(f"{step_name} holds a log, or arrays beside one, {_CANNOT_REPLACE}")
    step = copy.copy(step)
    vars(step).update(dict.fromkeys(names, log))
    return step


@dataclass(frozen=True, eq=False)
class GraphProvenance:
    """The record that a transform which read answers leaves on a graph, so a fit can rebuild it."""

    before: "HeteroData"
    steps: tuple[Transform, ...]
    fingerprint: int  # of the graph after `steps`


def compute_fingerprint(graph: "HeteroData") -> int:
    """Return a checksum of the keys and tensors of all node and edge stores of `graph`."""
    import torch

    crc = 0
    for store in (*graph.node_stores, *graph.edge_stores):
        for name, value in store.items():
            crc = zlib.crc32(f"{store._key}{name}".encode(), crc)
            if isinstance(value, torch.Tensor):
                crc = zlib.crc32(value.detach().cpu().to_dense().numpy().tobytes(), crc)
    return crc
