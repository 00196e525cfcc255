"""One fit's CUDA stream, random generator and captured graphs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from graphkt.utils.threads import get_process_state

_Result = TypeVar("_Result")
# Torch assigns its few streams round-robin, so concurrent fits could otherwise share one.
_idle_streams: defaultdict[torch.device, list["torch.cuda.Stream"]] = defaultdict(list)
_invalid_graphs: list["torch.cuda.CUDAGraph"] = []


class _Capture(NamedTuple):
    graph: "torch.cuda.CUDAGraph"
    result: object  # its tensors are overwritten by each replay


class CudaGraphs:
    """Runs functions of one tensor as CUDA graphs, concurrently with fits in other threads.

    The graphs share a memory pool, so a result is valid only until the next `run`.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.generator = torch.Generator(device)
        self._warmed_up_keys: set[Hashable] = set()
        self._captured: dict[Hashable, tuple[_Capture, Tensor]] = {}

    def run(self, function: Callable[..., _Result], *arguments: Hashable, plan: Tensor) -> _Result:
        """Return `function(*arguments, plan)`.

        For each value of `arguments` and each shape of `plan`, the first call runs eagerly, the
        second is captured, and later ones are replayed.
        """
        key = (function, arguments, plan.shape)
        if key not in self._warmed_up_keys:
            self._warmed_up_keys.add(key)
            with self.use_generator():
                return function(*arguments, plan)
        if key not in self._captured:
            buffer = plan.clone()
            self._captured[key] = self._capture(lambda: function(*arguments, buffer)), buffer
        capture, buffer = self._captured[key]
        buffer.copy_(plan)
        return self._replay(capture)  # type: ignore[no-any-return]

    def _replay(self, capture: _Capture) -> Any:
        capture.graph.replay()
        return capture.result

    @contextmanager
    def use_generator(self) -> Iterator[None]:
        """Make `generator` the device's default. A graph keeps the one it was captured with."""
        default = torch.cuda.default_generators[self.device.index]
        with get_process_state().rng_lock:
            previous = default.graphsafe_get_state()
            default.graphsafe_set_state(self.generator)
            try:
                yield
            finally:
                default.graphsafe_set_state(previous)

    def _capture(self, function: Callable[[], object]) -> _Capture:
        """Capture `function` without `torch.cuda.graph`, whose synchronization blocks all fits."""
        graph = torch.cuda.CUDAGraph()
        pools = (other.graph.pool() for other, _ in self._captured.values())
        pool = next(pools, None) or torch.cuda.graph_pool_handle()
        with self.use_generator():  # its lock allows one capture at a time
            if torch.cuda.memory_reserved(self.device) > torch.cuda.mem_get_info(self.device)[0]:
                torch.cuda.empty_cache()  # nothing else frees the memory of earlier fits' graphs
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                result = function()
            except BaseException:
                self._abort_capture(graph, pool)
                raise
            graph.capture_end()
        return _Capture(graph, result)

    def _abort_capture(self, graph: "torch.cuda.CUDAGraph", pool: tuple[int, int]) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # Torch 2.11 then leaves the generator and its allocators recording into the graph.
            self.generator = torch.Generator(self.device)
            _invalid_graphs.append(graph)
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self.device.index, pool)

    def is_memory_low(self) -> bool:
        """Return whether less than half of the device's memory is available."""
        free, total = torch.cuda.mem_get_info(self.device)
        cached = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return free + cached < total / 2

    def clear(self) -> None:
        """Delete all graphs. None can be deleted alone, since they share cuBLAS's workspace."""
        torch.cuda.current_stream(self.device).synchronize()
        with get_process_state().rng_lock:
            self._warmed_up_keys.clear()
            self._captured.clear()


@contextmanager
def open_graphs(device: torch.device) -> Iterator[CudaGraphs]:
    """Yield a `CudaGraphs` for `device`, and run this thread on a stream that no other fit uses."""
    try:
        stream = _idle_streams[device].pop()
    except IndexError:
        stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
    stream.wait_stream(torch.cuda.current_stream(device))
    graphs = CudaGraphs(device)
    # Autograd's worker thread would serialize the backward passes of all fits.
    with (
        torch.cuda.device(device),
        torch.cuda.stream(stream),
        torch.autograd.set_multithreading_enabled(False),
    ):
        try:
            yield graphs
        finally:
            graphs.clear()
            _idle_streams[device].append(stream)
