"""GKT: a state for each skill, updated by message passing between skills."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch_geometric.data import HeteroData
from torch_geometric.nn import MessagePassing

from graphkt.arguments import Count, NonNegative, format_suggestion
from graphkt.base.params import generate_init
from graphkt.errors import DataError, SettingError
from graphkt.graph.deferred_transforms import Transform
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.nn import Batch, Head, Interaction
from graphkt.nn.heads.base import HeadState
from graphkt.nn.layers import Dropout, gather_rows
from graphkt.sequential.model import SequenceModel
from graphkt.transforms import AddTransitionEdges
from graphkt.utils import ragged

_RELATION_COUNT = 3  # a skill with itself, an outgoing edge and an incoming edge
_DEFAULT_TOP_K = 4


@generate_init
class GKT(SequenceModel, built_in=True):
    """Graph-based Knowledge Tracing (Nakagawa et al., Web Intelligence 2019).

    A student has a state hⱼ for each skill. An answer x on skill k sends a message to k and to each
    neighbour j. With z = [hₖ, hⱼ, x, Eⱼ], and an MLP for each f:

        mⱼ = δₖⱼ f_self(z) + Aₖⱼ f_out(z) + Aⱼₖ f_in(z)
        hⱼ ← GRU(mⱼ ⊙ (1 − σ(Wₑmⱼ)) + tanh(Wₐmⱼ), hⱼ)

    A is the graph's `edge_weight`, or 1, scaled so that each skill's outgoing edges sum to 1.

    It differs from the paper in these ways:

    - A skill that gets no message keeps its state, so the cost grows with the neighbours and not
      with all skills. In the paper, every skill passes through the GRU at every answer.
    - The logit is ⟨h, We⟩ + b(e) for the question's `embedding` e, with the mean h of its skills.
      Their messages are summed. Questions without skills share one state.

    Args:
        transform: As for `GNN`; it runs once, on the training answers. With neither a transform
            nor edges of your own, `AddTransitionEdges(top_k=4)` is used; `[]` adds no edge.
        relation: The name of the edges between skills to read, such as "prerequisite_of". By
            default, all but "requires", which is its reverse. The other arguments are
            `SequenceModel`'s.

    Example:
        model = kt.GKT().fit(train)
        model = kt.GKT(transform=kt.transforms.AddPrerequisites(table)).fit(train)
    """

    dim: Count = 32
    _: KW_ONLY
    transform: Transform | Sequence[Transform] | None = None
    relation: str | None = None
    lr: NonNegative = 0.01

    # Each time step costs many small operations, so it should hold many students.
    _window_length = 24
    _min_batch_size = 512

    def build_head(self, question_dim: int) -> Head:
        adjacency = _build_adjacency(self.graph_, self.relation)
        return GKTHead(question_dim, self.dim, adjacency, self.dropout)

    def _list_head_graph_parts(self) -> Collection[GraphPart]:
        return "implicit edges", "prerequisites", "other nodes and edges", "labelled edges"

    def _list_head_transforms(self, log: Log) -> list[Transform]:
        if self.transform is None and not (log.edits and log.edits.has_edges):
            return [AddTransitionEdges(top_k=_DEFAULT_TOP_K)]
        return super()._list_head_transforms(log)


def _build_adjacency(graph: HeteroData, relation: str | None) -> sparse.csr_array:
    """Return A, with skill j at index j + 1. Index 0, for no skill, has no edges."""
    stores = {t[1]: graph[t] for t in graph.edge_types if t[0] == t[2] == "skill"}
    if relation is not None and relation not in stores:
        suggestion = format_suggestion(relation, stores)
        raise SettingError(f"the graph has no relation {relation!r} between skills{suggestion}")
    shape = (graph["skill"].num_nodes + 1,) * 2
    adjacency = sparse.csr_array(shape)
    for name in [relation] if relation else sorted(stores.keys() - {"requires"}):
        sources, targets = stores[name].edge_index.numpy() + 1
        weights = np.asarray(stores[name].get("edge_weight", np.ones(len(sources))))
        if not (weights >= 0).all():
            raise DataError(f"GKT needs weights of at least 0, got {weights.min()} in {name!r}")
        adjacency += sparse.csr_array((weights * (sources != targets), (sources, targets)), shape)
    return sparse.diags_array(1 / adjacency.sum(1).clip(min=1e-12)) @ adjacency


class GKTConv(MessagePassing):
    """One answer's update of the states `x` that receive its messages."""

    def __init__(self, dim: int) -> None:
        super().__init__(aggr="sum")
        # The MLPs of the relations, side by side. The terms of x and E are in `edge_attr`.
        self.hidden = nn.Linear(2 * dim, _RELATION_COUNT * dim, bias=False)
        self.output = nn.Linear(_RELATION_COUNT * dim, dim, bias=False)
        self.erase_add = nn.Linear(dim, 2 * dim)
        self.cell = nn.GRUCell(dim, dim)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, edge_weight: Tensor
    ) -> Tensor:
        messages = self.propagate(edge_index, x=x, edge_attr=edge_attr, edge_weight=edge_weight)
        erase, add = self.erase_add(messages).chunk(2, 1)
        return self.cell(add.tanh().addcmul(messages, 1 - erase.sigmoid()), x)  # type: ignore[no-any-return]

    def message(self, x_j: Tensor, x_i: Tensor, edge_attr: Tensor, edge_weight: Tensor) -> Tensor:
        hidden = edge_attr.addmm(torch.cat([x_j, x_i], 1), self.hidden.weight.T).relu_()
        weighted = hidden.unflatten(1, (_RELATION_COUNT, -1)) * edge_weight[:, :, None]
        return self.output(weighted.flatten(1))  # type: ignore[no-any-return]


class _Plan(NamedTuple):
    """A batch's messages in time order. A slot is a student's skill; a visit updates one."""

    slots: np.ndarray  # those that the batch touches, in the flattened state
    visits: np.ndarray  # each one's index in `slots`
    visit_counts: list[int]  # at each time
    edge_index: np.ndarray  # `[2, messages]`: among the visits of its time
    edges: np.ndarray  # each message's edge in the graph
    rows: np.ndarray  # each message's answer
    message_counts: list[int]  # at each time
    reads: np.ndarray  # the state that each tag sees, as an index in [slots; visits]


class GKTHead(Head):
    is_capturable = False  # the host plans the messages
    edge_weight: Tensor

    def __init__(
        self, question_dim: int, dim: int, adjacency: sparse.csr_array, dropout: float
    ) -> None:
        super().__init__()
        self.node_count, self.dim = adjacency.shape[0], dim
        relations = sparse.eye_array(self.node_count, format="csr"), adjacency, adjacency.T.tocsr()
        self.neighbors = (relations[0] + relations[1] + relations[2]).tocsr()
        pairs = ragged.compute_list_indices(self.neighbors.indptr), self.neighbors.indices
        weights = np.stack([relation[pairs] for relation in relations], 1, dtype=np.float32)
        self.register_buffer("edge_weight", torch.from_numpy(weights), persistent=False)
        self.interaction = Interaction(question_dim, _RELATION_COUNT * dim)
        self.skills = nn.Parameter(torch.zeros(self.node_count, _RELATION_COUNT * dim))  # E
        self.conv = GKTConv(dim)
        self.dropout = Dropout(dropout)
        self.query = nn.Linear(question_dim, dim)
        self.easiness = nn.Linear(question_dim, 1)

    def initial_state(self) -> HeadState:
        return {"skills": self.skills.new_zeros(self.node_count, self.dim)}

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        plan, all_states = self._plan_messages(batch), state["skills"].flatten(0, 1)
        slots, visits, edge_index = (
            torch.from_numpy(index).to(all_states.device)
            for index in (plan.slots, plan.visits, plan.edge_index)
        )
        edge_attr = gather_rows(self.interaction(batch), plan.rows)
        edge_attr = edge_attr + gather_rows(self.skills, self.neighbors.indices[plan.edges])
        versions = [all_states.index_select(0, slots)]
        states = versions[0].clone()
        for visited, *messages in zip(
            visits.split(plan.visit_counts),
            edge_index.split(plan.message_counts, 1),
            edge_attr.split(plan.message_counts),
            gather_rows(self.edge_weight, plan.edges).split(plan.message_counts),
            strict=True,
        ):
            versions.append(self.conv(states.index_select(0, visited), *messages))
            states.index_copy_(0, visited, versions[-1])
        hidden = batch.record_states(batch.ids.mean(gather_rows(torch.cat(versions), plan.reads)))
        logits = (self.dropout(hidden) * batch.project(self.query)).sum(1)
        next_states = all_states.index_copy(0, slots, states).view(state["skills"].shape)
        return logits + batch.project(self.easiness)[:, 0], {"skills": next_states}

    def _plan_messages(self, batch: Batch) -> _Plan:
        sequences, tag_rows = batch.sequences, np.asarray(batch.ids.tag_rows)
        owners = ragged.compute_list_indices(sequences.offsets)[tag_rows].astype(np.int64)
        starts, nodes = sequences.offsets[owners], np.asarray(batch.ids.tag_skills) + 1
        # Each tag sends a message along each edge of its skill, one of which is a self-loop.
        indptr = self.neighbors.indptr
        offsets, edges = ragged.concatenate_ranges(indptr[nodes], indptr[nodes + 1])
        tags = ragged.compute_list_indices(offsets)
        if batch.query_only:
            edges, tags = edges[:0], tags[:0]
        order = np.argsort((tag_rows - starts)[tags], kind="stable")
        edges, tags = edges[order], tags[order]
        times = (tag_rows - starts)[tags]
        source_keys = owners * self.node_count + nodes
        target_keys = owners[tags] * self.node_count + self.neighbors.indices[edges]
        slots, index = np.unique(np.append(source_keys, target_keys), return_inverse=True)
        sources, targets = np.split(index, [len(nodes)])

        visit_keys, target_visits = np.unique(times * len(slots) + targets, return_inverse=True)
        source_visits = np.searchsorted(visit_keys, times * len(slots) + sources[tags])
        visit_times, visits = np.divmod(visit_keys, len(slots))
        visit_counts = np.bincount(visit_times)
        edge_index = np.stack([source_visits, target_visits])
        edge_index -= ragged.compute_offsets(visit_counts)[times]

        # A tag sees the last version of its slot that was written before its row's horizon.
        span = len(visit_counts) + len(tag_rows) + 1
        version_keys = np.append(np.arange(len(slots)) * span, visits * span + visit_times + 1)
        by_slot = np.argsort(version_keys)
        read_keys = sources * span + sequences.horizon[tag_rows] - starts
        reads = by_slot[np.searchsorted(version_keys[by_slot], read_keys, side="right") - 1]
        return _Plan(
            slots,
            visits,
            visit_counts.tolist(),
            edge_index,
            edges,
            tag_rows[tags],
            np.bincount(times).tolist(),
            reads,
        )
