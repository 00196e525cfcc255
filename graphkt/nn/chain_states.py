"""The chains of one type in a batch, and their states, which persist between batches."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphkt.nn.chains import NEVER, Chains
from graphkt.nn.heads.base import Batch, HeadState
from graphkt.nn.layers import gather_rows
from graphkt.nn.question_ids import QuestionIds
from graphkt.nn.sequences import Index, SequenceLayout, Sequences, StaticSequences, upload
from graphkt.nn.static_ids import BlockIds, StaticQuestionIds
from graphkt.utils import ragged

ChainType = Literal["overall", "question", "skill"]


class ChainStates:
    """The states of a batch's chains. The head's state holds those of all visited chains.

    A visit is a row or, if `chain_type` is "skill", a tag.

    Attributes:
        sizes: The chains, in the scan's format. `rows` and `gaps` are in the scan's order.
        rows: Each visit's row.
        gaps, reads: As in `Chains`.
        start: Each chain's state before the batch; `initial_state`, `[1, dim]`, for a new one.
    """

    sizes: np.ndarray | Sequences
    rows: Index
    gaps: Index
    reads: Index
    start: Tensor

    def __init__(
        self, chain_type: ChainType, batch: Batch, state: HeadState, initial_state: Tensor
    ) -> None:
        self._visits_key, self._states_key = f"{chain_type}_met", f"{chain_type}_states"
        students = ragged.compute_list_indices(batch.sequences.offsets)
        rows, visits = _list_visits(chain_type, batch.ids, students, batch.host_positions)
        previous_visits = state[self._visits_key].cpu().numpy() if state else visits[:0]
        chains = Chains.from_visits(visits, previous_visits)
        self.sizes, self.rows = chains.sizes, rows[chains.visits]
        self.gaps, self.reads, self._last_visits = chains.gaps, chains.reads, chains.last_visits
        stored = torch.cat([state[self._states_key], initial_state]) if state else initial_state
        self.start = gather_rows(stored, chains.sources)

    def store(self, final_states: Tensor) -> HeadState:
        """Return the head's next state, from the `final_states` of the chains."""
        last_visits = torch.from_numpy(self._last_visits)
        return {self._visits_key: last_visits, self._states_key: final_states}


class _Table(NamedTuple):
    """All chains of a block. The last row of `states` belongs to the padding."""

    chains: Tensor  # [rows, visits per row]
    gaps: Tensor
    states: Tensor


class _StaticChainStates(ChainStates):
    """The block holds the states. A static batch has as many chains as visits, most empty."""

    def __init__(
        self,
        chain_type: ChainType,
        batch: Batch,
        ids: StaticQuestionIds,
        initial_state: Tensor,
        max_length: int,
    ) -> None:
        if chain_type not in ids.block.derived:
            ids.block.derived[chain_type] = _build_table(chain_type, ids.block, initial_state)
        table = ids.block.derived[chain_type]
        assert isinstance(table, _Table)
        padding = len(table.states) - 1
        chains = gather_rows(table.chains, ids.rows).where(batch.row_mask[:, None], padding)
        chains, order = chains.flatten().sort(stable=True)
        count = len(order)
        index = torch.arange(count + 2, device=order.device)
        owners = pad((chains[1:] != chains[:-1]).cumsum(0), (1, 0)).where(chains != padding, count)
        offsets = torch.searchsorted(owners, index.clamp(max=count))
        layout = SequenceLayout(offsets, index[:count], owners)
        self.sizes = StaticSequences(layout, max_length, False)
        self.rows = order // table.chains.shape[1]
        self.gaps = gaps = gather_rows(table.gaps, ids.rows).flatten()[order]
        step_starts = index[:count]
        if batch.sequences.has_steps:
            steps = (gaps != 0).cumsum(0)
            step_starts = torch.searchsorted(steps, steps)
        self.reads = torch.empty_like(order).scatter_(0, order, step_starts)

        self._states = table.states
        self._chains = pad(chains, (0, 1), value=padding)[offsets[:-1]].long()
        is_new = pad(gaps, (0, 1))[offsets[:-1], None] == NEVER
        self.start = initial_state.where(is_new, gather_rows(table.states, self._chains))

    def store(self, final_states: Tensor) -> HeadState:
        self._states.index_copy_(0, self._chains, final_states.detach())
        return {}


def open_chains(
    chain_type: ChainType, batch: Batch, state: HeadState, initial_state: Tensor
) -> ChainStates:
    """Return the states of the chains of `chain_type` in `batch`, in its eager or static form."""
    ids, sequences = batch.ids, batch.sequences
    if isinstance(ids, StaticQuestionIds) and isinstance(sequences, StaticSequences):
        return _StaticChainStates(chain_type, batch, ids, initial_state, sequences.max_length)
    return ChainStates(chain_type, batch, state, initial_state)


def _list_visits(
    chain_type: ChainType, ids: QuestionIds, students: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each visit's row, and the visits in the format of `Chains.from_visits`."""
    if chain_type == "skill":
        rows, keys = ids.host_tag_rows, np.asarray(ids.tag_skills) + 1
    else:
        rows = np.arange(len(students))
        keys = ids.keys if chain_type == "question" else 0 * rows
    return rows, np.stack([students[rows], keys, positions[rows]], 1)


def _build_table(chain_type: ChainType, block: BlockIds, initial_state: Tensor) -> _Table:
    rows, visits = _list_visits(chain_type, block.ids, block.students, block.positions)
    chains = Chains.from_visits(visits, visits[:0])
    chain_count = len(chains.sources)
    columns = np.arange(len(rows)) - ragged.find_run_starts(ragged.mark_run_starts(rows))
    width = np.diff(block.tags.matrix.indptr).max() if chain_type == "skill" else 1
    chain_indices = np.full((len(block.students), width), chain_count, np.int32)
    gaps = np.full_like(chain_indices, NEVER)
    cells = rows[chains.visits], columns[chains.visits]
    chain_indices[cells] = ragged.concatenate_ranges(0 * chains.sizes, chains.sizes)[1]
    gaps[cells] = chains.gaps
    states = initial_state.new_zeros(chain_count + 1, initial_state.shape[1])
    return _Table(upload(chain_indices, states.device), upload(gaps, states.device), states)
