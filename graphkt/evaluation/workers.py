"""Running independent fits on joblib's workers: local processes, or a cluster such as Dask's."""

import functools
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import cloudpickle
import joblib
from joblib.parallel import get_active_backend

from graphkt import storage
from graphkt.errors import SettingError
from graphkt.utils.distributed import is_distributed_job
from graphkt.utils.logging import quiet
from graphkt.version import __version__

_Result = TypeVar("_Result")


def uses_workers(n_jobs: int | None) -> bool:
    """Whether `n_jobs`, or `joblib.parallel_config` if it is None, selects several workers."""
    if n_jobs == 0:
        raise SettingError("n_jobs must be a number of workers, or -1 for all CPUs, not 0")
    if joblib.effective_n_jobs(n_jobs) == 1:
        return False
    if is_distributed_job():
        raise SettingError(
            f"the processes of torchrun share each fit, so n_jobs must be 1, not {n_jobs}"
        )
    return True


def run_in_workers(
    functions: Iterable[Callable[[], _Result]], n_jobs: int | None
) -> Iterator[tuple[int, _Result]]:
    """Yield the index and the result of each of `functions`, in the order of completion.

    A backend that cannot stream results, such as Ray's, yields them after the last has finished.
    """
    can_stream = get_active_backend()[0].supports_return_generator
    return_as = "generator_unordered" if can_stream else "list"
    # Dask's backend scatters a task's large arguments, and data that is scattered to a worker is
    # lost with it. So the payload is part of the function, which the scheduler can send again.
    run_payload = functools.partial(_run_payload, storage.compute_code_digest())
    tasks = (
        joblib.delayed(functools.partial(run_payload, index, _serialize_function(function)))()
        for index, function in enumerate(functions)
    )
    yield from joblib.Parallel(n_jobs, return_as=return_as, batch_size=1)(tasks)


def _run_payload(code_digest: str, index: int, payload: bytes) -> tuple[int, Any]:
    """Deserialize inside the task, so that a module that the worker lacks raises in the caller."""
    if code_digest != storage.compute_code_digest():  # the caller's cache keys would be wrong
        raise SettingError(
            f"a worker's graphkt, version {__version__}, differs from the caller's. Install the "
            "same release on every machine, and restart the workers and the caller."
        )
    with quiet():
        return index, pickle.loads(payload)()


def _serialize_function(function: Callable[[], object]) -> bytes:
    """Pickle `function` for any backend. Classes defined in `__main__` are included by value."""
    try:
        return cloudpickle.dumps(function)  # type: ignore[no-any-return]
    except (pickle.PicklingError, TypeError) as error:
        raise SettingError(
            f"n_jobs sends each model and log to a worker, but one cannot be pickled: {error}"
        ) from error
