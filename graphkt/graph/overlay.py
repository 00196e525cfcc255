"""The changes that a user's graph makes to a log: a new catalog, and an overlay for the rest."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import TYPE_CHECKING, Literal

import numpy as np

from graphkt.data.answers import Answers
from graphkt.data.catalog import Catalog
from graphkt.data.ids import Column, Ids, Labels
from graphkt.errors import DataError, LeakError
from graphkt.graph import array_graph, deferred_transforms
from graphkt.graph.array_graph import ArrayGraph, Arrays, encode_pairs, is_same_edge_set
from graphkt.graph.catalog_graph import build_catalog_graph
from graphkt.graph.deferred_transforms import GraphProvenance, Transform, is_label_dependent
from graphkt.graph.edge_types import PREREQUISITE_TYPES, SIMILAR, TESTED_BY, TESTS, EdgeType
from graphkt.storage import compute_digest, storable
from graphkt.storage.user_code import get_code_name
from graphkt.utils.logging import format_count

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

# The parts of a graph that a model may read besides the tags, which any model with skills reads.
GraphPart = Literal[
    "question attributes",
    "implicit edges",
    "prerequisites",
    "other nodes and edges",
    "labelled edges",
]


@storable("Edits", 1, "graph attributes steps")
@dataclass(frozen=True, eq=False)
class Edits:
    """The difference between a user's graph and the graph of the catalog."""

    graph: ArrayGraph = field(default_factory=ArrayGraph)  # without what the catalog holds
    attributes: Sequence[str] = ()  # the catalog's attributes that came from the graph
    steps: Sequence[Transform] = ()  # deferred transforms, to run on the current log's answers
    retagged_questions: Sequence[str] = ()  # their ids; only predictions check them, so not stored

    @property
    def has_edges(self) -> bool:
        """Whether it adds edges, or has a step that may."""
        return bool(self.graph.edges or self.steps)

    def _to_stored(self) -> dict[str, object]:
        return vars(self) | {"steps": deferred_transforms.serialize_transforms(self.steps)}

    def add_to(self, graph: "HeteroData", catalog: Catalog) -> None:
        """Apply all edits but `steps` to `graph`. `catalog` may have grown since they were made."""
        added = self.graph.reindex_nodes(catalog)
        for edge_type in added.edges.keys() & {TESTS, TESTED_BY}:  # they have attributes
            tags = graph[edge_type].edge_index.numpy()
            edges = added.edges[edge_type]
            is_new = ~np.isin(encode_pairs(tags), encode_pairs(edges["edge_index"]))
            defaults = added.edge_means[edge_type]
            added.edges[edge_type] = array_graph.append_edges(edges, tags[:, is_new], defaults)
        added.add_to(graph)

    def iter_parts(self) -> Iterator[tuple[GraphPart, str]]:
        """Yield each edit's part of the graph, and its description for messages."""
        for name in self.attributes:
            yield "question attributes", f"the questions' {name!r}"
        yield from ((part, name) for part, name, _ in self._digested_parts)

    def get_digests(self, parts: Collection[GraphPart]) -> dict[str, str]:
        """Return a digest of each edit of these `parts` that the catalog does not hold, by name."""
        return {name: value for part, name, value in self._digested_parts if part in parts}

    def select_graph(self, parts: Collection[GraphPart]) -> ArrayGraph:
        """Return the nodes' tensors and the edges that belong to these `parts`."""
        nodes = self.graph.nodes if "other nodes and edges" in parts else {}
        edges = {key: arrays for key, arrays in self.graph.edges.items() if _get_part(key) in parts}
        return ArrayGraph(self.graph.ids, nodes, edges)

    @cached_property
    def _digested_parts(self) -> list[tuple[GraphPart, str, str]]:
        parts: list[tuple[GraphPart, str, str]] = []
        part: GraphPart = "other nodes and edges"
        for node_type, arrays in self.graph.nodes.items():
            if node_type not in ("question", "skill"):
                parts.append((part, f"the {node_type} nodes", compute_digest(arrays)))
            else:
                for key, values in arrays.items():
                    parts.append((part, f"the {node_type}s' {key!r}", compute_digest(values)))
        for edge_type, arrays in self.graph.edges.items():
            prefix = "the attributes of " if edge_type in (TESTS, TESTED_BY) else ""
            description = f"{prefix}the edges {edge_type}"
            parts.append((_get_part(edge_type), description, compute_digest(arrays)))
        for step in self.steps:
            part = "labelled edges" if is_label_dependent(step) else part
            is_inferred = is_label_dependent(step) and hasattr(step, "adds_prerequisites")
            step_part: GraphPart = "prerequisites" if is_inferred else part
            parts.append((step_part, f"what {get_code_name(step)} makes", ""))
        return parts


def _get_part(edge_type: EdgeType) -> GraphPart:
    if edge_type in SIMILAR.values():
        return "implicit edges"
    return "prerequisites" if edge_type in PREREQUISITE_TYPES else "other nodes and edges"


def extract_edits(graph: "HeteroData", log: Answers) -> tuple[Catalog, Edits]:
    """Return the catalog that `graph` describes, and the edits that a catalog cannot hold."""
    graph, steps = _split_provenance(graph)
    edited = ArrayGraph.from_hetero_data(graph, log.catalog)
    if "question" not in edited.ids:
        raise DataError(f'the graph has no "question" nodes; it has {graph.node_types}')
    _require_answered_questions(edited, log)
    base = ArrayGraph.from_hetero_data(build_catalog_graph(log.catalog), log.catalog)
    ids = {
        node_type: _sort_ids(known_ids, edited.ids.get(node_type, ()))
        for node_type, known_ids in array_graph.get_catalog_ids(log.catalog).items()
    }
    id_catalog = replace(Catalog.from_question_ids(ids["question"]), skills=ids["skill"])
    edited, base = edited.reindex_nodes(id_catalog), base.reindex_nodes(id_catalog)
    question, skill = tags = _extract_tags(edited, base)
    retagged = np.setxor1d(encode_pairs(tags), encode_pairs(base.edges[TESTS]["edge_index"])) >> 32
    attributes, changed = _extract_attributes(edited, base, log.catalog)
    names = {k: name for k, name in log.catalog.skill_names.items() if k in id_catalog.skills}
    tagged = Labels(skill, id_catalog.skills)
    catalog = Catalog.from_tags(id_catalog.questions, question, tagged, names, attributes)
    retagged_questions = tuple(id_catalog.questions[np.unique(retagged)])
    return catalog, Edits(_subtract_catalog(edited, base), changed, steps, retagged_questions)


def apply_label_free_steps(log: Answers, edits: Edits) -> Edits:
    """Return `edits` with its steps applied to `log`, up to the first that uses labels."""
    steps = list(takewhile(lambda step: not is_label_dependent(step), edits.steps))
    return apply_steps(log, edits, steps)


def apply_steps(log: Answers, edits: Edits, steps: Sequence[Transform]) -> Edits:
    """Return `edits` with the result of `steps` on `log`, in place of its own steps."""
    if not steps:
        return replace(edits, steps=())
    graph = build_catalog_graph(log.catalog)
    edits.add_to(graph, log.catalog)
    graph = deferred_transforms.apply_transforms(steps, graph, log)
    edited = ArrayGraph.from_hetero_data(graph, log.catalog).reindex_nodes(log.catalog)
    base = ArrayGraph.from_hetero_data(build_catalog_graph(log.catalog), log.catalog)
    added = _subtract_catalog(edited, base)
    added.nodes["question"] = _find_changed_arrays(edited, base, "question")
    return Edits(added)


def _subtract_catalog(edited: ArrayGraph, base: ArrayGraph) -> ArrayGraph:
    """Return `edited` without the question attributes and tags, which a catalog holds."""
    nodes = edited.nodes | {"question": {}, "skill": _find_changed_arrays(edited, base, "skill")}
    edges = {
        edge_type: arrays
        for edge_type, arrays in edited.edges.items()
        if edge_type not in (TESTS, TESTED_BY) or len(arrays) > 1
    }
    return ArrayGraph(edited.ids, nodes, edges)


def _split_provenance(graph: "HeteroData") -> tuple["HeteroData", tuple[Transform, ...]]:
    """Return `graph` as it was before any transform read answers, and the transforms since."""
    provenance: GraphProvenance | None = getattr(graph, "_provenance", None)
    if provenance is None:
        return graph, ()
    if provenance.fingerprint != deferred_transforms.compute_fingerprint(graph):
        step_name = get_code_name(provenance.steps[0])
        raise LeakError(
            f"the graph was changed after {step_name} read answers, so a fit cannot rebuild it "
            f"from its training answers alone. Apply {step_name} last, or pass all the transforms "
            "to kt.GNN(transform=...)."
        )
    return provenance.before, provenance.steps


def _require_answered_questions(edited: ArrayGraph, log: Answers) -> None:
    is_answered = np.bincount(log.question, minlength=log.num_questions) > 0
    is_missing = is_answered & (edited.ids["question"].find(log.catalog.questions) < 0)
    if is_missing.any():
        example = log.catalog.questions.names[np.argmax(is_missing)]
        raise DataError(
            f"the graph lacks {format_count(int(is_missing.sum()), 'question')} that {log.name} "
            f"has answers to, such as {example!r}. Keep their nodes, even without edges."
        )


def _sort_ids(known_ids: Ids, ids: Collection[str]) -> Ids:
    """Return `ids`, with those in `known_ids` first and in that order."""
    return Ids(name for name in known_ids if name in ids).union(ids)


def _extract_tags(edited: ArrayGraph, base: ArrayGraph) -> np.ndarray:
    """Return the `[2, tags]` index. The graph has both directions; an edit of either counts."""
    indices = [
        edited.edges[edge_type]["edge_index"][::direction]
        for edge_type, direction in ((TESTS, 1), (TESTED_BY, -1))
        if edge_type in edited.edges
    ]
    if not indices:
        return np.zeros((2, 0), np.int64)
    base_index = base.edges[TESTS]["edge_index"]
    changed = [index for index in indices if not is_same_edge_set(index, base_index)]
    if len(changed) > 1 and not is_same_edge_set(*changed):
        raise DataError(f"the graph's edges {TESTS} and {TESTED_BY} are not each other's reverse")
    return changed[0] if changed else base_index


def _find_changed_arrays(edited: ArrayGraph, base: ArrayGraph, node_type: str) -> Arrays:
    base_arrays = base.nodes[node_type]
    return {
        name: values
        for name, values in edited.nodes[node_type].items()
        if name not in base_arrays or not np.array_equal(values, base_arrays[name], equal_nan=True)
    }


def _extract_attributes(
    edited: ArrayGraph, base: ArrayGraph, catalog: Catalog
) -> tuple[dict[str, Column], list[str]]:
    """Return the question attributes, and the names of those that `edited` changes."""
    questions = edited.ids["question"]
    merged = catalog.union(Catalog.from_question_ids(questions))
    rows = merged.questions.find(questions)
    attributes = {name: column[rows] for name, column in merged.attributes.items()}
    if "x" in edited.nodes["question"]:  # a graph without it was built from scratch
        for name in base.nodes["question"].keys() - edited.nodes["question"].keys():
            attributes.pop(name, None)
    changed = _find_changed_arrays(edited, base, "question")
    for name, values in changed.items():
        is_vector = values.ndim > 1 or name == "x"
        vectors = values.reshape(len(values), -1)
        attributes[name] = vectors.astype(np.float32) if is_vector else values.astype(np.float64)
    return attributes, list(changed)
