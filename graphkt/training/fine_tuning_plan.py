"""The epoch count and learning rate for fine-tuning, as a function of the size of the log."""

from typing import NamedTuple

# Tuned on validation students of seven real logs, and of classes sampled from them.
_ANSWERS_FOR_ONE_EPOCH = 220  # the epoch count grows with the cube root of the answer count
_MIN_EPOCHS, _MAX_EPOCHS = 2, 10
_ANSWERS_FOR_FULL_LR = 30_000
# From this size on, GraphKT also learns vectors of single questions. On XES3G5M, two epochs with
# them score as well as seven without.
LARGE_LOG_ANSWERS = 2_000_000
_LARGE_LOG_PROCESSED_ANSWERS = 6_000_000


class FineTuningPlan(NamedTuple):
    epochs: int
    lr_factor: float  # multiplies the learning rate

    @classmethod
    def from_answer_count(cls, answer_count: int) -> "FineTuningPlan":
        """Return the plan for a log of `answer_count` answers.

        A small log gets few epochs and a low learning rate. A very large one needs few epochs.
        """
        epochs = min((answer_count / _ANSWERS_FOR_ONE_EPOCH) ** (1 / 3), _MAX_EPOCHS)
        if answer_count >= LARGE_LOG_ANSWERS:
            epochs = _LARGE_LOG_PROCESSED_ANSWERS / answer_count
        lr_factor = min(answer_count / _ANSWERS_FOR_FULL_LR, 1) ** (1 / 3)
        return cls(max(round(epochs), _MIN_EPOCHS), lr_factor)
