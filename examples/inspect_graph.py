"""Convert the question-skill graph to networkx, print its components and degrees, and plot it."""

import argparse

import networkx as nx
import numpy as np
from matplotlib.figure import Figure

import graphkt as kt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--data", help="your copy of ASSIST09, or 'simulated'; by default it is downloaded"
)
parser.add_argument("--out", default="graph.png")
arguments = parser.parse_args()

try:
    if arguments.data == "simulated":
        dataset = kt.datasets.Simulated()
    else:
        dataset = kt.datasets.ASSIST09(path=arguments.data)
except kt.DataError as error:
    raise SystemExit(
        f"error: {error}\nTo try this without any file, pass --data simulated."
    ) from None
graph = kt.to_networkx(dataset[0])
print(dataset.log)

components = sorted(nx.connected_components(graph), key=len, reverse=True)
largest_sizes = [len(component) for component in components[:5]]
print(f"{len(components)} components; the largest have {largest_sizes} nodes")
for node_type in ("question", "skill"):
    degrees = [degree for node, degree in graph.degree if node[0] == node_type]
    print(
        f"{node_type} degree: min {min(degrees)}, median {np.median(degrees):g}, max {max(degrees)}"
    )

# Draw the component with the most skills, and up to ten questions for each set of skills in it.
component = max(components, key=lambda nodes: sum(node[0] == "skill" for node in nodes))
skills = sorted(node for node in component if node[0] == "skill")
questions_by_skill_set = {}
for question in sorted(component - set(skills)):
    questions_by_skill_set.setdefault(frozenset(graph[question]), []).append(question)
questions = [question for group in questions_by_skill_set.values() for question in group[:10]]
subgraph = graph.subgraph([*skills, *questions])
positions = nx.kamada_kawai_layout(subgraph)

figure = Figure((11, 8), layout="constrained")
ax = figure.subplots()
nx.draw(subgraph, positions, ax=ax, node_size=14, node_color="#8a94a0", edge_color="#d5dae0")
nx.draw_networkx_nodes(subgraph, positions, skills, ax=ax, node_size=260, node_color="#f6ad55")
labels = {skill: graph.nodes[skill]["name"] for skill in skills}
nx.draw_networkx_labels(subgraph, positions, labels, font_size=9, ax=ax)
ax.set_title(f"{dataset.log.name}: skills (orange) and some of their questions (grey)")
figure.savefig(arguments.out, dpi=110)
print(f"wrote {arguments.out}")
