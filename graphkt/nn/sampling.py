"""Random subsets in a training step, which are fixed while two implementations are compared."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_is_sampling = ContextVar("is_sampling", default=True)


def is_sampling() -> bool:
    """False inside `disable_sampling`, where a sampler takes the first candidates."""
    return _is_sampling.get()


@contextmanager
def disable_sampling() -> Iterator[None]:
    token = _is_sampling.set(False)
    try:
        yield
    finally:
        _is_sampling.reset(token)


def sample_indices(is_candidate: Tensor, count: int) -> Tensor:
    """Return `count` distinct indices into `is_candidate`, candidates first, without a sync."""
    length, device = len(is_candidate), is_candidate.device
    if is_sampling():
        priority = 1 + torch.rand(length, device=device)
    else:
        priority = torch.arange(length, 0, -1, device=device)
    return (priority * is_candidate).topk(min(count, length)).indices
