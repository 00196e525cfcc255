"""PEBG: pre-training question embeddings via the bipartite graph (Liu et al., IJCAI 2020)."""

from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn

from graphkt.arguments import Count, Probability, Share, checked
from graphkt.errors import ArgumentError
from graphkt.nn.layers import Dropout, lookup_embedding
from graphkt.nn.pebg_loss import PEBGLoss
from graphkt.nn.sequences import Index, upload
from graphkt.nn.tags import Nodes, to_index

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Fusion = Literal["product", "concat", "dense"]
_INITIAL_STD = 0.1


class ProductLayer(nn.Module):
    """e = ReLU(W·Z + θᵀPθ + b) with P = ZZᵀ, for Z of shape `[batch, fields, in_dim]`."""

    @checked
    def __init__(self, fields: Count, in_dim: Count, out_dim: Count) -> None:
        super().__init__()
        self.linear = nn.Linear(fields * in_dim, out_dim)
        self.theta = nn.Parameter(_INITIAL_STD * torch.randn(fields, out_dim))

    def reset_parameters(self) -> None:
        """Reinitialize all weights."""
        self.linear.reset_parameters()
        nn.init.normal_(self.theta, std=_INITIAL_STD)

    def forward(self, z: Tensor) -> Tensor:
        products = (z @ z.mT).flatten(1)
        outer = (self.theta[:, None] * self.theta).flatten(0, 1)
        return torch.addmm(self.linear(z.flatten(1)), products, outer).relu()


class PEBG(nn.Module):
    """Question embeddings that keep the graph's relations and the questions' difficulty.

    The loss is λ(L1 + L2 + L3) + (1 - λ)L4: the terms of `PEBGLoss`, which reads the graph's
    implicit edges where it has them, and the squared error of a linear read-out against
    difficulty. On a random batch of questions each term is an unbiased estimate of its mean over
    all pairs, so an epoch is linear in the questions.

    Args:
        attributes: `[questions, features]`; by default `graph["question"].x`.
        explicit, implicit: False leaves out L1 (RER), or L2 and L3 (RIS).
        fusion: "product", or "concat" (RPL) or "dense" (RPF) in place of the product layer.

    Example:
        pebg = PEBG(graph)
        for batch in torch.randperm(graph["question"].num_nodes).split(256):
            pebg.loss(difficulty, batch).backward()
            ...
        embeddings = pebg()
    """

    attributes: Tensor

    @checked
    def __init__(
        self,
        graph: "HeteroData",
        attributes: Tensor | None = None,
        dim: Count = 128,
        vertex_dim: Count = 64,
        lam: Probability = 0.5,
        dropout: Share = 0.5,
        explicit: bool = True,
        implicit: bool = True,
        fusion: Fusion = "product",
    ) -> None:
        super().__init__()
        self.lam = lam
        self.relations = PEBGLoss(graph, explicit, implicit)
        num_questions, num_skills = self.relations.tags.matrix.shape
        self.question = nn.Embedding(num_questions, vertex_dim)
        self.skill = nn.Embedding(num_skills, vertex_dim)
        self._reset_vertices()
        attributes = graph["question"].get("x") if attributes is None else attributes
        if attributes is None or attributes.dim() != 2 or len(attributes) != num_questions:
            raise ArgumentError(
                f'attributes, or else graph["question"].x, must be [{num_questions}, features], '
                f"got {None if attributes is None else list(attributes.shape)}"
            )
        self.register_buffer("attributes", attributes.float(), persistent=False)
        self.attribute = nn.Linear(attributes.shape[1], vertex_dim)
        self.dim = 3 * vertex_dim if fusion == "concat" else dim
        self.fuse: nn.Module = nn.Flatten()
        if fusion == "product":
            self.fuse = ProductLayer(3, vertex_dim, dim)
        elif fusion == "dense":
            self.fuse = nn.Sequential(nn.Flatten(), nn.Linear(3 * vertex_dim, dim), nn.ReLU())
        self.read_out = nn.Sequential(Dropout(dropout), nn.Linear(self.dim, 1))

    def reset_parameters(self) -> None:
        """Reinitialize all weights."""
        from torch_geometric.nn.inits import reset

        self._reset_vertices()
        for layer in (self.attribute, self.fuse, self.read_out):
            reset(layer)

    def _reset_vertices(self) -> None:
        for table in (self.question, self.skill):
            nn.init.normal_(table.weight, std=_INITIAL_STD)

    def forward(self, questions: Nodes | None = None) -> Tensor:
        """Return the embeddings e of `questions`, by default of all."""
        return self._embed(self._to_index(questions))[1]

    def _to_index(self, questions: Nodes | None) -> Index:
        return to_index(questions, self.question.num_embeddings, self.attributes.device)

    def _embed(self, questions: Index) -> tuple[Tensor, Tensor]:
        index = upload(questions, self.attributes.device)
        vertices = lookup_embedding(self.question, index)
        skills = self.relations.tags.average_skills(self.skill, questions)
        attributes = self.attribute(self.attributes[index])
        return vertices, self.fuse(torch.stack([vertices, skills, attributes], 1))

    def losses(self, difficulty: Tensor, questions: Nodes | None = None) -> dict[str, Tensor]:
        """Return the enabled loss terms by name, for distinct `questions` or for all.

        `difficulty` has a value for every question of the graph, NaN where it is unknown.
        """
        device = self.attributes.device
        batch = self._to_index(questions)
        vertices, embeddings = self._embed(batch)
        target = difficulty[upload(batch, device)]
        is_known = ~target.isnan()
        error = (self.read_out(embeddings)[:, 0] - target.nan_to_num()) * is_known
        terms = {"difficulty": error.square().sum() / is_known.sum().clamp(min=1)}
        skills = self.relations.tags.sample_skills_like(batch)
        terms |= self.relations(vertices, batch, lookup_embedding(self.skill, skills), skills)
        return terms

    def loss(self, difficulty: Tensor, questions: Nodes | None = None) -> Tensor:
        terms = self.losses(difficulty, questions)
        return (1 - self.lam) * terms.pop("difficulty") + self.lam * sum(terms.values())
