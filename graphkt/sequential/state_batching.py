"""Conversion between a head's batched state and the states of single learners."""

from collections.abc import Iterator

import numpy as np
import torch

from graphkt.nn.heads.base import POSITION, Head, HeadState
from graphkt.nn.sequences import upload

StoredState = dict[str, np.ndarray]  # of one learner: each first dimension has size 1


def stack_states(
    states: list[StoredState | None], head: Head, device: torch.device
) -> HeadState | None:
    """Stack the learners' `states` into a batched state on `device`.

    A None in `states` is a new student. Returns None if all students are new.
    """
    arrays = next(filter(None, states), None)
    if arrays is None:
        return None
    if len(states) > 1:
        initial = {name: np.zeros_like(array) for name, array in arrays.items()}
        for name, tensor in head.initial_state().items():
            initial[name] = tensor.detach().cpu().numpy()[None]
        arrays = {
            name: _concatenate_padded([(state or initial)[name] for state in states])
            for name in arrays
        }
    host = torch.device("cpu")
    return {name: upload(a, host if name == POSITION else device) for name, a in arrays.items()}


def _concatenate_padded(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenate `arrays`, left-padded with zeros to the same slot count: the newest is last."""
    shapes = {array.shape for array in arrays}
    if len(shapes) == 1:
        return np.concatenate(arrays)
    _, slot_count, *trailing_shape = max(shapes)
    joined = np.zeros((len(arrays), slot_count, *trailing_shape), arrays[0].dtype)
    for row, array in zip(joined, arrays, strict=True):
        row[slot_count - array.shape[1] :] = array[0]
    return joined


def split_states(groups: list[tuple[np.ndarray, HeadState]]) -> Iterator[StoredState]:
    """Yield each student's state in index order.

    `groups` has pairs of student indices and their batched state, and covers all students.
    """
    student_states = {}
    for students, state in groups:
        arrays = {name: tensor.cpu().numpy() for name, tensor in state.items()}
        if len(students) == 1:
            student_states[int(students[0])] = arrays
            continue
        for row, student in enumerate(students.tolist()):
            # A view would keep the whole group's buffer alive while one student is idle.
            student_states[student] = {
                name: array[row : row + 1].copy() for name, array in arrays.items()
            }
    yield from (student_states[student] for student in range(len(student_states)))
