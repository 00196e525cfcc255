"""Equivalents of torch's layers that are faster on a CPU or in a captured step."""

from torch import Tensor, nn

from graphkt.nn.kernels.dropout import DropoutMask, HashDropout
from graphkt.nn.kernels.simd import can_run_compiled
from graphkt.nn.sequences import Index, upload


def gather_rows(table: Tensor, index: Index | None) -> Tensor:
    """Return `table[index]`, or `table` itself if `index` is None."""
    return table if index is None else table.index_select(0, upload(index, table.device))


def lookup_embedding(table: nn.Embedding | nn.EmbeddingBag, index: Index) -> Tensor:
    """Return the rows of `table` at `index`.

    On a GPU the backward pass adds atomically, where that of `nn.Embedding` would sort.
    """
    if table.weight.is_cpu:
        indices = upload(index, table.weight.device)
        return nn.functional.embedding(indices, table.weight, sparse=table.sparse)
    return gather_rows(table.weight, index)


def tanh(x: Tensor) -> Tensor:
    """Return tanh(`x`). `torch.tanh` uses MKL, which takes three times as long on AMD
    processors."""
    return 2 * (2 * x).sigmoid_() - 1


class Dropout(nn.Dropout):
    """Dropout whose mask is a vectorized hash of the position; torch draws it serially."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p):
            return input
        if self.p == 1 or not can_run_compiled(input):
            return super().forward(input)
        return HashDropout.apply(input, DropoutMask.draw(self.p))  # type: ignore[no-any-return]
