"""Checks a Triton kernel against plain torch, on the device and at the sizes where it will run."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from graphkt.nn.sequences import Sequences
from graphkt.utils.logging import log_info
from graphkt.utils.threads import get_process_state

Operation = Callable[..., Sequence[Tensor]]
TensorSampler = Callable[..., Tensor]  # from a shape to uniform values between -1 and 1
KernelCase = tuple[
    Operation, Operation, Sequence[Tensor]
]  # a kernel, its reference, and their inputs
CaseBuilder = Callable[[TensorSampler], KernelCase]

MAX_RELATIVE_ERROR = 0.02  # a wide scan rounds its operands to bfloat16, by up to 0.004
_MIN_NORM = 0.1  # some gradients are 0 up to rounding, as with top-1 attention
# Steps of several rows, an empty sequence, and more rows than a block of the attention kernel.
SAMPLE_SEQUENCES = Sequences(
    np.array([0, 7, 7, 8, 19]), np.r_[0, 1, 1, 1, 4, 5, 6, 7, 8, 8, 10:19].astype(np.int64)
)
SAMPLE_ROW_COUNT = len(SAMPLE_SEQUENCES.horizon)
_is_verified: dict[tuple[str, torch.device, Hashable], bool] = {}


def can_use_kernel(
    name: str, inputs: Sequence[Tensor], sizes: Hashable, build: CaseBuilder
) -> bool:
    """Return whether the kernel `name` supports `inputs` and equals its reference at `sizes`.

    The case from `build` is checked once per device and `sizes`. Triton may be missing, or lack a C
    compiler, a writable cache or support for the GPU.
    """
    if not all(x.is_cuda and x.dtype == torch.float32 and x.numel() for x in inputs):
        return False
    key = (name, inputs[0].device, sizes)
    if key not in _is_verified:
        with get_process_state().kernel_check_lock:
            if key not in _is_verified:
                failure = find_failure(build, inputs[0].device)
                is_reported = any(
                    not has_passed and checked_key[0] == name
                    for checked_key, has_passed in _is_verified.items()
                )
                if failure is not None and not is_reported:
                    log_info(f"{name} runs in plain torch, since its Triton kernel {failure}")
                _is_verified[key] = failure is None
    return _is_verified[key]


def find_failure(build: CaseBuilder, device: torch.device) -> str | None:
    """Return how the kernel from `build` fails on `device`, or None if it passes.

    Its values and gradients are compared with those of the reference, in float64 on the CPU.
    """
    try:
        with torch.inference_mode(False), torch.enable_grad():
            rng = np.random.default_rng(0)
            kernel, reference, inputs = build(
                lambda *shape: torch.from_numpy(rng.uniform(-1, 1, shape)).float()
            )
            actual = differentiate(kernel, [x.to(device) for x in inputs])
            expected = differentiate(reference, [x.double() for x in inputs])
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        return f"failed: {error!r:.200}"
    for value, reference_value in zip(actual, expected, strict=True):
        if (
            not (difference := get_relative_error(value.cpu(), reference_value, _MIN_NORM))
            <= MAX_RELATIVE_ERROR
        ):
            return f"differs from the reference by a relative error of {difference:.2g}"
    return None


def get_relative_error(actual: Tensor, expected: Tensor, min_norm: float = 1e-12) -> float:
    return float((actual - expected).norm() / expected.norm().clamp(min=min_norm))


def differentiate(operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Return the outputs of `operation`, and then the gradients of a scalar loss by `inputs`."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    outputs = operation(*leaves)
    total = torch.stack([y.sin().sum() for y in outputs]).sum()
    gradients = torch.autograd.grad(total, leaves, materialize_grads=True)
    return [x.detach() for x in (*outputs, *gradients)]
