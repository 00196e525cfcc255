"""Device selection, seeded random state, and the process group of a torchrun job."""

import atexit
import os

import numpy as np
import torch
import torch.distributed as distributed
from torch import Tensor

from graphkt.arguments import format_suggestion
from graphkt.errors import Hint, Option, SettingError
from graphkt.utils.distributed import is_distributed_job
from graphkt.utils.logging import format_count
from graphkt.utils.threads import get_process_state, limit_threads

Device = str | int | torch.device | None
CPU = torch.device("cpu")
_CPU_OPTION = Option("device", "cpu")


def choose_device(device: Device) -> torch.device:
    """Validate `device` and return it as a `torch.device`. None selects a GPU if there is one."""
    limit_threads()
    if device is None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        resolved_device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        hint = format_suggestion(device, ["cpu", "cuda", "cuda:0", "mps"])
        raise SettingError(f"device={device!r} is not a device{hint}") from error
    if resolved_device.type in ("cpu", "meta"):
        return resolved_device
    backend = getattr(torch, resolved_device.type, None)
    if not (hasattr(backend, "is_available") and backend.is_available()):  # type: ignore[union-attr]
        raise SettingError(
            f"device={device!r} is not available: torch detects no such GPU.",
            Hint("Use {}.", _CPU_OPTION),
        )
    return _resolve_gpu(resolved_device) if resolved_device.type == "cuda" else resolved_device


def choose_learner_device(device: Device) -> Device:
    """Return `device`, but the CPU for None, since a learner's few rows run faster there."""
    return "cpu" if device is None and torch.cuda.is_available() else device


def check_after_fork(device: Device) -> None:
    """In a forked child, limit torch to one thread, and raise if `device` is an unusable GPU.

    Call it before running a network that the parent process may have built.
    """
    if get_process_state().is_fork:
        choose_device(device)


def _resolve_gpu(resolved_device: torch.device) -> torch.device:
    gpu_count = torch.cuda.device_count()
    # Every process checks the count for the whole machine, so that all fail and none blocks.
    if (
        is_distributed_job()
        and (process_count := int(os.environ.get("LOCAL_WORLD_SIZE", 1))) > gpu_count
    ):
        raise SettingError(
            f"{process_count} processes on this machine need a GPU each, "
            f"but torch detects {gpu_count}.",
            Hint("Start fewer processes, or use {}.", _CPU_OPTION),
        )
    try:
        current_index = torch.cuda.current_device()
    except RuntimeError as error:
        if not get_process_state().is_fork:
            raise
        raise SettingError(
            "CUDA was initialized before this process was forked, and cannot be used in it.",
            Hint(
                'Fit or load the model after the fork, use the start method "spawn", or use {}.',
                _CPU_OPTION,
            ),
        ) from error
    index = resolved_device.index
    if index is None:
        index = (
            int(os.environ.get("LOCAL_RANK", current_index))
            if is_distributed_job()
            else current_index
        )
    if index >= gpu_count:
        raise SettingError(
            f"device='cuda:{index}' does not exist: torch detects "
            f"{format_count(gpu_count, 'GPU')}, numbered from cuda:0"
        )
    return torch.device("cuda", index)


def mix_seeds(*seeds: int) -> int:
    return int(np.random.default_rng(seeds).integers(1 << 62))


class RandomStream:
    """A seeded random state for torch, which continues from one `with` block to the next.

    Torch's generators are global to the process, so a block swaps its state in under a lock, and
    restores the previous state on exit.
    """

    def __init__(self, device: torch.device, *seeds: int) -> None:
        seed = mix_seeds(*seeds)
        devices = [CPU] if device.type in ("cpu", "meta") else [CPU, device]
        self.states = {
            device: torch.Generator(device).manual_seed(seed).get_state() for device in devices
        }
        self.lock = get_process_state().rng_lock

    def __enter__(self) -> None:
        self.lock.acquire()
        self._swap_states()

    def __exit__(self, *exception: object) -> None:
        try:
            self._swap_states()
        finally:
            self.lock.release()

    def _swap_states(self) -> None:
        self.states = {
            device: _swap_rng_state(device, state) for device, state in self.states.items()
        }


def _swap_rng_state(device: torch.device, state: Tensor) -> Tensor:
    """Set the random state of `device` to `state`, and return the previous one."""
    backend, args = (torch, []) if device == CPU else (torch.get_device_module(device), [device])
    previous_state: Tensor = backend.get_rng_state(*args)
    backend.set_rng_state(state, *args)
    return previous_state


def join_process_group(device: torch.device) -> tuple[int, int]:
    """Join torchrun's process group, and return the rank and world size, or else 0 and 1."""
    if is_distributed_job() and not distributed.is_initialized():
        # With both backends, one job can train one model on its GPUs and the next on its CPUs.
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(
            lambda: distributed.is_initialized() and distributed.destroy_process_group()
        )
    if not (distributed.is_available() and distributed.is_initialized()):
        return 0, 1
    if device.type == "cuda":
        torch.cuda.set_device(device)  # or else NCCL puts every process on the first GPU
    return distributed.get_rank(), distributed.get_world_size()


def broadcast_from_main(value: float, device: torch.device) -> float:
    """Return rank 0's `value` on every rank, so that all ranks take the same branch."""
    tensor = torch.tensor(value, dtype=torch.float64, device=device)
    distributed.broadcast(tensor, 0)
    return float(tensor)
