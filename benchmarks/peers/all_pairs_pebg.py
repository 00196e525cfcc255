"""PEBG with the loss over all pairs in plain torch, as its published code computes it."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from graphkt.graph.hetero_data import to_incidence_matrix


def pretrain(graph, attributes, difficulty, epochs, lr):
    torch.manual_seed(0)
    links = torch.from_numpy(to_incidence_matrix(graph).toarray())
    question_similarity, skill_similarity = (
        (links @ links.T).clamp_(max=1),
        (links.T @ links).clamp_(max=1),
    )
    q, s, theta = (
        torch.nn.Parameter(0.1 * torch.randn(shape))
        for shape in ((len(links), 64), (links.shape[1], 64), (128, 3))
    )
    attribute, linear, out = layers = torch.nn.ModuleList(
        torch.nn.Linear(*shape) for shape in ((attributes.shape[1], 64), (192, 128), (128, 1))
    )

    def embed(batch):
        z = torch.stack(
            [
                q[batch],
                links[batch] @ s / links[batch].sum(1, keepdim=True),
                attribute(attributes[batch]),
            ],
            1,
        )
        return (linear(z.flatten(1)) + (theta @ z).square().sum(2)).relu()

    optimizer = torch.optim.Adam([q, s, theta, *layers.parameters()], lr, fused=True)
    for _ in range(epochs):
        for batch in torch.randperm(len(links)).split(256):
            relation_loss = (
                cross_entropy(q[batch] @ s.T, links[batch])
                + cross_entropy(q[batch] @ q.T, question_similarity[batch])
                + cross_entropy(s @ s.T, skill_similarity)
            )
            labelled = batch[~difficulty[batch].isnan()]
            error = out(torch.dropout(embed(labelled), 0.5, True))[:, 0] - difficulty[labelled]
            optimizer.zero_grad()
            (relation_loss / 2 + error.square().mean() / 2).backward()
            optimizer.step()
    with torch.no_grad():
        return torch.cat([embed(batch) for batch in torch.arange(len(links)).split(1024)]).numpy()
