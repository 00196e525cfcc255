"""Pre-training of a GNN with PEBG's losses, without a head."""

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import HeteroData

from graphkt.base.estimator import Fit
from graphkt.data import IndexedQuestions
from graphkt.embeddings.encoder import Encoder
from graphkt.embeddings.gnn.encoder import GraphEncoder
from graphkt.features.difficulty import fit_difficulty
from graphkt.log import Log
from graphkt.nn.layers import gather_rows
from graphkt.nn.pebg_loss import PEBGLoss
from graphkt.nn.sequences import Index, upload
from graphkt.training.networks import create_network
from graphkt.training.schedule import Schedule
from graphkt.training.task import create_index_task
from graphkt.training.trainer import train

_BATCH_QUESTIONS = 256
_STEPS = 300
_LR = 0.005


def pretrain(encoder: GraphEncoder, fit: Fit, seed: int) -> None:
    """Train `encoder` with L1 to L3 on the graph's relations, and L4 on the part of the difficulty
    that skills and type explain."""
    catalog = fit.log.catalog
    question_count = len(catalog.questions)
    device = next(encoder.parameters()).device
    expected = fit_difficulty(fit.log, seed).full.compute_prior_mean(catalog.items)
    target = upload((1 / (1 + np.exp(expected))).astype(np.float32), device)
    graph = HeteroData({name: {"num_nodes": len(x)} for name, x in encoder.graph.features.items()})
    for edge_type, arrays in encoder.graph.edges.items():
        graph[edge_type].edge_index = torch.from_numpy(arrays["edge_index"]).long()
    relations = PEBGLoss(graph)
    read_out = create_network(lambda: nn.Linear(encoder.dim, 1), seed, device)
    step_count = min(-(-question_count // _BATCH_QUESTIONS), _STEPS)

    def draw_batches(rng: np.random.Generator) -> list[np.ndarray]:
        questions = rng.permutation(question_count)[: step_count * _BATCH_QUESTIONS]
        return np.array_split(questions, step_count)

    def compute_loss(_: nn.Module, questions: Index) -> Tensor:
        skills = relations.tags.sample_skills_like(questions)
        vectors = encoder.embed_nodes({"question": questions, "skill": skills})
        terms = relations(vectors["question"], questions, vectors["skill"], skills)
        error = read_out(vectors["question"])[:, 0] - gather_rows(target, questions)
        return sum(terms.values(), error.square().mean())

    task = create_index_task(fit.stage + "GNN", draw_batches, compute_loss, device)
    schedule = Schedule(-(-_STEPS // step_count), _LR, seed)
    train(nn.ModuleList([encoder, read_out]), task, schedule, fit.checkpoint, fit.callbacks)


class FrozenEncoder(Encoder):
    """A pre-trained GNN, whose vectors are computed once for each fold's graph."""

    needs_answers = False
    anchor: Tensor

    def __init__(self, encoder: GraphEncoder) -> None:
        super().__init__()
        self.dim = encoder.dim
        # The list keeps it from being registered as a submodule.
        self.unregistered = [encoder.eval().requires_grad_(False)]
        self.tables: dict[int | None, Tensor] = {}
        self.register_buffer("anchor", torch.zeros(0), persistent=False)  # tracks the device

    @property
    def encoder(self) -> GraphEncoder:
        return self.unregistered[0].to(self.anchor.device)

    def get_student_folds(self, log: Log) -> np.ndarray | None:
        return self.unregistered[0].get_student_folds(log)

    def exclude_fold(self, fold: int) -> None:
        self.unregistered[0].exclude_fold(fold)

    def embed_skills(self) -> Tensor:
        return self.encoder.embed_skills()

    def embed_new_questions(self, items: IndexedQuestions, by_skills: np.ndarray) -> np.ndarray:
        return self.encoder.embed_new_questions(items, by_skills)

    def forward(self, questions: Index) -> Tensor:
        fold = self.unregistered[0].fold
        if fold not in self.tables:
            encoder = self.encoder
            self.tables[fold] = encoder(np.arange(len(encoder.graph.features["question"])))
        return gather_rows(self.tables[fold], questions)
