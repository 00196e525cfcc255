"""The relations of a graph between the questions of a student's answers, as bit masks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from graphkt.arguments import format_suggestion
from graphkt.errors import SettingError
from graphkt.graph.edge_types import (
    ANSWERED,
    REVERSE_EDGE_TYPES,
    TESTS,
    EdgeType,
    find_forward_type,
)
from graphkt.nn.attention import Contexts
from graphkt.nn.heads.base import Batch
from graphkt.nn.kernels.attention_torch import MAX_RELATIONS
from graphkt.nn.kernels.simd import kernel
from graphkt.nn.layers import gather_rows
from graphkt.nn.packed_context import PackedContext
from graphkt.nn.question_ids import QuestionIds
from graphkt.nn.sequences import Sequences, upload
from graphkt.nn.static_ids import BlockIds, StaticQuestionIds
from graphkt.utils import ragged

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

_SAME_QUESTION = "same_question"
_MAX_NEW_QUESTION_SKILLS = 7  # a state has this many columns for them
_CATALOG_TYPES = ("question", "skill")


class _Path(NamedTuple):
    """A relation, as two matrices from the questions and skills to the nodes of `node_type`.

    It joins two answers if the later one's `reads` and the earlier one's memberships intersect.
    """

    node_type: str
    reads: sparse.csr_array


class _Index(NamedTuple):
    """Two CSR matrices from the questions and skills to slots, which are nodes of any type."""

    read_offsets: np.ndarray
    read_slots: np.ndarray
    read_masks: np.ndarray  # the relations through which the row's node reaches the slot
    member_offsets: np.ndarray
    member_slots: np.ndarray
    slot_count: int
    same_question_mask: int


class QuestionRelations:
    """Finds the relations of `graph` between each answer and the earlier ones in its context.

    Memory is linear in the edges: no matrix of questions by questions is built.

    Args:
        names: The relations to keep. By default all.
    """

    def __init__(self, graph: "HeteroData", names: Sequence[str] | None = None) -> None:
        memberships = _build_memberships(graph)
        paths = dict(_iter_paths(graph, memberships))
        self.names = _select_names([_SAME_QUESTION, *paths], names)
        self.tags = _build_adjacency(graph, TESTS)
        masks = {name: 1 << bit for bit, name in enumerate(self.names)}
        reads = {"skill": 0 * memberships["skill"]}  # so that there is a matrix to stack
        for name in masks.keys() & paths.keys():
            node_type, matrix = paths[name]
            reads[node_type] = masks[name] * (matrix > 0).astype(np.int32) + reads.get(node_type, 0)
        all_reads = sparse.hstack([*reads.values()], "csr")
        members = sparse.hstack([memberships[node_type] for node_type in reads], "csr")
        self.index = _Index(
            all_reads.indptr.astype(np.int64),
            all_reads.indices.astype(np.int32),
            all_reads.data.astype(np.int32),
            members.indptr.astype(np.int64),
            members.indices.astype(np.int32),
            members.shape[1],
            masks.get(_SAME_QUESTION, 0),
        )

    def __deepcopy__(self, memo: object) -> Self:
        return self  # weight averaging copies the network

    def compute_masks(self, batch: Batch, contexts: Contexts) -> Tensor:
        """Return the masks of `RelationBias` for `batch`, and add its questions to `contexts`."""
        ids, line, device = batch.ids, contexts.line, batch.answers.device
        if isinstance(ids, StaticQuestionIds):
            if "relations" not in ids.block.derived:
                masks = self._compute_block_masks(ids.block, line.context)
                ids.block.derived["relations"] = upload(masks, device)
            table = ids.block.derived["relations"]
            assert isinstance(table, Tensor)
            return gather_rows(table, ids.rows).int()
        entries = contexts.add("questions", upload(_describe_questions(ids), device)).entries
        return upload(self._find_relations(entries.cpu().numpy(), line, np.int32), device)

    def _compute_block_masks(self, block: BlockIds, context: int) -> np.ndarray:
        """Return the masks of all rows of `block`. They do not depend on how it is batched."""
        offsets = ragged.compute_offsets(np.bincount(block.students))
        sequences = Sequences(offsets, offsets[block.students] + block.positions)
        line = PackedContext(sequences, np.zeros(len(sequences), np.int64), context)
        dtype = np.uint8 if len(self.names) <= np.iinfo(np.uint8).bits else np.int32
        return self._find_relations(_describe_questions(block.ids), line, dtype)

    def _find_relations(self, entries: np.ndarray, line: PackedContext, dtype: type) -> np.ndarray:
        question_count = self.tags.shape[0]
        masks: np.ndarray = np.zeros((line.row_count, line.context), dtype)
        _, position, horizon, first = (x.numpy() for x in line.get_layout(torch.device("cpu")))
        tags = self.tags.indptr.astype(np.int64, copy=False), self.tags.indices
        questions = entries[line.entry]
        offsets, nodes = _list_nodes(questions, *tags, question_count)
        _fill_masks(
            self.index, questions[:, 0].copy(), offsets, nodes, position, horizon, first, masks
        )
        return masks


def _describe_questions(ids: QuestionIds) -> np.ndarray:
    """Return each row's key and then, for a new question, its skills, padded with -1."""
    keys = ids.keys
    descriptions = np.full((len(keys), 1 + _MAX_NEW_QUESTION_SKILLS), -1, np.int64)
    descriptions[:, 0] = keys
    if (keys < 0).any():
        rows = ids.host_tag_rows
        ranks = np.arange(len(rows)) - ragged.find_run_starts(ragged.mark_run_starts(rows))
        is_kept = (keys[rows] < 0) & (ranks < _MAX_NEW_QUESTION_SKILLS)
        descriptions[rows[is_kept], 1 + ranks[is_kept]] = np.asarray(ids.tag_skills)[is_kept]
    return descriptions


def _build_adjacency(graph: "HeteroData", edge_type: EdgeType) -> sparse.csr_array:
    """Return the binary matrix of sources by targets, with 64-bit indices."""
    sources, targets = graph[edge_type].edge_index.cpu().numpy()
    shape = graph[edge_type[0]].num_nodes, graph[edge_type[2]].num_nodes
    matrix = sparse.csr_array((np.ones(len(sources), bool), (sources, targets)), shape)
    matrix.indptr, matrix.indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    return matrix


def _list_edge_types(graph: "HeteroData") -> list[EdgeType]:
    """Return the edge types but the tags and the students' answers, which join almost any pair."""
    excluded = {TESTS, *ANSWERED.values()}
    return sorted(t for t in graph.edge_types if find_forward_type(t)[0] not in excluded)


def _build_memberships(graph: "HeteroData") -> dict[str, sparse.csr_array]:
    """Return, by node type, a matrix from the questions and then the skills to nodes of that type.

    A question or skill is a member of itself, and of each neighbor of any other type.
    """
    question_count, skill_count = (graph[node_type].num_nodes for node_type in _CATALOG_TYPES)
    identity = sparse.eye_array(question_count + skill_count, dtype=bool, format="csr")
    memberships = {"question": identity[:, :question_count], "skill": identity[:, question_count:]}
    for edge_type in _list_edge_types(graph):
        source, _, target = edge_type
        if (source in _CATALOG_TYPES) != (target in _CATALOG_TYPES):
            adjacency = _build_adjacency(graph, edge_type)
            if target in _CATALOG_TYPES:
                source, target, adjacency = target, source, adjacency.T
            memberships[target] = memberships[source] @ adjacency + memberships.get(target, False)
    return memberships


def _iter_paths(
    graph: "HeteroData", memberships: dict[str, sparse.csr_array]
) -> Iterator[tuple[str, _Path]]:
    """Yield the relations by name. An edge leads from the earlier answer to the later one."""
    for node_type, matrix in memberships.items():
        if node_type != "question":
            yield f"shared_{node_type}", _Path(node_type, matrix)
    edge_types = [
        (source, relation, target)
        for source, relation, target in _list_edge_types(graph)
        if (source in _CATALOG_TYPES) == (target in _CATALOG_TYPES)
        and {source, target} <= memberships.keys()
    ]
    adjacencies = {edge_type: _build_adjacency(graph, edge_type) for edge_type in edge_types}
    directions = {find_forward_type(edge_type) for edge_type in edge_types}
    for edge_type in edge_types:
        (source, relation, target), adjacency = edge_type, adjacencies[edge_type]
        forward_type, is_reversed = find_forward_type(edge_type)
        is_symmetric = source == target and not (adjacency != adjacency.T).nnz
        if not is_symmetric and (forward_type, not is_reversed) not in directions:
            reverse_type = REVERSE_EDGE_TYPES.get(edge_type, (target, f"rev_{relation}", source))
            adjacencies[reverse_type] = adjacency.T
    name_counts = Counter([_SAME_QUESTION, *(f"shared_{node_type}" for node_type in memberships)])
    name_counts.update(relation for _, relation, _ in adjacencies)
    for (source, relation, target), adjacency in adjacencies.items():
        name = relation if name_counts[relation] == 1 else f"{source}__{relation}__{target}"
        yield name, _Path(source, memberships[target] @ adjacency.T)


def _select_names(available: list[str], names: Sequence[str] | None) -> list[str]:
    for name in names or ():
        if name not in available:
            suggestion = format_suggestion(name, available)
            raise SettingError(f"relations has {name!r}, which the graph lacks{suggestion}")
    selected = [name for name in available if names is None or name in names]
    if len(selected) > MAX_RELATIONS:
        raise SettingError(
            f"attention supports at most {MAX_RELATIONS} relations, got {len(selected)}: pass "
            f"relations= with some of {selected}"
        )
    return selected


@kernel
def _list_nodes(
    questions: np.ndarray, tag_offsets: np.ndarray, tags: np.ndarray, question_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return, as a ragged array, the question node and the skill nodes of each description."""
    offsets = np.zeros(len(questions) + 1, np.int64)
    nodes = []
    for i in range(len(questions)):
        key = questions[i, 0]
        if key >= 0:
            nodes.append(key)
            for tag in range(tag_offsets[key], tag_offsets[key + 1]):
                nodes.append(question_count + tags[tag])
        else:
            for skill in questions[i, 1:]:
                if skill >= 0:
                    nodes.append(question_count + skill)
        offsets[i + 1] = len(nodes)
    return offsets, np.array(nodes)


@kernel
def _fill_masks(
    index: _Index,
    keys: np.ndarray,
    offsets: np.ndarray,
    nodes: np.ndarray,
    positions: np.ndarray,
    horizons: np.ndarray,
    firsts: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Fill `masks`. `keys` and the ragged `nodes` describe the question at each position."""
    slot_count = 0
    for node in nodes:
        slot_count += index.member_offsets[node + 1] - index.member_offsets[node]
    # The memberships of all positions, flattened, so that a row scans its context in one loop.
    slots, owners = np.empty(slot_count, np.uint32), np.empty(slot_count, np.int64)
    slot_offsets, count = np.zeros(len(offsets), np.uint64), 0
    for position in range(len(keys)):
        for node in nodes[offsets[position] : offsets[position + 1]]:
            for i in range(index.member_offsets[node], index.member_offsets[node + 1]):
                slots[count], owners[count] = index.member_slots[i], position
                count += 1
        slot_offsets[position + 1] = count

    slot_masks = np.zeros(index.slot_count, np.int32)
    for row in range(len(masks)):
        position, last, row_masks = positions[row], horizons[row] - 1, masks[row]
        for lag in range(horizons[row] - firsts[row]):
            is_same = keys[np.uintp(last - lag)] == keys[position]
            row_masks[lag] = index.same_question_mask if is_same else 0
        row_nodes = nodes[offsets[position] : offsets[position + 1]]
        for node in row_nodes:
            for i in range(index.read_offsets[node], index.read_offsets[node + 1]):
                slot_masks[index.read_slots[i]] |= index.read_masks[i]
        for j in range(slot_offsets[firsts[row]], slot_offsets[horizons[row]]):
            row_masks[np.uintp(last - owners[j])] |= slot_masks[slots[j]]
        for node in row_nodes:
            for i in range(index.read_offsets[node], index.read_offsets[node + 1]):
                slot_masks[index.read_slots[i]] = 0
