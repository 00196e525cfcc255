from itertools import combinations, pairwise

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

import graphkt as kt
from graphkt.plot.layered_layout import compute_layout


def draw_map(rows, **keywords):
    table = pd.DataFrame(rows, columns=["prerequisite", "skill", "stability"][: len(rows[0])])
    return kt.plot.course_map(table, ax=Figure().subplots(), **keywords)


def get_positions(ax):
    return {text.get_text(): text.get_position() for text in ax.texts}


def get_arrows(ax):
    return {patch.get_gid(): patch for patch in ax.patches if isinstance(patch, FancyArrowPatch)}


def count_crossings(layout):
    segments = [pair for route in layout.routes.values() for pair in pairwise(route)]
    pairs = combinations(segments, 2)
    return sum(a[0] == c[0] and (a[1] - c[1]) * (b[1] - d[1]) < 0 for (a, b), (c, d) in pairs)


def test_arrows_lead_from_prerequisites_and_show_stability():
    ax = draw_map([("a", "b", 1), ("b", "c", 0.3), ("a", "c", 0.6), ("a", "b", 0.1)])
    positions, arrows = get_positions(ax), get_arrows(ax)
    assert sorted(positions, key=positions.get) == ["a", "b", "c"]
    assert sorted(arrows, key=lambda name: arrows[name].get_lw()) == ["b → c", "a → c", "a → b"]
    for name, arrow in arrows.items():
        x = ax.transData.transform([positions[skill] for skill in name.split(" → ")])[:, 0]
        shaft = arrow.get_transform().transform(arrow.get_path().vertices)[:, 0]
        assert x[0] < shaft[0] < shaft[-2] < x[1]
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels == ["stability 0.3", "stability 0.65", "stability 1"]


def test_least_stable_edge_of_a_cycle_is_dashed():
    rows = [("a", "b", 0.9), ("b", "c", 0.4), ("c", "a", 0.8), ("b", "a", 0.5), ("d", "d", 1)]
    ax = draw_map(rows)
    arrows, positions = get_arrows(ax), get_positions(ax)
    assert len(arrows) == 4
    assert {name for name in arrows if arrows[name].get_linestyle() == "--"} == {"b → c", "b → a"}
    assert sorted("abc", key=positions.get) == ["c", "a", "b"]
    assert "d" in positions
    assert ax.get_legend().get_texts()[-1].get_text() == "closes a cycle"


@pytest.mark.parametrize("seed", range(5))
def test_layout_separates_nodes_and_routes_every_edge(seed):
    graph = nx.relabel_nodes(nx.gnm_random_graph(25, 35, seed, directed=True), str)
    positions, routes = compute_layout(graph)
    assert routes.keys() == set(graph.edges)
    for (source, target), route in routes.items():
        assert [route[0], route[-1]] == [positions[source], positions[target]]
        assert route[0] < route[-1] or nx.has_path(graph, target, source)
        for layer, y in route[1:-1]:
            assert all(abs(y - other) > 0.5 for i, other in positions.values() if i == layer)
    for a, b in combinations(positions.values(), 2):
        assert a[0] != b[0] or abs(a[1] - b[1]) > 0.999


def test_layout_of_a_shuffled_grid_has_no_crossings():
    grid = [edge for edge in nx.grid_2d_graph(5, 5).to_directed().edges if edge[0] < edge[1]]
    names = np.random.default_rng(0).permutation(25).astype(str).reshape(5, 5)
    assert count_crossings(compute_layout(nx.DiGraph((names[a], names[b]) for a, b in grid))) == 0


def test_large_course_is_limited_or_shown_around_skills():
    rows = [(n, n + 1) for n in range(300)] + [(100, "x"), ("y", 101)]
    ax = draw_map(rows, max_skills=5)
    assert get_positions(ax).keys() == {"99", "100", "101", "x", "98"}
    assert "5 of 303 skills" in ax.get_title()
    assert get_positions(draw_map(rows, skills=101, depth=1)).keys() == {"100", "y", "101", "102"}
    ax = draw_map(rows, skills=["seven"], names={7: "seven"})
    assert get_positions(ax).keys() == {"5", "6", "seven", "8", "9"}
    assert len(draw_map(rows[:40], max_skills=None).texts) == 41


def test_labels_stay_text_and_fit_their_boxes():
    names = ["$5 and $\\frac{", "long " * 40, "W" * 30, "fractions_with_unlike_denominators"]
    ax = kt.plot.course_map(pd.DataFrame({"prerequisite": names[:-1], "skill": names[1:]}))
    pyplot.close(ax.figure)
    ax.figure.draw_without_rendering()
    assert {names[0], "fractions_with_\nunlike_\ndenominators"} < get_positions(ax).keys()
    boxes = [patch.get_window_extent() for patch in ax.patches if isinstance(patch, Rectangle)]
    for box, text in zip(boxes, ax.texts, strict=True):
        assert box.count_contains(text.get_window_extent().corners()) == 4


def test_empty_table_gives_an_empty_map():
    table = pd.DataFrame(columns=["prerequisite", "skill", "stability"])
    assert kt.plot.course_map(table, ax=Figure().subplots()).get_title() == "No prerequisites"


@pytest.mark.parametrize(
    ("columns", "keywords", "message"),
    [
        ({"skills": ["b"]}, {}, "no column 'skill'; did you mean 'skills'"),
        ({"skill": [None]}, {}, "no skill in row 0"),
        ({"skill": ["b"], "stability": [80]}, {}, "from 0 to 1, got 80 in row 0"),
        ({"skill": ["b"], "stability": ["high"]}, {}, "from 0 to 1, got 'high'"),
        ({"skill": ["b"]}, {"skills": "c"}, "no skill 'c'"),
    ],
)
def test_invalid_input_raises(columns, keywords, message):
    with pytest.raises(kt.DataError, match=message):
        kt.plot.course_map(pd.DataFrame({"prerequisite": ["a"], **columns}), **keywords)
