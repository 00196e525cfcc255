"""Construction of networks, and conversion of their weights to and from NumPy arrays."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from graphkt.errors import StoredFileError
from graphkt.training.runtime import CPU, Device, RandomStream, choose_device

Weights = dict[str, np.ndarray]
_Network = TypeVar("_Network", bound=nn.Module)


def copy_weights(network: nn.Module) -> Weights:
    """Return host copies of the parameters and buffers of `network`.

    The copies share no memory with each other, although the tensors of a CUDA module may.
    """
    return {name: t.detach().cpu().numpy().copy() for name, t in network.state_dict().items()}


def to_tensors(weights: Weights) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in weights.items()}


def create_network(
    build: Callable[[], _Network], seed: int, device: Device, initial_weights: Weights | None = None
) -> _Network:
    """Call `build` under `seed`, and return the network on `device`.

    `initial_weights` are loaded if they are passed. A table that has grown since keeps the random
    initialization of its new entries.
    """
    resolved_device = choose_device(device)
    with RandomStream(CPU, seed):
        network = build()
    if initial_weights:
        weights = to_tensors(initial_weights)
        for name, tensor in network.state_dict(keep_vars=True).items():
            if name in weights and not is_lazy(tensor) and tensor.shape != weights[name].shape:
                if isinstance(tensor, nn.Parameter):  # a buffer is derived from the new graph
                    tensor.data[tuple(map(slice, weights[name].shape))] = weights[name]
                weights[name] = tensor.data
        network.load_state_dict(weights)
    return network.to(resolved_device)


def load_network(build: Callable[[], _Network], device: Device, weights: Weights) -> _Network:
    """Return the network from `build` with exactly these `weights`, in evaluation mode."""
    network = create_network(build, 0, device)
    try:
        network.load_state_dict(to_tensors(weights))
    except RuntimeError as error:
        raise StoredFileError(
            f"the model's weights do not fit the network that its code builds now: {error}"
        ) from error
    return network.eval()


def load_fitted_network(
    build: Callable[[], _Network], device: Device, weights: Weights
) -> _Network:
    """Return the network of `load_network`, frozen for inference."""
    return load_network(build, device, weights).requires_grad_(False)
