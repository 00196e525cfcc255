"""GraphKT's head."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from graphkt.arguments import Count, Natural, Share, checked
from graphkt.errors import SettingError
from graphkt.nn.attention import Contexts
from graphkt.nn.forgetting import apply_forgetting
from graphkt.nn.graph_attention import GraphAttentionLayer
from graphkt.nn.heads.base import Batch, Head, HeadState
from graphkt.nn.heads.dkt import create_recurrent_weights, get_initial_hidden
from graphkt.nn.heads.interaction import Interaction
from graphkt.nn.kernels.lstm import lstm_scan
from graphkt.nn.layers import Dropout
from graphkt.nn.question_ids import PartialQuestionTable
from graphkt.nn.question_relations import QuestionRelations

_INITIAL_CURVE_BIAS = -3.0  # before softplus: almost no forgetting
_VECTOR_SCALE = 6.0  # acts as a higher learning rate for the question vectors
_VECTOR_DROPOUT_FACTOR = 3.0


class GraphKTHead(Head):
    """An ensemble of LSTMs over question features.

    A member turns a row's features u into x = ReLU(Wu), predicts from [h, x, h ⊙ x] and
    linearly from u, and then reads [x·right, x·wrong, outcomes]. The logits are `[rows, members]`.

    Args:
        delay_dim: How many of the last features grow with the delay before the row. They are not
            part of u: the prediction is a curve that falls with each of them.
        layers: How many times a member adds to h what it reads from the last `context` answers.
            These layers need `relations`, and `ids=` in each call.
        vector_questions: The questions that add a vector of their own to Wu, by index.
        input_dropout: The dropout of u in Wu, with another mask for each member.
    """

    @checked
    def __init__(
        self,
        question_dim: Count,
        outcomes: Count,
        dim: Count,
        members: Count = 1,
        dropout: Share = 0.0,
        recurrent: bool = True,
        *,
        delay_dim: Natural = 0,
        layers: Natural = 0,
        context: Count = 128,
        relations: QuestionRelations | None = None,
        vector_questions: np.ndarray | None = None,
        input_dropout: Share = 0.0,
    ) -> None:
        super().__init__()
        self.dim = dim
        self.delay_dim = delay_dim
        input_dim = question_dim - delay_dim
        self.members = nn.ModuleList(
            _Member(input_dim, outcomes, dim, dropout, recurrent, delay_dim) for _ in range(members)
        )
        self.direct = nn.Linear(input_dim, members)
        nn.init.zeros_(self.direct.weight)
        self.input_dropout = Dropout(input_dropout)
        self.context = context
        self.relations = relations if layers else None
        self.layer_count = layers
        self.attention = nn.ModuleList()  # by member, and then by layer
        if layers:
            if relations is None:
                raise SettingError(f"layers={layers} needs relations, got None")
            sizes = dim, outcomes, len(relations.names), dropout
            self.attention.extend(GraphAttentionLayer(*sizes) for _ in range(members * layers))
        self.question_vectors = None
        if vector_questions is not None:
            vector_dropout = 1 - (1 - dropout) ** _VECTOR_DROPOUT_FACTOR
            self.question_vectors = PartialQuestionTable(
                vector_questions, members * dim, vector_dropout
            )

    @torch.no_grad()
    def start_from(self, other: "GraphKTHead", columns: list[int]) -> None:
        """Copy the weights of `other`, a head of the same `dim`, cycling through its members.

        The last features, including the delay features, are the `columns` of `other`. The inputs
        before them get zero weights.
        """
        input_count = len(columns) - self.delay_dim
        new_column_count = self.direct.in_features - input_count
        curve_rows = [0, *(1 + c - other.direct.in_features for c in columns[input_count:])]

        def remap_columns(weight: Tensor) -> Tensor:
            return nn.functional.pad(weight[..., columns[:input_count]], (new_column_count, 0))

        for index, member in enumerate(self.members):
            source = index % len(other.members)
            weights = other.members[source].state_dict()
            weights["describe.weight"] = remap_columns(weights["describe.weight"])
            for name in ("predict.3.weight", "predict.3.bias"):
                weights[name] = weights[name][curve_rows]
            member.load_state_dict(weights)
            self.direct.weight[index] = remap_columns(other.direct.weight[source])
            self.direct.bias[index] = other.direct.bias[source]

    def get_relation_biases(self) -> Tensor:
        """Return the attention's biases, `[members, layers, heads, relations]`."""
        biases = [cast(GraphAttentionLayer, layer).biases for layer in self.attention]
        return torch.stack(biases).view(len(self.members), self.layer_count, *biases[0].shape)

    def initial_state(self) -> HeadState:
        return {"memory": self.direct.weight.new_zeros(len(self.members), 2 * self.dim)}

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        inputs, delays = batch.questions.split([self.direct.in_features, self.delay_dim], 1)
        vectors: Sequence[Tensor | None] = [None] * len(self.members)
        if self.question_vectors is not None:
            vectors = (_VECTOR_SCALE * self.question_vectors(batch.ids)).split(self.dim, 1)
        next_state: HeadState = {}
        if self.relations is not None:
            contexts = Contexts(batch, state, self.context)
            masks, next_state = self.relations.compute_masks(batch, contexts), contexts.state
        logits, memories = [], []
        for index, memory in enumerate(state["memory"].unbind(1)):
            member = cast(_Member, self.members[index])
            x, hidden, memory = member(batch, self.input_dropout(inputs), vectors[index], memory)
            for i in range(index * self.layer_count, (index + 1) * self.layer_count):
                hidden = self.attention[i](batch, hidden, x, masks, contexts, f"attention {i}")
            curves = member.predict(torch.cat([batch.record_states(hidden), x, hidden * x], 1))
            logits.append(apply_forgetting(curves, delays))
            memories.append(memory)
        next_state["memory"] = torch.stack(memories, 1)
        return torch.cat(logits, 1) + self.direct(inputs), next_state


class _Member(nn.Module):
    def __init__(
        self,
        input_dim: int,
        outcomes: int,
        dim: int,
        dropout: float,
        recurrent: bool,
        delay_dim: int,
    ) -> None:
        super().__init__()
        self.is_recurrent = recurrent
        self.describe = nn.Linear(input_dim, dim)
        self.gates = Interaction(dim + outcomes - 1, 4 * dim)
        self.recurrent = create_recurrent_weights(dim)
        hidden, curve = nn.Linear(3 * dim, dim), nn.Linear(dim, 1 + delay_dim)
        nn.init.constant_(curve.bias[1:], _INITIAL_CURVE_BIAS)
        self.predict = nn.Sequential(Dropout(dropout), hidden, nn.ReLU(inplace=True), curve)

    def forward(
        self, batch: Batch, inputs: Tensor, vectors: Tensor | None, memory: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each row's x and h, and the next memory."""
        x = self.describe(inputs)
        x = (x if vectors is None else x + vectors).relu_()
        if batch.query_only:
            hidden = get_initial_hidden(batch, memory)
        else:
            inputs = torch.cat([x, batch.answers[:, 1:]], 1)  # the outcomes, without the label
            gates, gate_index = self.gates.tabulate(inputs, batch.answers, None)
            hidden, memory = lstm_scan(gates, self.recurrent, batch.sequences, memory, gate_index)
        return x, hidden if self.is_recurrent else 0 * hidden, memory
