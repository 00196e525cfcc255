"""Each student's running sums by key, from which all counts, means and lags are derived."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any

import numpy as np

from graphkt.data.answers import ByStudent
from graphkt.log import Log
from graphkt.utils import ragged
from graphkt.utils.jit import compiled

State = dict[str, Any]  # a learner's arrays and plain values, under names that the model chooses
Memory = tuple[np.ndarray, np.ndarray]  # a student's sorted keys, and their sums
States = Sequence[State] | None  # one for each of a log's students, or None in a batch
TraceResult = tuple[np.ndarray, Iterator[State]]  # each row's probability, and the next states
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


def as_states(log: Log, state: State | None) -> States:
    """Convert the `state` argument of `Model.trace` to `States`."""
    return [state or {}] if log.num_students == 1 else None


def get_state_values(states: States, name: str, default: float) -> ByStudent:
    """Return the value `name` of each of `states`, or `default` where it is missing."""
    return default if states is None else np.array([state.get(name, default) for state in states])


@dataclass(frozen=True, eq=False)
class Keys:
    """Row t has the keys `keys[offsets[i]:offsets[i + 1]]`, where i is `lists[t]`."""

    lists: np.ndarray
    offsets: np.ndarray
    keys: np.ndarray

    @classmethod
    def from_single_key(cls, keys: np.ndarray, lists: np.ndarray | None = None) -> "Keys":
        """Build lists of one key each: row t has `keys[lists[t]]`, or `keys[t]` without `lists`."""
        return cls(np.arange(len(keys)) if lists is None else lists, np.arange(len(keys) + 1), keys)


def running_sums(
    log: Log,
    keys: Keys,
    values: np.ndarray,
    decay: np.ndarray,
    memory: Memory | None = None,
    horizon: np.ndarray | None = None,
) -> tuple[np.ndarray, Memory]:
    """Return the sums at each row's horizon for each of its keys, and the last student's memory.

    A row updates the sums of each of its keys to `decay * sums + values[row]`. So a decay of 1
    gives a total, 0 gives the latest value, and a value between them an exponentially decayed sum.
    Each student's sums are independent.
    """
    scan = _Scan(log.horizon if horizon is None else horizon, keys, values, decay)
    last_update = scan.run(log.offsets, memory)
    return scan.result, merge_memory(*last_update)


def compute_student_sums(
    log: Log, keys: Keys, values: np.ndarray, decay: np.ndarray, states: States, name: str
) -> tuple[np.ndarray, Iterator[Memory]]:
    """Compute `running_sums`, starting each student from the memory `name` in `states`.

    The updated memories are built lazily, since a prediction does not use them.
    """
    scan = _Scan(log.horizon, keys, values, decay)
    if states is None:
        scan.run(log.offsets, None)
        return scan.result, iter(())
    updates = [scan.run(log.offsets[s : s + 2], state.get(name)) for s, state in enumerate(states)]
    return scan.result, starmap(merge_memory, updates)


class _Scan:
    def __init__(
        self, horizon: np.ndarray, keys: Keys, values: np.ndarray, decay: np.ndarray
    ) -> None:
        offsets = np.ascontiguousarray(keys.offsets, np.int64)
        lists = np.ascontiguousarray(keys.lists, np.int64)
        key_starts = offsets[lists]
        entry_offsets = ragged.compute_offsets(offsets[lists + 1] - key_starts)
        flat_keys = np.ascontiguousarray(keys.keys, np.int64)
        values = np.ascontiguousarray(values, np.float64)
        self.result = np.empty((entry_offsets[-1], len(decay)))
        self._arrays = horizon, entry_offsets, key_starts, flat_keys, values, decay, self.result
        self._empty_memory = np.zeros(0, np.int64), np.zeros((0, len(decay)))

    def run(self, student_offsets: np.ndarray, memory: Memory | None) -> tuple[np.ndarray, ...]:
        """Fill `result` for these students. Return `memory`, and the last student's updates."""
        memory = memory or self._empty_memory
        return *memory, *_scan_rows(student_offsets, *self._arrays, *memory)


def merge_memory(
    old_keys: np.ndarray, old_sums: np.ndarray, new_keys: np.ndarray, new_sums: np.ndarray
) -> Memory:
    """Return the old memory with the new keys and sums merged into it."""
    return _merge_sorted(old_keys, old_sums, new_keys, new_sums, new_keys.argsort())  # type: ignore[no-any-return]


@compiled()
def _merge_sorted(
    old_keys: np.ndarray,
    old_sums: np.ndarray,
    new_keys: np.ndarray,
    new_sums: np.ndarray,
    order: np.ndarray,
) -> Memory:
    """Merge two memories; for a key in both, the new sums win. `order` sorts `new_keys`."""
    keys = np.empty(len(old_keys) + len(new_keys), np.int64)
    sums = np.empty((len(keys), old_sums.shape[1]))
    old = key_count = 0
    for rank in range(len(order) + 1):
        is_past_end = rank == len(order)
        new = 0 if is_past_end else order[rank]
        stop = len(old_keys) if is_past_end else np.searchsorted(old_keys, new_keys[new])
        _copy_array(old_keys[old:stop], keys[key_count:])
        _copy_array(old_sums[old:stop].reshape(-1), sums[key_count:].reshape(-1))
        key_count += stop - old
        if not is_past_end:
            keys[key_count] = new_keys[new]
            _copy_array(new_sums[new], sums[key_count])
            key_count += 1
            is_replaced = stop < len(old_keys) and old_keys[stop] == new_keys[new]
            old = stop + 1 if is_replaced else stop
    return keys[:key_count], sums[:key_count]


@compiled()
def hash_to_bucket(key: int, bucket_count: int) -> int:
    """Return the initial bucket of `key`. `bucket_count` must be a power of two."""
    return ((key * _HASH_MULTIPLIER) >> 32) & (bucket_count - 1)


@compiled()
def _copy_array(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):  # numba's assignment to a slice is slower
        target[i] = source[i]


@compiled()
def _scan_rows(
    student_offsets: np.ndarray,
    horizon: np.ndarray,
    entry_offsets: np.ndarray,
    key_starts: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    decay: np.ndarray,
    result: np.ndarray,
    old_keys: np.ndarray,
    old_sums: np.ndarray,
) -> Memory:
    """Write each entry's sums to `result`, and return the last student's keys and sums.

    An entry is a key of a row. Row t has the entries `entry_offsets[t]:entry_offsets[t + 1]`, whose
    keys start at `key_starts[t]`.
    """
    max_entries = 0
    for student in range(len(student_offsets) - 1):
        max_entries = max(
            max_entries,
            entry_offsets[student_offsets[student + 1]] - entry_offsets[student_offsets[student]],
        )
    max_slots = min(max_entries, len(keys))
    bucket_count = 4
    while bucket_count < 2 * max_slots:
        bucket_count *= 2
    # A hash table from a key to its slot. A bucket is free unless this student owns it.
    bucket_owner = np.full(bucket_count, -1)
    bucket_slot = np.empty(bucket_count, np.int64)
    slot_key = np.empty(max_slots, np.int64)
    sums = np.empty((max_slots, len(decay)))
    entry_slot = np.empty(max_entries, np.int64)  # counted from the student's first entry
    slot_count = 0
    for student in range(len(student_offsets) - 1):
        start, stop = student_offsets[student], student_offsets[student + 1]
        first_entry = entry_offsets[start]
        # Allocate a slot for each of the student's keys, initialized from the memory.
        slot_count = 0
        for row in range(start, stop):
            for e in range(entry_offsets[row], entry_offsets[row + 1]):
                key = keys[key_starts[row] + e - entry_offsets[row]]
                bucket = hash_to_bucket(key, bucket_count)
                while bucket_owner[bucket] == student and slot_key[bucket_slot[bucket]] != key:
                    bucket = (bucket + 1) & (bucket_count - 1)
                if bucket_owner[bucket] != student:
                    bucket_owner[bucket] = student
                    bucket_slot[bucket] = slot_count
                    slot_key[slot_count] = key
                    old = np.searchsorted(old_keys, key)
                    is_old = old < len(old_keys) and old_keys[old] == key
                    for c in range(len(decay)):
                        sums[slot_count, c] = old_sums[old, c] if is_old else 0.0
                    slot_count += 1
                entry_slot[e - first_entry] = bucket_slot[bucket]
        # Add the rows before each row's horizon, then read its sums. A last pass adds the rest.
        next_row = start
        for row in range(start, stop + 1):
            while next_row < (horizon[row] if row < stop else stop):
                for e in range(entry_offsets[next_row], entry_offsets[next_row + 1]):
                    slot = entry_slot[e - first_entry]
                    for c in range(len(decay)):
                        sums[slot, c] = decay[c] * sums[slot, c] + values[next_row, c]
                next_row += 1
            for e in range(entry_offsets[row], entry_offsets[min(row + 1, stop)]):
                for c in range(len(decay)):
                    result[e, c] = sums[entry_slot[e - first_entry], c]
    return slot_key[:slot_count], sums[:slot_count]
