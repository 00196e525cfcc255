"""Thread limits, per-process locks, and the handling of CPU contention with other processes."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import joblib
import psutil
from threadpoolctl import LibController, ThreadpoolController

_POLL_SECONDS = 0.1
_TOLERATED_CPU_LOAD = 0.35  # the load of other processes that does not count as contention
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class _ProcessState:
    """Thread pools and locks of one process. A forked child gets a new instance."""

    def __init__(self, is_fork: bool = False) -> None:
        self.is_fork = is_fork  # of a process that may have started OpenMP's threads
        self.has_used_threads = is_fork
        self.applied_limit: tuple[int, int] | None = None  # CPU count, module count
        self.pools: list[LibController] = []
        # A forked child does not inherit the threads that run these pools or hold these locks.
        self.executors: dict[int, ThreadPoolExecutor] = {}  # by thread count
        self.cache_lock = threading.RLock()
        self.rng_lock = threading.RLock()
        self.kernel_check_lock = threading.RLock()
        self.kernel_pool_lock = threading.Lock()


_process_state = _ProcessState()


def get_process_state() -> _ProcessState:
    return _process_state


def _reset_after_fork() -> None:
    global _process_state
    torch, has_used_threads = sys.modules.get("torch"), _process_state.has_used_threads
    _process_state = _ProcessState(is_fork=has_used_threads or torch is not None)
    if has_used_threads and torch is not None:
        torch.set_num_threads(1)  # the parent used OpenMP, so torch would hang in the child


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def count_usable_cpus() -> int:
    """Return the CPU count that the affinity mask and the container's quota allow.

    It is 1 in a forked child, which would hang waiting for OpenMP threads that a fork does not
    copy.
    """
    return 1 if _process_state.is_fork else int(joblib.cpu_count())


def limit_threads() -> None:
    """Lower the thread counts of torch, OpenMP and BLAS to the usable CPUs. Never raise them."""
    _process_state.has_used_threads = True
    cpu_count = count_usable_cpus()
    torch = sys.modules.get("torch")
    if torch and torch.get_num_threads() > cpu_count:
        torch.set_num_threads(cpu_count)
    # The search for libraries takes milliseconds, and only an import can load a new one.
    if _process_state.applied_limit != (cpu_count, len(sys.modules)):
        _process_state.pools = ThreadpoolController().lib_controllers
        _process_state.applied_limit = (cpu_count, len(sys.modules))
    for pool in _process_state.pools:
        if (pool.num_threads or 0) > cpu_count:
            pool.set_num_threads(cpu_count)


def get_thread_count() -> int:
    """Return the lowest thread limit of OpenMP and BLAS, so `torch.set_num_threads` applies."""
    if _process_state.applied_limit is None:
        limit_threads()
    assert _process_state.applied_limit is not None
    return min(
        [_process_state.applied_limit[0], *(pool.num_threads or 1 for pool in _process_state.pools)]
    )


def map_in_threads(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Return `function(item)` for each of `items`, computed in a thread pool.

    `function` should release the GIL, and must not call `map_in_threads` itself.
    """
    if len(items) < 2 or (thread_count := get_thread_count()) == 1:
        return list(map(function, items))
    executor = _process_state.executors.get(thread_count) or ThreadPoolExecutor(
        thread_count, "graphkt"
    )
    return list(_process_state.executors.setdefault(thread_count, executor).map(function, items))


@contextmanager
def handle_cpu_contention() -> Iterator[None]:
    """Inside this block, make idle OpenMP threads sleep while other processes need the CPUs.

    OpenMP's threads spin for milliseconds at a barrier. That is fastest on an idle machine, but on
    a busy one it keeps the awaited thread off the CPU. Fewer threads would change the rounding, so
    only the wait policy changes.
    """
    limit_threads()
    finished = threading.Event()
    if sys.platform == "linux" and count_usable_cpus() > 1:  # elsewhere, OpenMP yields as it spins
        threading.Thread(
            target=_watch_cpu_load, args=(finished, _get_openmp_thread_count()), daemon=True
        ).start()
    try:
        yield
    finally:
        finished.set()


def _watch_cpu_load(finished: threading.Event, thread_count: int) -> None:
    cpus = os.sched_getaffinity(0)
    contention_ended: threading.Event | None = None
    previous_seconds = _measure_external_cpu_seconds(cpus)
    while not finished.wait(_POLL_SECONDS):
        current_seconds = _measure_external_cpu_seconds(cpus)
        external_load = (current_seconds - previous_seconds) / _POLL_SECONDS
        previous_seconds = current_seconds
        has_contention = (
            thread_count > 1 and external_load + thread_count > len(cpus) + _TOLERATED_CPU_LOAD
        )
        if has_contention and contention_ended is None:
            contention_ended = threading.Event()
            threading.Thread(target=_run_idle_team, args=(contention_ended,), daemon=True).start()
        elif not has_contention and contention_ended is not None:
            contention_ended.set()
            contention_ended = None
    if contention_ended is not None:
        contention_ended.set()


def _measure_external_cpu_seconds(cpus: set[int]) -> float:
    """Return the CPU time in seconds that other processes have used on `cpus`."""
    times = [usage for cpu, usage in enumerate(psutil.cpu_times(percpu=True)) if cpu in cpus]
    return sum(usage.user + usage.nice + usage.system for usage in times) - time.process_time()


def _list_gnu_openmp_pools() -> list[LibController]:
    return [pool for pool in _process_state.pools if pool.prefix == "libgomp"]


def _get_openmp_thread_count() -> int:
    """Return GNU OpenMP's thread limit for the calling thread. Each thread has its own."""
    return max((pool.num_threads for pool in _list_gnu_openmp_pools()), default=1)


def _run_idle_team(contention_ended: threading.Event) -> None:
    """Keep an idle, oversubscribed OpenMP team alive until `contention_ended` is set.

    GNU OpenMP reads its wait policy only at startup, but hardly spins while it manages more threads
    than there are CPUs (see GOMP_SPINCOUNT). A team lives as long as the thread that created it.
    """
    no_op = ctypes.CDLL(None).getpid
    for pool in _list_gnu_openmp_pools():
        pool.dynlib.GOMP_parallel(no_op, None, pool.dynlib.omp_get_num_procs() + 1, 0)
    contention_ended.wait()
