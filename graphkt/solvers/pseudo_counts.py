"""Pseudo-counts that keep a fit from certainty when nearly all labels are equal."""

import numpy as np

_MIN_CLASS_COUNT = 5  # of correct answers, and of wrong ones


def compute_pseudo_count(correct: np.ndarray) -> int:
    """Return the number of pseudo-answers, half correct, that make up for the rarer label.

    It is 0 for a typical log, whose fit is therefore the one that the model's paper describes.
    """
    correct_count = int(np.count_nonzero(correct))
    minority_count = min(correct_count, len(correct) - correct_count)
    return 2 * max(_MIN_CLASS_COUNT - minority_count, 0)


def compute_pseudo_count_fraction(correct: np.ndarray) -> float:
    """Return the fraction of pseudo-answers among the real and pseudo-answers together."""
    pseudo_count = compute_pseudo_count(correct)
    return pseudo_count / (len(correct) + pseudo_count)
