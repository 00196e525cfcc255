"""A monotonically increasing map from logits to calibrated probabilities."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit

from graphkt.solvers import laplace
from graphkt.storage import storable


@storable("Calibration", 1, "curve precision")
@dataclass(frozen=True, eq=False)
class Calibration:
    """A piecewise linear map of logits. The default is the identity, and a first fit's prior."""

    # An intercept, and the logarithms of the slopes below and above 0.
    curve: np.ndarray = field(default_factory=lambda: np.zeros(3))
    precision: np.ndarray = field(default_factory=lambda: np.diag([4.0, 25.0, 25.0]))

    def compute_probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(_apply_curve(logits, self.curve))  # type: ignore[no-any-return]

    def update_posterior(self, logits: np.ndarray, correct: np.ndarray) -> "Calibration":
        """Return the posterior given the `logits` and labels `correct` of further answers."""
        prior = laplace.Gaussian(self.curve, self.precision)
        posterior = laplace.fit_posterior(lambda curve: _apply_curve(logits, curve), correct, prior)
        return Calibration(*posterior)


def _apply_curve(logits: np.ndarray, curve: np.ndarray) -> np.ndarray:
    intercept, below, above = curve
    return intercept + logits * np.where(logits < 0, np.exp(below), np.exp(above))  # type: ignore[no-any-return]
