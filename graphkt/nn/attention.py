"""Attention to a student's last answers, the same in any batch and online."""

from functools import cached_property

import torch
from torch import Tensor, nn

from graphkt.errors import SettingError
from graphkt.nn.heads.base import Batch, HeadState
from graphkt.nn.kernels.attention import compute_attention
from graphkt.nn.kernels.attention_torch import Weighting
from graphkt.nn.packed_context import PackedContext
from graphkt.nn.sequences import StaticSequences
from graphkt.nn.static_packed_context import StaticPackedContext


def _create_packed_context(batch: Batch, context: int) -> PackedContext:
    if isinstance(batch.starts, Tensor):
        assert isinstance(batch.sequences, StaticSequences)
        return StaticPackedContext(batch.sequences, batch.starts, context)
    return PackedContext(batch.sequences, batch.starts, context)


def compute_slopes(head_count: int) -> Tensor:
    """Return each head's penalty on distance, a geometric sequence down to 1/256."""
    return 2 ** (-8 * torch.arange(1, head_count + 1) / head_count)


class Context:
    """For each row of a batch, the last answers that it may see.

    Args:
        written: `[rows, dim]`: the vector that each answer writes for later rows.
        memory: `[sequences, context, dim]`: those of the answers before the batch, newest last.
        line: The batch's layout, where several contexts share it. It then gives the length.
    """

    def __init__(
        self, batch: Batch, written: Tensor, memory: Tensor, line: PackedContext | None = None
    ) -> None:
        self.line = line or _create_packed_context(batch, memory.shape[1])
        self.written = written
        self.entries = self.line.pack_entries(written, memory)

    @cached_property
    def memory(self) -> Tensor:
        """The memory after the batch, for the next state."""
        return self.line.extract_memory(self.entries, self.line.context)

    @cached_property
    def keys(self) -> Tensor:
        """`[sequences, keys, dim]`, padded, for attention of your own."""
        return self.line.pad_entries(self.entries)

    @cached_property
    def distance(self) -> Tensor:
        """`[sequences, rows, keys]`: how many answers lie between; 0 for the newest."""
        return self.line.compute_distance(self.written.device) - 1

    @cached_property
    def visible(self) -> Tensor:
        """`[sequences, rows, keys]`: whether the row may see the key."""
        return self.line.is_visible(self.distance + 1)

    def pad(self, rows: Tensor) -> Tensor:
        """Pad `rows` from `[rows, dim]` to `[sequences, longest, dim]`."""
        return self.line.pad_rows(rows)

    def unpad(self, padded: Tensor) -> Tensor:
        """Reverse `pad`."""
        return self.line.unpad_rows(padded)


class Contexts:
    """All the contexts of one call of `trace`, by name. They need no initial state.

    Attributes:
        line: The layout that they share.
        state: Their memories after the batch, for `trace` to return.
    """

    def __init__(self, batch: Batch, state: HeadState, context: int) -> None:
        self._batch = batch
        self._previous_state = state
        self.line = _create_packed_context(batch, context)
        self.state: HeadState = {}

    def add(self, name: str, written: Tensor) -> Context:
        """Return the context of `written`, `[rows, dim]`, and of the memory stored under `name`."""
        memory = self._previous_state.get(name, written[:0, None])
        context = Context(self._batch, written, memory, self.line)
        self.state[name] = self.line.extract_memory(context.entries, self.line.slot_count)
        return context


class Attention(nn.Module):
    """Multi-head attention from each row to its `Context`; zeros if it has no earlier answer.

    Order enters as a penalty on distance, with a slope for each head (Press et al., ICLR 2022).
    Unlike an absolute position, it does not depend on where a window starts.

    Args:
        tied: One projection serves queries and keys.
        itself: A row also attends to what it wrote itself, though to no other row of its step.
            If that holds its answer, the result is for later rows only.
        decay: Order enters as in `kt.AKT`, instead of the penalty.
        top: Keep only this many keys, as in `kt.SparseKT`; 0 keeps all.
    """

    slopes: Tensor

    def __init__(
        self,
        dim: int,
        heads: int,
        *,
        tied: bool = False,
        itself: bool = False,
        decay: bool = False,
        top: int = 0,
    ) -> None:
        super().__init__()
        if dim % heads:
            raise SettingError(f"dim must be a multiple of heads, got dim={dim} and heads={heads}")
        if top < 0:
            raise SettingError(f"top must be at least 0, got {top}")
        self.weighting = Weighting(itself, decay, top)
        self.query = None if tied else nn.Linear(dim, dim)
        self.key = nn.Linear(dim, dim)
        self.value = nn.Linear(dim, dim)
        self.out = nn.Linear(dim, dim)
        if decay:
            self.gamma = nn.Parameter(torch.zeros(heads))
        else:
            self.register_buffer("slopes", compute_slopes(heads))

    def forward(self, queries: Tensor, context: Context, values: Context | None = None) -> Tensor:
        """Map `queries`, `[rows, dim]`, to the same shape. `values` defaults to `context`."""
        key = self.key(context.entries)
        value = self.value((values or context).entries)
        if self.query is not None:
            query = self.query(queries)
        else:
            query = key[: len(queries)] if queries is context.written else self.key(queries)
        rates = nn.functional.softplus(self.gamma) if self.weighting.decay else self.slopes
        return self.out(compute_attention(query, key, value, rates, context.line, self.weighting))  # type: ignore[no-any-return]
