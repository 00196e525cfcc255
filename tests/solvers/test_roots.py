import numpy as np
import pytest

from graphkt.solvers.roots import find_falling_roots

FUNCTIONS = {
    "linear": lambda x, root: root - x,
    "flat at first": lambda x, root: np.logaddexp(0, root - 6) - np.logaddexp(0, x - 6),
    "clipped": lambda x, root: np.clip(root - x, -0.3, 0.1),
    "jump": lambda x, root: np.where(x < root, 1.0, -3.0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_roots_equal_the_planted_ones(name):
    expected = np.linspace(3, 12.9, 200)

    def evaluate(indices, x):
        return FUNCTIONS[name](x, expected[indices])

    roots = find_falling_roots(evaluate, len(expected), (0, 13), 1e-5)
    np.testing.assert_allclose(roots, expected, atol=1e-3)


def test_roots_outside_the_bounds_are_infinite_and_not_evaluated_again():
    expected, calls = np.array([-1, 0, 0.3, 1, 2]), []

    def evaluate(indices, x):
        calls.append(indices.tolist())
        return expected[indices] - x

    roots = find_falling_roots(evaluate, len(expected), (0, 1), 1e-9)
    np.testing.assert_allclose(roots, [-np.inf, -np.inf, 0.3, 1, np.inf])
    assert calls == [[0, 1, 2, 3, 4], [2, 3, 4], [2, 3], [2, 3], [2, 3]]
