"""A bounded thread pool that runs independent fits concurrently on the visible GPUs.

Torch is imported only for jobs that use a GPU.
"""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, TypeVar

from graphkt.errors import SettingError
from graphkt.utils.distributed import is_distributed_job
from graphkt.utils.imports import import_module
from graphkt.utils.threads import count_usable_cpus

if TYPE_CHECKING:
    from graphkt.training.runtime import Device

MAX_JOBS_PER_GPU = 8
# Out-of-memory errors of torch and cuBLAS, and a device synchronization during a graph capture.
_CONTENTION_MESSAGES = ("out of memory", "_ALLOC_FAILED", "is capturing", "during capture")
_Result = TypeVar("_Result")
_cancellation_check: ContextVar[Callable[[], bool] | None] = ContextVar(
    "cancellation_check", default=None
)


class JobCancelled(BaseException):
    """Stops a cancelled job. It is not an `Exception`, so the job's error handling ignores it."""


@dataclass(frozen=True)
class Job(Generic[_Result]):
    """`function` runs in a worker thread whose current device is `gpu`, and may be called again
    after a contention error. With `gpu=None` it runs alone, in the calling thread."""

    function: Callable[[], _Result]
    gpu: int | None = None

    def run(self) -> _Result:
        with use_gpu(self.gpu):
            return self.function()


def raise_if_retryable(error: Exception) -> None:
    """In a worker, re-raise `error` if other fits may have caused it, to retry the job alone."""
    if _cancellation_check.get() is not None and _is_contention_error(error):
        raise error


def raise_if_cancelled() -> None:
    """Raise `JobCancelled` in a job whose result is no longer needed. A no-op outside the pool."""
    is_cancelled = _cancellation_check.get()
    if is_cancelled is not None and is_cancelled():
        raise JobCancelled


def find_gpus(device: "Device") -> list[int]:
    """Return the indices of the GPUs that fits on `device` may use, the current one first.

    The list is empty if `device` is not a CUDA device, or if each fit is distributed over
    processes.
    """
    import torch

    from graphkt.training.runtime import choose_device

    if is_distributed_job() or (
        torch.distributed.is_available() and torch.distributed.is_initialized()
    ):
        return []
    try:
        resolved_device = choose_device(device)
    except SettingError:  # the fit raises it again, where the caller handles errors
        return []
    if resolved_device.type != "cuda":
        return []
    if device is not None and torch.device(device).index is not None:
        return [resolved_device.index]
    gpu_count = torch.cuda.device_count()
    return [(resolved_device.index + offset) % gpu_count for offset in range(gpu_count)]


def assign_gpu(gpus: Sequence[int], job_index: int) -> int | None:
    """Return the one of `gpus` for the job `job_index`, or None if there are none.

    It is round-robin, not by load: GPUs may round differently, and timing must not change results.
    """
    return gpus[job_index % len(gpus)] if gpus else None


def use_gpu(gpu: int | None) -> AbstractContextManager[object]:
    """Make `gpu` the calling thread's current device. With None, change nothing."""
    if gpu is None:
        return nullcontext()
    import torch

    return torch.cuda.device(gpu)


def run_jobs(jobs: Iterable[Job[_Result]], collect: Callable[[_Result], None]) -> None:
    """Run `jobs`, and pass their results to `collect`, in order and in the calling thread.

    `jobs` is read at most one job ahead of those that have started. If a job raises, later jobs
    are cancelled and earlier ones finish, so the error raised is that of a serial run. No worker
    thread outlives the call.
    """
    pool = _JobPool(collect)

    def iter_jobs() -> Iterator[Job[_Result]]:
        try:
            yield from jobs
        except Exception:
            pool.collect_all()
            raise

    try:
        for index, job in enumerate(iter_jobs()):
            pool.submit(index, job)
        pool.collect_all()
    finally:
        pool.close()


class _JobPool(Generic[_Result]):
    def __init__(self, collect: Callable[[_Result], None]) -> None:
        self.collect = collect
        self.max_jobs = count_usable_cpus()
        self.max_jobs_per_gpu = MAX_JOBS_PER_GPU
        self.executor = ThreadPoolExecutor(self.max_jobs, "graphkt-fit")
        # After a contention error, a future's result is its job, which is then retried.
        self.uncollected: deque[tuple[int, Future[_Result | Job[_Result]]]] = deque()
        self.failed_indices: list[int] = []
        self.has_contention = False

    def submit(self, index: int, job: Job[_Result]) -> None:
        if job.gpu is None:
            self.collect_all()
            self.collect(job.run())
            return
        # Threads that first enter a package through different submodules can deadlock.
        import_module("torch_geometric")
        self._wait_for_capacity(job.gpu)
        future = self.executor.submit(copy_context().run, self._run_in_worker, index, job)
        self.uncollected.append((job.gpu, future))

    def collect_all(self) -> None:
        while self.uncollected:
            self._collect_next()

    def close(self) -> None:
        self.failed_indices.append(-1)  # cancels every job
        self.executor.shutdown(cancel_futures=True)

    def _wait_for_capacity(self, gpu: int) -> None:
        while True:
            while self.uncollected and self.uncollected[0][1].done():
                self._collect_next()
            running = {future: index for index, future in self.uncollected if not future.done()}
            if self.failed_indices or self.has_contention:
                self.collect_all()
                return
            is_gpu_full = list(running.values()).count(gpu) >= self.max_jobs_per_gpu
            if len(running) < self.max_jobs and not is_gpu_full:
                return
            wait(running, return_when=FIRST_COMPLETED)

    def _collect_next(self) -> None:
        result = self.uncollected.popleft()[1].result()
        self.collect(self._retry_alone(result) if isinstance(result, Job) else result)

    def _retry_alone(self, job: Job[_Result]) -> _Result:
        wait([future for _, future in self.uncollected])
        if self.has_contention:
            self.has_contention = False
            self.max_jobs_per_gpu = max(self.max_jobs_per_gpu // 2, 1)
        gc.collect()  # reference cycles may still hold the other fits' tensors
        return job.run()

    def _run_in_worker(self, index: int, job: Job[_Result]) -> _Result | Job[_Result]:
        _cancellation_check.set(lambda: min(self.failed_indices, default=index) < index)
        try:
            raise_if_cancelled()
            return job.run()
        except BaseException as error:
            if not _is_contention_error(error):
                self.failed_indices.append(index)
                raise
        self.has_contention = True
        return job


def _is_contention_error(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and any(
        message in str(error) for message in _CONTENTION_MESSAGES
    )
