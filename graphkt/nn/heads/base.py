"""The interface of a head: `Head`, its input `Batch`, and the training `Targets`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from graphkt.errors import CaptureError, SettingError
from graphkt.nn.layers import gather_rows
from graphkt.nn.question_ids import QuestionIds
from graphkt.nn.sequences import Index, Sequences, StaticSequences, upload
from graphkt.utils import ragged

HeadState = dict[str, Tensor]
POSITION = "position"  # key in every state: the count of answers so far, on the host


@dataclass(frozen=True, eq=False)
class Targets:
    """The training targets of a batch. The means exclude the rows that are only history."""

    labels: Tensor  # [rows, 1]
    weights: Tensor  # [rows, 1]: 1 for the rows in the loss
    batch_size: int  # nominal, so that a row has the same weight in any batch

    def log_loss(self, logits: Tensor) -> Tensor:
        """Return the weighted mean log loss of `logits`, `[rows, members]`."""
        labels = self.labels.expand_as(logits)
        total = binary_cross_entropy_with_logits(logits, labels, self.weights, reduction="sum")
        return total / (self.batch_size * logits.shape[1])

    def mean(self, losses: Tensor) -> Tensor:
        """Return the weighted mean of `losses`, `[rows]`."""
        return (losses * self.weights[:, 0]).sum() / self.batch_size


@dataclass(frozen=True, eq=False)
class Batch:
    """The input of a head: several students' rows, concatenated.

    Only a step that is captured on a GPU has padding rows, which come last; see `row_mask`.

    Attributes:
        answers: `[rows, k]`, known only after answering. Right (1) or wrong (0) comes first.
        sequences: The rows of each student, and the earlier rows that each may see.
        features: `[rows, f]` or None: what else is known before answering. They are also the
            last columns of `questions`.
        targets: In training, for further terms of the loss; otherwise None.
        query_only: No row sees another and the next state is unused, so it need not be computed.
    """

    table: Tensor
    index: Index | None  # each row's index in `table`; None if `table` has one vector per row
    answers: Tensor
    sequences: Sequences
    starts: Index  # how many answers each sequence had before this batch
    features: Tensor | None = None
    seconds: Index | None = None
    question_ids: QuestionIds | None = None
    targets: Targets | None = None
    query_only: bool = False
    embed_skills: Callable[[], Tensor] | None = None
    recorded_states: list[Tensor] | None = None

    @property
    def ids(self) -> QuestionIds:
        """Which question and skills each row has."""
        if self.question_ids is None:
            raise SettingError("this head reads batch.ids, but ids is None: call it with ids=")
        return self.question_ids

    @cached_property
    def questions(self) -> Tensor:
        """`[rows, question_dim]`: the vector of each row's question."""
        return gather_rows(self.table, self.index)

    @cached_property
    def skill_vectors(self) -> Tensor:
        """`[skills, width]`: the output of a `GNN` embedding for each skill of `graph_`."""
        if isinstance(self.sequences, StaticSequences):
            raise CaptureError("it reads batch.skill_vectors")
        if self.embed_skills is None:
            raise SettingError("this head reads batch.skill_vectors: call it with embed_skills=")
        return self.embed_skills()

    def record_states(self, hidden: Tensor) -> Tensor:
        """Return `hidden`, `[rows, width]`, and make it the result of `model.compute_states`.

        The tensors of several calls are concatenated.
        """
        if self.recorded_states is not None:
            self.recorded_states.append(hidden)
        return hidden

    def project(self, layer: nn.Module) -> Tensor:
        """Return `layer(self.questions)`, computed once for each distinct question."""
        return gather_rows(layer(self.table), self.index)

    @cached_property
    def correct(self) -> Tensor:
        """`[rows]`: 1 for a right answer and 0 for a wrong one, as integers."""
        return (self.answers[:, 0] > 0.5).long()

    @cached_property
    def row_mask(self) -> Tensor:
        """`[rows]`: False for padding rows, which a sum or mean over the batch must exclude."""
        if isinstance(self.sequences, StaticSequences):
            return self.sequences.row_mask
        return self.answers.new_ones(len(self.answers), dtype=torch.bool)

    @cached_property
    def positions(self) -> Tensor:
        """`[rows]`: how many of its student's answers each row may see."""
        if isinstance(self.starts, Tensor):
            offsets, horizon, owners = self.sequences.get_layout(self.starts.device)
            return horizon + (self.starts - offsets[:-1])[owners]
        return upload(self.host_positions, self.answers.device)

    @cached_property
    def host_positions(self) -> np.ndarray:
        """`positions` as an array."""
        if isinstance(self.starts, Tensor):
            raise CaptureError("it reads batch.host_positions, not batch.positions")
        offsets, horizon = self.sequences.offsets, self.sequences.horizon
        return horizon + (self.starts - offsets[:-1])[ragged.compute_list_indices(offsets)]

    @cached_property
    def times(self) -> Tensor:
        """`[rows]`: timestamps in seconds, as float64, and NaN where there are none."""
        if self.seconds is None:
            return self.answers.new_full((len(self.answers),), np.nan, dtype=torch.float64)
        return upload(self.seconds, self.answers.device)


class Head(nn.Module):
    """Turns question vectors and earlier answers into a logit for each row.

    A subclass writes `initial_state` and `trace`. The same call then serves training, long
    histories and a live learner. A row's logit may depend on its own question, on the state, and
    on the rows before its horizon, never on its own answer; `scan`, `lstm_scan`, `memory_scan`
    and `Context` guarantee that. The state may not grow with the history.
    """

    # Whether each tensor of the state has a row for each sequence, so that learners can be stacked.
    has_state_by_sequence: ClassVar[bool] = True
    # False keeps its training steps eager on a GPU. A captured step does not run Python again.
    is_capturable: ClassVar[bool] = True
    _first_skill_index = 0  # see `QuestionIds`

    def initial_state(self) -> HeadState:
        """Return the state of a new student, as tensors by name."""
        return {}

    def trace(self, batch: Batch, state: HeadState) -> tuple[Tensor, HeadState]:
        """Return the logits, `[rows]` or for an ensemble `[rows, members]`, and the state after the
        last rows. Each tensor of `initial_state` comes with a first dimension for the sequences."""
        raise NotImplementedError

    def extra_loss(self) -> Tensor | float:
        """Return a term to add to the mean log loss. In training it is called after each
        `trace`."""
        return 0.0

    def forward(
        self,
        questions: Tensor,
        answers: Tensor,
        sequences: Sequences,
        state: HeadState | None = None,
        index: Index | None = None,
        *,
        features: Tensor | None = None,
        times: Index | None = None,
        ids: QuestionIds | None = None,
        targets: Targets | None = None,
        query_only: bool = False,
        embed_skills: Callable[[], Tensor] | None = None,
        recorded_states: list[Tensor] | None = None,
    ) -> tuple[Tensor, HeadState]:
        """Run on tensors. Pass the returned state back in to continue where a call stopped.

        Args:
            questions: `[rows, question_dim]`, or with `index` a table in which the vector of row t
                is at `index[t]`. The others are as in `Batch`.
        """
        if state is None:
            count = len(sequences)
            head_state = {
                name: t.expand(count, *t.shape) for name, t in self.initial_state().items()
            }
            starts: Index = np.zeros(count, np.int64)
        else:
            head_state = {name: tensor for name, tensor in state.items() if name != POSITION}
            starts = state[POSITION]
            if not isinstance(sequences, StaticSequences):
                starts = starts.cpu().numpy()
        if features is not None:
            questions = torch.cat([gather_rows(questions, index), features], 1)
            index = None
        batch = Batch(
            table=questions,
            index=index,
            answers=answers,
            sequences=sequences,
            starts=starts,
            features=features,
            seconds=times,
            question_ids=ids,
            targets=targets,
            query_only=query_only,
            embed_skills=embed_skills,
            recorded_states=recorded_states,
        )
        logits, next_state = self.trace(batch, head_state)
        if missing := head_state.keys() - next_state.keys():
            raise SettingError(
                f"{type(self).__name__}.trace must return the state's {min(missing)!r}"
            )
        if isinstance(starts, Tensor):  # a static batch's positions come from its plan
            return logits, next_state
        return logits, next_state | {POSITION: torch.from_numpy(starts + sequences.lengths)}
