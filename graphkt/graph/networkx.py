"""Conversion of `HeteroData` to networkx, with the user's ids as node keys."""

from typing import TYPE_CHECKING

from torch_geometric.data import HeteroData

from graphkt.arguments import checked
from graphkt.graph.edge_types import PREREQUISITE_OF, find_forward_type

if TYPE_CHECKING:
    import networkx as nx

_Node = tuple[str, str]


@checked
def to_networkx(graph: HeteroData, *, directed: bool = False) -> "nx.Graph":
    """Return a networkx graph with the nodes `("question", id)`, `("skill", id)` and others.

    Nodes have `bipartite` (0 for questions, 1 for the rest) and `name`. Edges have `relation`,
    and `weight` if they have one. A prerequisite's edge names it as `prerequisite`. Where several
    relations join two nodes, those are the last one's, and `relations` has each with its weight.

    Args:
        directed: Return a `DiGraph`. Reverse types, such as `tested_by` and `requires`, are left
            out in either case, so edges lead from a question to its skills, and from a
            prerequisite to the skill that requires it.
    """
    import networkx as nx  # takes 0.25 s, and a fit does not need it

    result = nx.DiGraph() if directed else nx.Graph()
    nodes = {}
    for node_type, store in graph.node_items():
        side = int(node_type != "question")
        ids = getattr(store, "ids", None) or [str(i) for i in range(store.num_nodes)]
        nodes[node_type] = [(node_type, name) for name in ids]
        names = getattr(store, "names", ids)
        attributes = ({"bipartite": side, "name": name} for name in names)
        result.add_nodes_from(zip(nodes[node_type], attributes, strict=True))
    for edge_type, edges in graph.edge_items():
        if find_forward_type(edge_type)[0] != edge_type:
            continue
        source, relation, target = edge_type
        sources = map(nodes[source].__getitem__, edges.edge_index[0].tolist())
        targets = map(nodes[target].__getitem__, edges.edge_index[1].tolist())
        weights = edges.edge_weight.tolist() if "edge_weight" in edges else [None] * edges.num_edges
        for start, end, weight in zip(sources, targets, weights, strict=True):
            _add_edge(result, start, end, relation, weight)
    return result


def _add_edge(
    graph: "nx.Graph", start: _Node, end: _Node, relation: str, weight: float | None
) -> None:
    values: dict[str, object] = {"relation": relation}
    if weight is not None:
        values["weight"] = weight
    if relation == PREREQUISITE_OF[1]:
        values["prerequisite"] = start
    existing = graph.get_edge_data(start, end)
    if existing is not None and existing["relation"] != relation:
        relations = existing.get("relations", {existing["relation"]: existing.get("weight")})
        values["relations"] = relations | {relation: weight}
        existing.pop("weight", None)
    graph.add_edge(start, end, **values)
