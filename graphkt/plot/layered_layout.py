"""A layered layout of a directed graph (Sugiyama et al. 1981), from left to right."""

from collections.abc import Hashable, Mapping
from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np

Edge = tuple[str, str]
Layers = list[list[Hashable]]  # each from top to bottom
_SWEEP_COUNT = 12
_WAYPOINT_HEIGHT = 0.3  # a node's is 1


class Layout(NamedTuple):
    """Positions as `(layer, y)`. Nodes of one layer are at least 1 apart in y."""

    positions: dict[str, tuple[int, float]]
    routes: dict[Edge, list[tuple[int, float]]]  # a point in each layer, from source to target


def compute_layout(graph: nx.DiGraph) -> Layout:
    """Lay out the components of `graph` below each other, the largest first.

    Every edge leads to a later layer, but for those that close a cycle: the ones of least `weight`.
    Self-loops get no route.
    """
    layout, top = Layout({}, {}), 0.0
    acyclic = _break_cycles(graph)
    for nodes in sorted(nx.weakly_connected_components(acyclic), key=len, reverse=True):
        component = nx.DiGraph()  # a subgraph's order would depend on the hashes of strings
        component.add_nodes_from(sorted(nodes))
        component.add_edges_from(acyclic.edges(sorted(nodes)))
        layer = _assign_layers(component)
        paths = {}
        for source, target in component.edges:
            waypoints = {(source, target, i): i for i in range(layer[source] + 1, layer[target])}
            paths[source, target] = [source, *waypoints, target]
            layer.update(waypoints.items())
        segments = nx.DiGraph(pair for path in paths.values() for pair in pairwise(path))
        segments.add_nodes_from(component)
        y = _assign_coordinates(segments, _order_layers(segments, layer))
        offset = top - min(y.values())
        points = {node: (layer[node], y[node] + offset) for node in segments}
        layout.positions.update({node: points[node] for node in component})
        for (source, target), path in paths.items():
            route = [points[node] for node in path]
            if graph.has_edge(source, target):
                layout.routes[source, target] = route
            if graph.has_edge(target, source):
                layout.routes[target, source] = route[::-1]
        top = max(y.values()) + offset + 1.2
    return layout


def _break_cycles(graph: nx.DiGraph) -> nx.DiGraph:
    """Insert the edges by descending `weight`, and reverse each that would close a cycle."""
    acyclic = nx.create_empty_copy(graph)
    for source, target, _ in sorted(graph.edges(data="weight", default=1), key=lambda e: -e[2]):
        if source != target:
            is_reversed = nx.has_path(acyclic, target, source)
            acyclic.add_edge(*((target, source) if is_reversed else (source, target)))
    return acyclic


def _assign_layers(graph: nx.DiGraph) -> dict[Hashable, int]:
    """Layer by longest path, then move nodes towards their successors to shorten the edges."""
    generations = enumerate(nx.topological_generations(graph))
    layer = {node: index for index, nodes in generations for node in nodes}
    for node in reversed(list(layer)):
        if graph.out_degree(node) > graph.in_degree(node):
            layer[node] = min(layer[successor] for successor in graph.succ[node]) - 1
    return layer


def _order_layers(segments: nx.DiGraph, layer: Mapping[Hashable, int]) -> Layers:
    """Return the order with the fewest crossings among barycenter sweeps in both directions."""
    layers: Layers = [[] for _ in range(max(layer.values()) + 1)]
    for node in nx.dfs_preorder_nodes(segments.to_undirected(as_view=False)):
        layers[layer[node]].append(node)
    rank = {node: index for nodes in layers for index, node in enumerate(nodes)}
    candidates = [(_count_crossings(segments, layers, rank), layers)]
    for sweep in range(_SWEEP_COUNT):
        layers = [list(nodes) for nodes in layers]
        neighbors = segments.succ if sweep % 2 else segments.pred
        for nodes in layers[::-1] if sweep % 2 else layers:
            barycenters = {
                node: sum(rank[other] for other in neighbors[node]) / len(neighbors[node])
                for node in nodes
                if neighbors[node]
            }
            movable = iter(sorted(barycenters, key=barycenters.__getitem__))
            nodes[:] = [next(movable) if node in barycenters else node for node in nodes]
            rank.update((node, index) for index, node in enumerate(nodes))
        for nodes in layers:
            _swap_adjacent_nodes(segments, nodes, rank)
        candidates.append((_count_crossings(segments, layers, rank), layers))
    return min(candidates, key=lambda candidate: candidate[0])[1]


def _swap_adjacent_nodes(
    segments: nx.DiGraph, nodes: list[Hashable], rank: dict[Hashable, int]
) -> None:
    """Swap each two adjacent `nodes` if that reduces the crossings, and update their `rank`."""
    for index in range(len(nodes) - 1):
        upper, lower = nodes[index : index + 2]
        gain = sum(
            (rank[a] > rank[b]) - (rank[a] < rank[b])
            for neighbors in (segments.pred, segments.succ)
            for a in neighbors[upper]
            for b in neighbors[lower]
        )
        if gain > 0:
            nodes[index : index + 2] = lower, upper
            rank[lower], rank[upper] = index, index + 1


def _count_crossings(segments: nx.DiGraph, layers: Layers, rank: Mapping[Hashable, int]) -> int:
    crossing_count = 0
    for nodes in layers:
        targets = np.array([r for n in nodes for r in sorted(rank[s] for s in segments.succ[n])])
        crossing_count += int(np.triu(targets[:, None] > targets).sum())
    return crossing_count


def _assign_coordinates(segments: nx.DiGraph, layers: Layers) -> dict[Hashable, float]:
    """Return each node's y: near the mean of its neighbors', in order and without overlap."""
    y: dict[Hashable, float] = {}
    packed = []
    for nodes in layers:
        heights = np.array([_WAYPOINT_HEIGHT if isinstance(n, tuple) else 1 for n in nodes])
        packed.append(heights.cumsum() - heights / 2 - heights.sum() / 2)
        y.update(zip(nodes, packed[-1].tolist(), strict=True))
    neighbors = {node: list(nx.all_neighbors(segments, node)) or [node] for node in segments}
    for sweep in range(_SWEEP_COUNT):
        for nodes, offsets in list(zip(layers, packed, strict=True))[:: -1 if sweep % 2 else 1]:
            shifts = [sum(y[o] for o in neighbors[n]) / len(neighbors[n]) for n in nodes] - offsets
            # Shifts that never decrease keep the nodes apart.
            upper, lower = np.maximum.accumulate(shifts), np.minimum.accumulate(shifts[::-1])[::-1]
            y.update(zip(nodes, (offsets + (upper + lower) / 2).tolist(), strict=True))
    return y
