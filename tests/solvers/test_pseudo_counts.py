import numpy as np
import pytest

from graphkt.solvers.pseudo_counts import compute_pseudo_count


@pytest.mark.parametrize(
    ("correct_count", "wrong_count", "expected"),
    [(1, 0, 10), (0, 1, 10), (990, 0, 10), (14, 4, 2), (5, 5, 0), (900, 5, 0)],
)
def test_pseudo_count_is_positive_only_for_rare_label(correct_count, wrong_count, expected):
    assert compute_pseudo_count(np.repeat([1, 0], [correct_count, wrong_count])) == expected
