"""Use a custom PyG network as the question embedding of a DKT head."""

import argparse

import torch
from torch_geometric.nn import SAGEConv, to_hetero

import graphkt as kt


class ResidualSAGE(torch.nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.conv1 = SAGEConv((-1, -1), dim)
        self.conv2 = SAGEConv((-1, -1), dim)

    def forward(self, x, edge_index):
        return x + self.conv2(self.conv1(x, edge_index).relu(), edge_index)


def build_gnn(metadata, dim):
    return to_hetero(ResidualSAGE(dim), metadata)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--data", help="a table of answers; by default, simulated students")
parser.add_argument("--out", default="gnn.safetensors")
arguments = parser.parse_args()

log = kt.read_log(arguments.data) if arguments.data else kt.datasets.Simulated(students=200).log
train, test = log.split(test=0.2)

# The transform runs inside the fit, so its edges come from training students alone.
embedding = kt.GNN(build_gnn, transform=kt.transforms.AddCoPracticeEdges(top_k=5))
model = kt.DKT(embedding).fit(train)
model.save(arguments.out)

print(kt.evaluate(kt.load(arguments.out, modules=[build_gnn]), test))
