"""Detects, before capture, what would make a step incorrect or impossible as a CUDA graph."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from graphkt.errors import CaptureError

Operation = tuple[object, ...]  # a function's name, and its arguments' shapes or constant values

_DEVICE_READS = (
    "item tolist numpy __array__ __bool__ __int__ __float__ __index__ is_nonzero equal allclose "
    "nonzero argwhere masked_select unique unique_consecutive bincount"
)
_DEVICE_WRITES = "tensor as_tensor new_tensor"
_SYNCHRONIZING = frozenset(f"{_DEVICE_READS} {_DEVICE_WRITES}".split())
_INDEXING = ("__getitem__", "__setitem__")
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_CONSTANT_TYPES = (bool, int, float, str)


def _flatten(values: Iterable[object]) -> Iterator[object]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from _flatten(value)
        elif isinstance(value, slice):
            yield from (value.start, value.stop, value.step)
        else:
            yield value


class StepAudit(TorchFunctionMode):
    """Records torch's operations, and raises `CaptureError` at one that involves the host or
    reads a tensor that the `previous` step created."""

    def __init__(self, previous: "StepAudit | None" = None) -> None:
        super().__init__()
        self.operations: list[Operation] = []
        self.created: dict[int, Tensor] = {}  # by id
        self.previously_created = {} if previous is None else previous.created

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        arguments = list(_flatten([args, list(kwargs.values())]))
        inputs = [value for value in arguments if isinstance(value, Tensor)]
        if any(id(tensor) in self.previously_created for tensor in inputs) or function == _SET_DATA:
            raise CaptureError(
                "it replaces a tensor at each step, where it must update it in place"
            )
        if name in ("__get__", "__set__", "__len__", "size", "dim", "numel"):
            return function(*args, **kwargs)
        if name in _SYNCHRONIZING:
            raise CaptureError(f"it calls {name}, which synchronises the device with the host")
        if name in _INDEXING and any(map(_is_dynamic_index, _flatten(args[1:2]))):
            raise CaptureError("it indexes a tensor with a mask or a host array")
        result = function(*args, **kwargs)
        # A returned Python number, such as `data_ptr()`, is not part of the operation.
        outputs = [value for value in _flatten([result]) if isinstance(value, Tensor)]
        if any(tensor.is_cpu for tensor in inputs + outputs):
            raise CaptureError(f"it calls {name} with a tensor on the host")
        self.created |= {id(y): y for y in outputs if all(y is not x for x in inputs)}
        constants = (repr(value) for value in arguments if isinstance(value, _CONSTANT_TYPES))
        self.operations.append((name, *(x.shape for x in inputs + outputs), *constants))
        return result


def _is_dynamic_index(index: object) -> bool:
    return isinstance(index, np.ndarray) or getattr(index, "dtype", None) == torch.bool


def require_same_operations(first: list[Operation], second: list[Operation]) -> None:
    """Raise `CaptureError` if the operations of the steps `first` and `second` differ.

    A graph replays the operations and the Python numbers that it was captured with.
    """
    for expected, actual in zip([*first, ("end",)], [*second, ("end",)], strict=False):
        if expected != actual:
            raise CaptureError(f"its operations differ between steps: {expected} and {actual}")


def list_python_state(network: nn.Module) -> dict[str, object]:
    """Return the number and string attributes in `network`, which a replay would not update."""
    return {
        f"{type(module).__name__}.{name}": repr(value)
        for module in network.modules()
        for name, value in vars(module).items()
        if isinstance(value, _CONSTANT_TYPES)
    }


class NetworkSnapshot:
    """A copy of the attributes and tensors of `network`, and of `extras`, to undo steps."""

    def __init__(self, network: nn.Module, extras: Iterable[Tensor]) -> None:
        self._namespaces = [
            (namespace, dict(namespace))
            for module in network.modules()
            for namespace in (vars(module), module._buffers, module._parameters)
        ]
        values = [*extras, *(value for _, saved in self._namespaces for value in saved.values())]
        self._tensors = [
            (value, value.data, value.detach().clone())
            for value in values
            if isinstance(value, Tensor) and _is_writable(value)
        ]

    @torch.no_grad()
    def restore_tensors(self) -> None:
        for tensor, data, saved in self._tensors:
            tensor.data = data
            tensor.copy_(saved)
            tensor.grad = None

    def restore_all(self) -> None:
        """Restore the tensors and attributes, which drops what the modules have cached since."""
        self.restore_tensors()
        for namespace, saved in self._namespaces:
            namespace.clear()
            namespace.update(saved)  # type: ignore[arg-type]


def _is_writable(tensor: Tensor) -> bool:
    is_plain = tensor.is_leaf and tensor.layout == torch.strided and not tensor.is_inference()
    return is_plain and 0 not in tensor.stride()  # an expanded tensor has a stride of 0


class NoDropout(TorchFunctionMode):
    """Disables dropout, and leaves everything else in training mode."""

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if "dropout" in getattr(function, "__name__", "") and args and torch.is_tensor(args[0]):
            return args[0]
        return function(*args, **kwargs or {})
