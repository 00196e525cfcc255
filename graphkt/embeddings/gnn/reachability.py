"""Which edge types send messages to questions, and warnings about those that do not."""

from collections.abc import Iterable, Iterator

import networkx as nx

from graphkt.embeddings.gnn.encoder import GraphEncoder
from graphkt.graph.edge_types import BUILT_IN_WEIGHTED_RELATIONS, TESTED_BY, TESTS, EdgeType


def count_required_hops(edge_types: Iterable[EdgeType]) -> int:
    """Return the layer count after which each relation, in either direction, reaches a question."""
    edge_types = list(edge_types)
    reversed_graph = nx.DiGraph((target, source) for source, _, target in edge_types)
    distance = nx.single_source_shortest_path_length(reversed_graph, "question")
    by_pair: dict[frozenset[str], list[int]] = {}
    for source, _, target in edge_types:
        if target in distance:
            by_pair.setdefault(frozenset((source, target)), []).append(distance[target] + 1)
    return max(map(min, by_pair.values()))


def describe_unused_edges(encoder: GraphEncoder, smooths_difficulty: bool) -> Iterator[str]:
    """Yield a warning for each edge type and each edge attribute that `encoder` ignores."""
    edges = encoder.graph.edges
    unused_types = encoder.find_unused_edge_types()
    read_pairs = {edge_type[::2] for edge_type in edges if edge_type not in unused_types}
    for edge_type, arrays in edges.items():
        source, relation, target = edge_type
        is_reverse = source != target and (target, source) in read_pairs
        is_expected_unused = is_reverse or edge_type in (TESTS, TESTED_BY)
        if edge_type in unused_types and arrays["edge_index"].size and not is_expected_unused:
            yield (
                f"no message along {edge_type} reaches a question. It needs more layers and "
                "neighbours, or reverse edges, as from PyG's ToUndirected."
            )
        read_names = {"edge_index", *encoder.edge_arguments}
        # The weights of built-in edge types are optional inputs.
        is_built_in = relation.removeprefix("rev_") in BUILT_IN_WEIGHTED_RELATIONS
        if is_built_in or (smooths_difficulty and source == target == "question"):
            read_names.add("edge_weight")
        for name in arrays.keys() - read_names:
            yield (
                f"the network does not read {name!r} of {edge_type}. A custom module can "
                "take edge_weight_dict and edge_attr_dict."
            )
