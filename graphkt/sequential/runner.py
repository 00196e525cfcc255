"""Runs an encoder and a head over a log's histories, one window at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphkt.data import IndexedQuestions
from graphkt.embeddings.encoder import QuestionVectors
from graphkt.errors import SettingError
from graphkt.log import Log
from graphkt.log.batches import Window, plan_windows
from graphkt.nn.heads.base import Head, HeadState, Targets
from graphkt.nn.layers import gather_rows
from graphkt.nn.question_ids import QuestionIds
from graphkt.nn.sequences import Sequences, upload
from graphkt.sequential.state_batching import StoredState, split_states, stack_states
from graphkt.utils import ragged

_PREDICTION_BATCH_SIZE = 8192
_PREDICTION_WINDOW_LENGTH = 512


@dataclass(frozen=True, eq=False)
class HeadInputs:
    """The inputs of a head for the rows of `log`, on the head's device."""

    log: Log
    features: Tensor | None  # known before the answer
    answers: Tensor  # known after the answer
    teacher_probabilities: Tensor | None = None  # [rows, 1]: soft targets for history rows

    def run(
        self,
        head: Head,
        items: IndexedQuestions,
        vector_ids: np.ndarray,
        lookup_vectors: Callable[[np.ndarray], Tensor],
        window: Window,
        state: HeadState | None,
        targets: Targets | None = None,
        **options: Any,
    ) -> tuple[np.ndarray, Tensor, HeadState]:
        """Return the row indices of `window`, their logits `[rows, members]`, and the next state.

        `vector_ids` has the id of each question's vector, and `lookup_vectors` maps ids to vectors.
        `options` go to `Head.forward`.
        """
        log = self.log
        offsets, rows = ragged.concatenate_ranges(window.starts, window.stops)
        sequences = Sequences(offsets, log.horizon[rows] - (rows - np.arange(len(rows))))
        ids = QuestionIds(items, log.question[rows], head._first_skill_index)
        unique_ids, inverse_index = np.unique(vector_ids[ids.item_index], return_inverse=True)
        features = None if self.features is None else gather_rows(self.features, rows)
        times = None if log.times is None else log.times[rows]
        answers = gather_rows(self.answers, rows)
        logits, next_state = head(
            lookup_vectors(unique_ids),
            answers,
            sequences,
            state,
            inverse_index,
            features=features,
            times=times,
            ids=ids,
            targets=targets,
            query_only=targets is None and log.blind and not log.history.any(),
            **options,
        )
        if logits.shape[:1] != rows.shape:
            raise SettingError(
                f"the head must return logits for {len(rows)} rows, got shape {list(logits.shape)}"
            )
        return rows, logits[:, None] if logits.ndim == 1 else logits, next_state


@dataclass(frozen=True, eq=False)
class HeadRunner:
    """Runs inference with a trained `head` on fixed question `vectors`."""

    head: Head
    vectors: QuestionVectors
    device: torch.device

    @torch.inference_mode()
    def run(
        self,
        inputs: HeadInputs,
        items: IndexedQuestions,
        initial_states: Sequence[StoredState | None] | None = None,
    ) -> tuple[np.ndarray, Iterator[StoredState]]:
        """Return each row's probability and, with `initial_states`, each student's next state."""

        def lookup_vectors(vector_ids: np.ndarray) -> Tensor:
            return upload(self.vectors.gather_vectors(items, vector_ids), self.device)

        arguments = self.head, items, self.vectors.get_indices(items), lookup_vectors
        states: dict[int, HeadState] = {}
        final_states = []
        probabilities = np.empty(len(inputs.log.question), np.float32)
        for window in plan_windows(inputs.log, _PREDICTION_BATCH_SIZE, _PREDICTION_WINDOW_LENGTH):
            previous_state = states.pop(window.group, None)
            if previous_state is None and initial_states is not None:
                student_states = [initial_states[student] for student in window.students.tolist()]
                previous_state = stack_states(student_states, self.head, self.device)
            rows, logits, state = inputs.run(
                *arguments, window, previous_state, embed_skills=lambda: self.vectors.skill_vectors
            )
            if window.continues:
                states[window.group] = state
            elif initial_states is not None:
                final_states.append((window.students, state))
            probabilities[rows] = logits.sigmoid().mean(1).cpu().numpy()
        return probabilities, split_states(final_states)
