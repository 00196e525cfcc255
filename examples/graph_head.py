"""A new graph head, from its definition to a paper's table and figures."""

import argparse
from pathlib import Path

import torch
from torch_geometric.nn import GraphConv

import graphkt as kt
from graphkt.transforms import AddTransitionEdges, RewireEdges

FOLLOWED_BY = ("skill", "followed_by", "skill")


class SkillGraphHead(kt.nn.Head):
    """An LSTM whose questions also have their skills' vectors, convolved over the graph."""

    def __init__(self, graph, question_dim, dim):
        super().__init__()
        has_edges = FOLLOWED_BY in graph.edge_types
        edge_index = graph[FOLLOWED_BY].edge_index if has_edges else torch.zeros(2, 0).long()
        self.register_buffer("edge_index", edge_index, persistent=False)  # the file has the graph
        self.skills = torch.nn.Parameter(0.3 * torch.randn(graph["skill"].num_nodes, dim))
        self.conv = GraphConv(dim, dim, aggr="mean")
        self.question = torch.nn.Linear(question_dim, dim)
        self.gates = torch.nn.Linear(2 * dim, 4 * dim)
        self.recurrent = torch.nn.Parameter(0.1 * torch.randn(dim, 4 * dim))
        self.out = torch.nn.Linear(2 * dim, 1)

    def initial_state(self):
        return {"memory": self.recurrent.new_zeros(2 * len(self.recurrent))}

    def trace(self, batch, state):
        skills = self.conv(self.skills, self.edge_index)
        x = self.question(batch.questions) + batch.ids.average_skills(skills)
        gates = self.gates(torch.cat([x * batch.answers, x * (1 - batch.answers)], 1))
        hidden, memory = kt.nn.lstm_scan(gates, self.recurrent, batch.sequences, state["memory"])
        batch.record_states(hidden)
        return self.out(torch.cat([hidden * x, x], 1))[:, 0], {"memory": memory}


class SkillGraphKT(kt.SequenceModel):
    def __init__(self, transform=None, dim=32, max_epochs=20, seed=0, device=None):
        super().__init__("skill", dim, lr=0.01, max_epochs=max_epochs, seed=seed, device=device)
        self.transform = transform  # runs inside each fit, on its training answers

    def build_head(self, question_dim):
        return SkillGraphHead(self.graph_, question_dim, self.dim)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a table of answers; by default, simulated students")
parser.add_argument("--out", type=Path, default=Path("paper"))
parser.add_argument("--folds", type=int, default=3)
parser.add_argument("--seeds", type=int, default=2)
parser.add_argument("--epochs", type=int, default=20)
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)
log = kt.read_log(arguments.data) if arguments.data else kt.datasets.Simulated(students=200).log

transitions = AddTransitionEdges(top_k=3)
graphs = {"transitions": transitions, "rewired": [transitions, RewireEdges()], "no graph": None}
models = {name: SkillGraphKT(graph, max_epochs=arguments.epochs) for name, graph in graphs.items()}
models["DKT"] = kt.DKT(max_epochs=arguments.epochs)
comparison = kt.compare(models, log, arguments.folds, seeds=arguments.seeds, baseline="no graph")
comparison.save(arguments.out / "table.tex")
print(comparison)

train, test = log.split(test=0.2)
model = models["transitions"].fit(train)
kt.evaluate(model, test, group_by="skills").by_group.to_csv(arguments.out / "by_skill.csv")
print("hidden states:", model.compute_states(test).shape)
student, question = test.students[0], test.to_frame()["question"].iloc[0]
explanation = model.learner(student, test).explain_prediction(question, test)
print(explanation.sort_values("effect", key=abs).tail(3))

figures = {
    "predictions": kt.plot.predictions(model, test, student),
    "training": kt.plot.training(model),
    "prerequisites": kt.plot.course_map(kt.infer_prerequisites(train)),
}
for name, axes in figures.items():
    axes.figure.savefig(arguments.out / f"{name}.pdf")
