"""Graph-based Interaction Knowledge Tracing."""

from collections.abc import Collection
from dataclasses import KW_ONLY, field, replace

import torch
from torch import Tensor, nn

from graphkt.arguments import Count, Natural, NonNegative, Share
from graphkt.base.params import generate_init
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.gnn.embedding import GNN
from graphkt.embeddings.ids import Embedding
from graphkt.graph.edge_types import TESTED_BY, TESTS, EdgeType
from graphkt.graph.overlay import GraphPart
from graphkt.models.search_spaces import Trial
from graphkt.nn.gnn import Metadata
from graphkt.nn.heads.gikt import GIKTHead
from graphkt.sequential.model import SequenceModel
from graphkt.training.runtime import Device
from graphkt.training.schedule import Schedule

_FULL_LR_ANSWER_COUNT = 200


@generate_init
class GIKT(SequenceModel, built_in=True):
    """A Graph-based Interaction model for Knowledge Tracing (Yang et al., ECML-PKDD 2020).

    On the question-skill graph, `hops` rounds of x ← tanh(W(x + mean of the neighbours' x)) give
    each question's x; its skills have one round fewer. With q = ReLU(Wx), two stacked LSTMs of
    2·`dim` and `dim` units read the interactions e = W[q; answer] and give the state h. The left
    set is h and a recap of earlier e; the right set is q and its skills. The logit is
    Σ α⟨left, right⟩ over all pairs, with α = softmax(tanh(w·left + w′·right + b)).

    It differs from the paper in these ways, most of them so that a prediction is the same in any
    batch and a learner's state is bounded:

    - The recap is the paper's soft one, among the last `context` answers only. Cosines are those
      of x rounded to 1/128, and of equally similar questions the latest is taken.
    - The recap compares x after the graph's rounds. The authors' code offers that, but by default
      compares the skills' embeddings from before the rounds. The command in its README uses the
      hard recap, which selects earlier interactions by skill and is not offered here.
    - Neighbours are drawn without replacement, as many for a skill as for a question, again for
      each training batch. Predictions use one fixed sample.
    - A node's first x includes a linear map of its attributes, which gives new questions their
      vectors.
    - The upper LSTM's first state is learned, so that a student's first answer is predicted too.

    Args:
        neighbours: How many of a node's neighbours are drawn.
        skill_slots: The skills in the right set. A question with fewer repeats them, and one with
            none uses its own vector instead.
        recap: How many earlier interactions join h: those whose questions have the highest
            cosine to the queried one. They are padded with zeros where too few have a cosine above
            `bound`.

    The other arguments are `SequenceModel`'s.

    Example:
        model = kt.GIKT(recap=5).fit(train)
    """

    dim: Count = 32
    _: KW_ONLY
    hops: Count = 3
    neighbours: Count = 4
    skill_slots: Count = 4
    recap: Natural = 3
    bound: Share = 0.5
    context: Count = 100
    lr: NonNegative = 0.01
    embedding: Embedding = field(init=False)
    finetune: bool = field(default=False, init=False)

    def _resolve_embedding(self) -> QuestionEmbedding:
        return GIKTEmbedding(self.dim, [self.neighbours] * self.hops, self.skill_slots)

    def build_head(self, question_dim: int) -> GIKTHead:
        return GIKTHead(self.dim, self.recap, self.bound, self.context, self.dropout)

    def configure(self, schedule: Schedule) -> Schedule:
        """Scale down the learning rate for a log of very few answers.

        Such a log has nothing to recap, so the loss does not constrain the recap's terms of the
        logit. A lower rate keeps the weights near their initial values.
        """
        lr_scale = min(int(self.counts_.sum()) / _FULL_LR_ANSWER_COUNT, 1)
        return replace(schedule, lr=schedule.lr * lr_scale)

    def search_space(self, trial: Trial) -> dict[str, object]:
        return super().search_space(trial) | {
            "hops": trial.suggest_int("hops", 1, 3),
            "recap": trial.suggest_int("recap", 0, 8),
            "bound": trial.suggest_float("bound", 0, 0.9),
        }


class GIKTEmbedding(GNN, built_in=True):
    """A `GNN` whose module is GIKT's network, with one round for each hop of `neighbours`."""

    transform = None
    pretrain = False
    question_ids = True
    difficulty = False
    neighbours: list[int]
    skills: int

    def __init__(
        self,
        dim: Count,
        neighbours: list[Count],
        skills: Count,
        seed: Natural = 0,
        device: Device = None,
    ) -> None:
        self._store_params(locals())

    def module(self, metadata: Metadata, dim: int) -> nn.Module:  # type: ignore[override]
        return _Aggregator(dim, len(self.neighbours), self.skills)

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return ["question attributes"]  # messages pass along the tags only


class _Aggregator(nn.Module):
    """Returns each question's vector concatenated with those of its skills."""

    def __init__(self, dim: int, hops: int, skills: int) -> None:
        super().__init__()
        self.rounds = nn.ModuleList(nn.Linear(dim, dim) for _ in range(hops))
        self.skills = skills

    def forward(
        self, x_dict: dict[str, Tensor], edge_index_dict: dict[EdgeType, Tensor]
    ) -> dict[str, Tensor]:
        questions, skills = x_dict["question"], x_dict["skill"]
        to_questions, to_skills = edge_index_dict[TESTED_BY], edge_index_dict[TESTS]
        for linear in self.rounds[:-1]:
            questions, skills = (
                _aggregate(linear, questions, skills, to_questions),
                _aggregate(linear, skills, questions, to_skills),
            )
        questions = _aggregate(self.rounds[-1], questions, skills, to_questions)
        slot_index = _index_skill_slots(to_questions, len(questions), self.skills)
        skill_vectors = nn.functional.embedding(slot_index, torch.cat([questions, skills]))
        return {"question": torch.cat([questions, skill_vectors.flatten(1)], 1)}


def _aggregate(linear: nn.Module, x: Tensor, neighbours: Tensor, edge_index: Tensor) -> Tensor:
    from torch_geometric.utils import scatter

    sources, targets = edge_index
    means = scatter(neighbours.index_select(0, sources), targets, dim_size=len(x), reduce="mean")
    return torch.tanh(linear(x + means))


def _index_skill_slots(edge_index: Tensor, num_questions: int, slot_count: int) -> Tensor:
    """Return `[num_questions, slot_count]`: indices into the table [questions; skills]."""
    skills, questions = edge_index[:, edge_index[1].argsort(stable=True)]
    # Unlike bincount, this does not synchronize the device.
    ones = torch.ones_like(questions)
    degrees = questions.new_zeros(num_questions).index_add_(0, questions, ones)[:, None]
    starts = degrees.cumsum(0) - degrees
    question_index = torch.arange(num_questions, device=skills.device)
    skill_offsets = torch.arange(slot_count, device=skills.device) % degrees.clamp(min=1)
    entries = (num_questions + starts + skill_offsets).where(degrees > 0, question_index[:, None])
    return torch.cat([question_index, num_questions + skills])[entries]
