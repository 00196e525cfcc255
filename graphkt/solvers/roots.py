"""Root finding for many decreasing functions at once."""

from collections.abc import Callable

import numpy as np

_BISECTION_COUNT = 2  # before any interpolation, which is poor where a function starts flat
_MAX_ITERATIONS = 50


def find_falling_roots(
    evaluate: Callable[[np.ndarray, np.ndarray], np.ndarray],
    count: int,
    bounds: tuple[float, float],
    tolerance: float,
) -> np.ndarray:
    """Return where each of `count` non-increasing functions falls to 0, by the Illinois method.

    The result is -inf for a function that is not positive at the lower of `bounds`, and inf for one
    that is positive at the upper.

    Args:
        evaluate: Maps the indices of some functions, and an x for each, to their values.
        tolerance: Of a function's value at its root; for a jump, of the root itself.
    """
    roots = np.full(count, -np.inf)
    x = np.repeat(np.array(bounds, float)[:, None], count, axis=1)  # each bracket's two ends
    y = np.zeros_like(x)
    y[0] = evaluate(np.arange(count), x[0])
    active = np.flatnonzero(y[0] > 0)
    roots[active] = np.inf
    y[1, active] = evaluate(active, x[1, active])
    active = active[y[1, active] <= 0]
    last_side = np.full(count, -1)
    for iteration in range(_MAX_ITERATIONS):
        if not len(active):
            break
        is_bisection = iteration < _BISECTION_COUNT
        fraction = 0.5 if is_bisection else y[0, active] / (y[0, active] - y[1, active])
        estimate = x[0, active] + fraction * (x[1, active] - x[0, active])
        values = evaluate(active, estimate)
        side = (values <= 0).astype(int)
        x[side, active], y[side, active] = estimate, values
        if not is_bisection:  # halving the value of an end that stays keeps it from stalling
            y[1 - side, active] /= np.where(side == last_side[active], 2, 1)
            last_side[active] = side
        is_root = np.abs(values) <= tolerance
        roots[active] = np.where(is_root, estimate, x[1, active])
        active = active[~is_root & (x[1, active] - x[0, active] > tolerance)]
    return roots
