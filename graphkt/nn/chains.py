"""Chains: each student's visits to one question, or to one skill, in order."""

from dataclasses import dataclass

import numpy as np

from graphkt.utils import ragged

NEVER = -1  # the gap before a first visit


@dataclass(frozen=True, eq=False)
class Chains:
    """A batch's visits, packed by depth: every chain's first, then every chain's second, and so on.

    The longest chain comes first. Those without a visit in this batch come last.

    Attributes:
        visits: The visits' indices, in packed order.
        sizes: The visit count at each depth.
        gaps: In packed order: how far each visit's position is from that of the one before it.
        reads: For each visit, the packed index of the first visit of its step to its chain.
        sources: For each chain, its index among the previous batch's chains, or their count if it
            is new.
        last_visits: `[chains, 3]`: each chain's last visit, for the next batch.
    """

    visits: np.ndarray
    sizes: np.ndarray
    gaps: np.ndarray
    reads: np.ndarray
    sources: np.ndarray
    last_visits: np.ndarray

    @classmethod
    def from_visits(cls, visits: np.ndarray, previous_visits: np.ndarray) -> "Chains":
        """Return the chains of `visits`, in time order, which continue `previous_visits`.

        Both arrays have the columns student, key and position. A student's visits with one position
        are a step.
        """
        all_visits = np.concatenate([previous_visits, visits])
        order = np.lexsort((all_visits[:, 1], all_visits[:, 0]))
        student, key, position = all_visits[order].T
        is_chain_start = ragged.mark_run_starts(student, key)
        is_new = order >= len(previous_visits)
        gaps = np.where(is_chain_start, NEVER, np.diff(position, prepend=0))[is_new]
        visit_indices = order[is_new] - len(previous_visits)

        chain = (np.cumsum(is_chain_start) - 1)[is_new]
        lengths = np.bincount(chain, minlength=is_chain_start.sum())
        longest_first = np.argsort(-lengths, kind="stable")
        depth = np.arange(len(chain)) - ragged.compute_offsets(lengths)[chain]
        sizes = np.bincount(depth)
        rank = _invert_permutation(longest_first)
        packed_index = ragged.compute_offsets(sizes)[depth] + rank[chain]
        step_starts = packed_index[ragged.find_run_starts(gaps != 0)]
        packed = _invert_permutation(packed_index)
        return cls(
            visits=visit_indices[packed],
            sizes=sizes,
            gaps=gaps[packed],
            reads=step_starts[_invert_permutation(visit_indices)],
            sources=np.minimum(order[is_chain_start], len(previous_visits))[longest_first],
            last_visits=all_visits[order[np.roll(is_chain_start, -1)][longest_first]],
        )


def _invert_permutation(permutation: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
