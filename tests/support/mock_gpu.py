"""A mock CUDA device, whose tensors are stored on the CPU but report `cuda:0`.

Code then takes its GPU paths with real values, and fails as on a GPU if it mixes devices or passes
such a tensor to NumPy. No CUDA kernel runs, nor Triton or cuDNN. As a plugin, `pytest -p mock_gpu
-m gpu` runs the GPU tests on it.
"""

from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from graphkt.nn.kernels import verification
from graphkt.training import cuda_graphs
from graphkt.utils.threads import get_process_state

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
CROSS_DEVICE_FUNCTIONS = {"copy_", "__setitem__", "_has_compatible_shallow_copy_type"}
FIRST_OPERAND_FUNCTIONS = {"__getitem__", "expand_as", "view_as", "reshape_as"}
SEQUENCE_TYPES = (list, tuple)


def is_on_gpu(tensor):
    """Return whether `tensor` is on the mock device. Views share the mark, which is on the
    storage."""
    return hasattr(tensor.untyped_storage(), "is_on_gpu")


def mark_on_gpu(result):
    for tensor in iter_tensors([result]):
        tensor.untyped_storage().is_on_gpu = True
    return result


def iter_tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, SEQUENCE_TYPES):
            yield from iter_tensors(value)


def move_tensor(tensor, device, dtype=None):
    if (device.type == "cuda") == is_on_gpu(tensor):
        return tensor.to(dtype)
    copy = tensor.to(dtype, copy=True)
    return mark_on_gpu(copy) if device.type == "cuda" else copy


def mock_to(tensor, *arguments, device=None, dtype=None, non_blocking=False, copy=False):
    for argument in arguments:
        if isinstance(argument, Tensor):
            device, dtype = CUDA if is_on_gpu(argument) else CPU, argument.dtype
        elif isinstance(argument, torch.dtype):
            dtype = argument
        elif isinstance(argument, str | torch.device):
            device = argument
    device = device or (CUDA if is_on_gpu(tensor) else CPU)
    result = move_tensor(tensor, torch.device(device), dtype or tensor.dtype)
    return mark_on_gpu(result) if torch.device(device).type == "cuda" else result


def pin_memory(tensor):
    """Copy `tensor` with its strides, so that a broadcast array is rejected, as in torch."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)


TRANSFER_FUNCTIONS = {
    "to": mock_to,
    "cpu": lambda tensor: mock_to(tensor, CPU),
    "cuda": lambda tensor: mock_to(tensor, CUDA),
    "pin_memory": pin_memory,
}
PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}


class MockGPU(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name, keywords = function.__name__, keywords or {}
        if any(
            issubclass(tensor_type, torch.nn.parameter.UninitializedTensorMixin)
            for tensor_type in types
        ):
            return function(*arguments, **keywords)
        if name == "__get__":
            return self.get_attribute(function, arguments[0])
        if name in TRANSFER_FUNCTIONS:
            return TRANSFER_FUNCTIONS[name](*arguments, **keywords)
        if keywords.get("device") is not None:
            if torch.device(keywords["device"]).type != "cuda":
                return function(*arguments, **keywords)
            return mark_on_gpu(function(*arguments, **keywords | {"device": CPU}))

        tensors = list(iter_tensors([*arguments, *keywords.values()]))
        if name == "__set__" or not any(map(is_on_gpu, tensors)):
            return function(*arguments, **keywords)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a cuda:0 tensor to numpy: use Tensor.cpu() first")
        if name == "lstm":  # a packed sequence's sizes stay on the host
            tensors = [tensor for tensor in tensors if tensor.is_floating_point()]
        if name in CROSS_DEVICE_FUNCTIONS or (
            name in FIRST_OPERAND_FUNCTIONS and is_on_gpu(tensors[0])
        ):
            tensors = tensors[:1]
        if any(tensor.ndim and not is_on_gpu(tensor) for tensor in tensors):
            if name in CROSS_DEVICE_FUNCTIONS:
                return function(*arguments, **keywords)
            raise RuntimeError(f"{name} expected all tensors on one device, but got cuda:0 and cpu")
        return mark_on_gpu(function(*arguments, **keywords))

    def get_attribute(self, getter, tensor):
        name, value = getter.__self__.__name__, getter(tensor)
        if not is_on_gpu(tensor):
            return value
        return mark_on_gpu(value) if name == "grad" else PROPERTIES.get(name, value)


class HostGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)


class MockGraph(TorchDispatchMode):
    """Like a CUDA graph, it replays operators on their recorded memory, and runs no Python."""

    def __init__(self, function):
        super().__init__()
        self.calls = []
        with self:
            self.result = function()
        self.has_run = True  # unlike a capture, the recording computes

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or else the first call imports the compiler

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if not (operator.is_view or torch.Tag.inplace_view in operator.tags):
            aliases = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, [result]))
            self.calls.append((operator, *aliases))
        return result

    def replay(self):
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for operator, args, kwargs, outputs in () if self.has_run else self.calls:
                results = iter_tensors([operator(*args, **kwargs)])
                for output, result in zip(iter_tensors(outputs), results, strict=True):
                    if output.data_ptr() != result.data_ptr():
                        output.copy_(result)
        self.has_run = False
        return self.result


class MockGraphs(cuda_graphs.CudaGraphs):
    @contextmanager
    def use_generator(self):
        with get_process_state().rng_lock:
            previous = torch.get_rng_state()
            torch.set_rng_state(self.generator.get_state())
            try:
                yield
            finally:
                self.generator.set_state(torch.get_rng_state())
                torch.set_rng_state(previous)

    def _capture(self, function):
        with self.use_generator():
            return MockGraph(function)

    def _replay(self, graph):
        with self.use_generator():
            return graph.replay()

    def is_memory_low(self):
        return False

    def clear(self):
        self._warmed_up_keys.clear()
        self._captured.clear()


@contextmanager
def use_mock_gpu():
    """Install the mock device inside this block. It uses the CPU's random generator."""
    return_values = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "is_current_stream_capturing": False,
        "synchronize": None,
        "get_rng_state": None,
        "set_rng_state": None,
    }
    with pytest.MonkeyPatch.context() as patch, MockGPU():
        for name, return_value in return_values.items():
            patch.setattr(torch.cuda, name, lambda *_, return_value=return_value: return_value)
        patch.setattr(torch, "Generator", HostGenerator)
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda _: False)
        patch.setattr(verification, "_is_verified", {})
        patch.setattr(verification, "find_failure", lambda *_: "cannot run on a mock device")
        patch.setattr(cuda_graphs, "open_graphs", lambda device: nullcontext(MockGraphs(device)))
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    if any(mark.kwargs.get("hardware") for mark in item.iter_markers("gpu")):
        item.add_marker(pytest.mark.skip("needs a real GPU"))
    with use_mock_gpu():
        return (yield)
