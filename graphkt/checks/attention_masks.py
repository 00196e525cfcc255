"""The check that a head's masks hold when its attention is sharp, as after long training."""

import copy
from unittest import SkipTest

import numpy as np
from torch import Tensor, nn

from graphkt.checks.context import TOLERANCE, CheckContext, assert_true, check
from graphkt.checks.outcomes import flip_outcome_columns
from graphkt.nn.heads.base import HeadState
from graphkt.sequential.model import SequenceModel

_SCALE = 100.0
_LOGIT_DIVISOR = 10.0  # after asinh and this divisor, no float32 logit saturates a sigmoid
_CUTS = (7, 15)  # a top-k chooses only among more than k answers
# A leak must change this multiple of the fraction that rounding changes, plus this margin.
_ROUNDING_FACTOR = 3
_FRACTION_MARGIN = 0.03


def _compress_logits(
    head: nn.Module, inputs: object, output: tuple[Tensor, HeadState]
) -> tuple[Tensor, HeadState]:
    logits, state = output
    return logits.asinh() / _LOGIT_DIVISOR, state


def _copy_with_scaled_weights(fitted: SequenceModel) -> SequenceModel:
    """Copy `fitted` with the head's matrices times `_SCALE`, which sharpens any attention."""
    model = copy.copy(fitted)
    model.device = "cpu"  # a GPU rounds differently from call to call
    model._fit_cache = {}
    head = model._runner.head
    for weight in head.parameters():
        if weight.ndim > 1:
            weight.mul_(_SCALE)
    head.register_forward_hook(_compress_logits)
    return model


@check
def check_sharp_attention_causality(context: CheckContext) -> None:
    """With a head's weights scaled a hundredfold, no answer reaches an earlier prediction."""
    if not isinstance(context.fitted, SequenceModel):
        raise SkipTest("the model is not a SequenceModel, so it has no head to scale")
    model, log = _copy_with_scaled_weights(context.fitted), context.test
    before = model.probabilities(log)

    def measure_changed_fraction(is_flipped: np.ndarray, is_compared: np.ndarray) -> float:
        differences = np.abs(model.probabilities(flip_outcome_columns(log, is_flipped)) - before)
        return float(np.mean(differences[is_compared] > TOLERANCE))  # NaN, an overflow, is False

    is_odd = log.student % 2 == 1
    for t in _CUTS:
        is_later = log.position >= t
        is_compared = is_odd & (log.position <= t)
        # The scale amplifies rounding too. Flipping other students' answers measures by how much.
        rounding_fraction = measure_changed_fraction(is_later & ~is_odd, is_compared)
        changed_fraction = measure_changed_fraction(is_later & is_odd, is_compared)
        assert_true(
            changed_fraction <= _ROUNDING_FACTOR * rounding_fraction + _FRACTION_MARGIN,
            f"with the head's weights scaled {_SCALE:g} times, answer {t} or a later one moves "
            f"{changed_fraction:.0%} of the predictions up to {t}: mask again after each "
            "softmax or top-k",
        )
