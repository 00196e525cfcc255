"""The factorization machine as a torch module, with DeepFM's deep part."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from graphkt.arguments import Count, Natural, NonNegative, Share, checked
from graphkt.errors import CaptureError
from graphkt.nn.kernels.fm_pooling import FMPooling
from graphkt.nn.kernels.lstm import lstm_scan
from graphkt.nn.kernels.simd import can_run_compiled
from graphkt.nn.layers import Dropout, gather_rows, lookup_embedding
from graphkt.nn.sequences import Index, Sequences, upload
from graphkt.utils import ragged

# The MLP reads the vectors scaled down. Under one penalty for all weights it then needs more
# evidence than the pairwise term does; unscaled, it memorizes each student first.
DEEP_INPUT_SCALE = 0.1


class SparseEntries(NamedTuple):
    """The entries of a sparse matrix. One with the value 0 may serve as padding."""

    row_count: int
    rows: Index
    features: Index
    fields: Index
    values: Index


class FactorizationMachine(nn.Module):
    """y = w₀ + Σ wₖxₖ + Σₖ<ₗ xₖxₗ⟨vₖ, vₗ⟩ + MLP(each field's Σ vₖxₖ) (Guo et al., IJCAI 2017).

    Args:
        widths: How many features each field has. The fields' columns are contiguous.
        hidden: The sizes of the MLP's ReLU layers, which end in a linear one. Empty: no MLP.
        field_aware: A feature has a vector for each other field, and only features of different
            fields interact (Juan et al., RecSys 2016).
        ordered: The indices of fields whose entries are a sentence. The MLP gets an LSTM's
            summary of it instead of the sum.
        deep_input_scale: What the vectors are multiplied by before the MLP reads them.
    """

    @checked
    def __init__(
        self,
        widths: Sequence[Count],
        rank: Natural,
        hidden: Sequence[Count] = (),
        dropout: Share = 0.0,
        field_aware: bool = False,
        ordered: Sequence[Natural] = (),
        *,
        deep_input_scale: NonNegative = DEEP_INPUT_SCALE,
    ) -> None:
        super().__init__()
        self.fields = len(widths)
        self.rank = rank
        self.field_aware = field_aware
        self.deep_input_scale = deep_input_scale
        self.feature_fields = np.arange(self.fields).repeat(widths)
        self.table = nn.Embedding(sum(widths), 1 + rank * (self.fields if field_aware else 1))
        nn.init.normal_(self.table.weight, std=0.05)
        self.bias = nn.Parameter(torch.zeros(1))
        self.deep = None
        if hidden and rank:
            self.deep = nn.Sequential()
            for sizes in pairwise([self.fields * rank, *hidden]):
                self.deep.extend([nn.Linear(*sizes), nn.ReLU(inplace=True), Dropout(dropout)])
            self.deep.append(nn.Linear(hidden[-1], 1, bias=False))
        self.readers = nn.ModuleDict(
            {str(field): _SentenceEncoder(rank) for field in ordered if self.deep}
        )

    def forward(self, x: sparse.csr_array | SparseEntries) -> Tensor:
        """Return a score for each row of the sparse `x`, whose entries are in field order."""
        if isinstance(x, SparseEntries):
            score, vectors = self._pool(x)
        elif x.shape[1] != len(self.feature_fields) or x.dtype != np.float32:
            raise ValueError(
                f"x must be float32 with {len(self.feature_fields)} columns, "
                f"got {x.dtype} with {x.shape[1]} columns"
            )
        elif can_run_compiled(self.bias) and not (self.field_aware or self.readers):
            table = self.table
            score, vectors = FMPooling.apply(table.weight, x, self.feature_fields, table.sparse)
        else:
            rows = ragged.compute_list_indices(x.indptr).astype(np.int64)
            features = x.indices.astype(np.int64)
            fields = self.feature_fields[features]
            score, vectors = self._pool(SparseEntries(x.shape[0], rows, features, fields, x.data))
        score = score + self.bias
        if self.deep is None:
            return score
        return score + self.deep(vectors * self.deep_input_scale)[:, 0]

    def _pool(self, entries: SparseEntries) -> tuple[Tensor, Tensor]:
        row_count, row, features, field, values = entries
        device = self.bias.device
        terms = lookup_embedding(self.table, features) * upload(values, device)[:, None]
        slots = upload(row * self.fields + field, device)
        pooled = terms.new_zeros(row_count * self.fields, terms.shape[1])
        pooled = pooled.index_add_(0, slots, terms).unflatten(0, (row_count, self.fields))
        vectors = pooled[:, :, 1:]
        if self.field_aware:
            field_vectors = vectors.unflatten(2, (self.fields, self.rank))
            vectors = field_vectors.diagonal(dim1=1, dim2=2).mT
            all_pairs = (field_vectors * field_vectors.transpose(1, 2)).sum((1, 2, 3))
            pairs = all_pairs - vectors.square().sum((1, 2))
        else:
            squares = terms[:, 1:].square().sum(1)
            self_pairs = terms.new_zeros(row_count).index_add_(0, upload(row, device), squares)
            pairs = vectors.sum(1).square().sum(1) - self_pairs
        for name, sentence_encoder in self.readers.items():
            if isinstance(row, Tensor):
                raise CaptureError(
                    "it has an ordered field, whose sentences are laid out on the host"
                )
            words = np.flatnonzero(field == int(name))
            lengths = np.bincount(row[words], minlength=row_count)
            summary = sentence_encoder(gather_rows(terms, words)[:, 1 : 1 + self.rank], lengths)
            vectors = vectors.select_scatter(summary, 1, int(name))
        return pooled[:, :, 0].sum(1) + pairs / 2, vectors.flatten(1)


class _SentenceEncoder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.gates = nn.Linear(dim, 4 * dim)
        self.recurrent = nn.Parameter(torch.randn(dim, 4 * dim) / dim)

    def forward(self, words: Tensor, lengths: np.ndarray) -> Tensor:
        dim = words.shape[1]
        start = words.new_zeros(len(lengths), 2 * dim)
        sentences = Sequences.from_lengths(lengths)
        _, last = lstm_scan(self.gates(words), self.recurrent, sentences, start)
        return last[:, :dim]


class DeviceMatrix:
    """A sparse matrix on a device, whose selected rows are padded to the longest row's length."""

    def __init__(self, x: sparse.csr_array, field_of: np.ndarray, device: torch.device) -> None:
        self.offsets = upload(x.indptr.astype(np.int64), device)
        self.features, self.values = upload(x.indices, device), upload(x.data, device)
        self.field_of = upload(field_of, device)
        self.slots = torch.arange(int(np.diff(x.indptr).max()), device=device)

    def select_rows(self, rows: Tensor) -> SparseEntries:
        index = self.offsets[rows, None] + self.slots
        is_entry = (index < self.offsets[1:][rows, None]).flatten()
        index = index.flatten().clamp(max=len(self.values) - 1)
        features = self.features[index].long()
        owners = torch.arange(len(index), device=rows.device) // len(self.slots)
        values = self.values[index] * is_entry
        return SparseEntries(len(rows), owners, features, self.field_of[features], values)
