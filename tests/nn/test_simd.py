"""The SIMD operations and the matrix product against NumPy."""

import numba
import numpy as np
import pytest
from scipy.special import expit

from graphkt.nn.kernels import simd
from graphkt.nn.kernels.matmul import add_product
from graphkt.nn.kernels.simd import WIDTH, F


@numba.njit
def apply_functions(x, out):
    """Write the sigmoid and tanh of `x[0]` to rows 0 and 1 of `out`, and return its sum."""
    total = 0.0
    for j in range(0, x.shape[1], WIDTH):
        size = x.shape[1] - j
        vector = simd.load(x, 0, j, size)
        simd.store(out, 0, j, size, simd.sigmoid(vector))
        simd.store(out, 1, j, size, simd.tanh(vector))
        total += simd.reduce_sum(vector)
    return total


def test_sigmoid_and_tanh_equal_numpy():
    x = np.append(np.linspace(-30, 30, 5001), [-np.inf, -1e30, 1e30, np.inf, np.nan]).astype(F)
    out = np.empty((2, len(x)), F)
    apply_functions(x[None], out)
    np.testing.assert_allclose(out[0], expit(x.astype(float)), rtol=3e-6, atol=1e-17)
    np.testing.assert_allclose(out[1], np.tanh(x.astype(float)), atol=3e-7)


@pytest.mark.parametrize("size", [1, simd.LANES, WIDTH - 1, WIDTH, WIDTH + 1])
def test_partial_vector_accesses_nothing_past_its_size(size):
    x = np.ones((1, 2 * WIDTH), F)
    out = np.full((2, 2 * WIDTH), 7, F)
    assert apply_functions(x[:, :size], out) == size
    assert (out[:, :size] < 1).all()
    assert (out[:, size:] == 7).all()


@pytest.mark.slow
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "shape", [(0, 3, 2), (3, 0, 2), (1, 1, 1), (2, 9, 24), (7, 5, WIDTH), (107, 300, 70)]
)
def test_add_product_equals_numpy(shape, order):
    """Every partial sum is an integer below 301 * 8000 * 6 < 2**24, so float32 is exact in any
    order. Factors up to 8000 have 13 bits, which a product in half precision would lose."""
    row_count, depth, column_count = shape
    rng = np.random.default_rng(0)
    for a_limit, b_limit in ((8000, 6), (6, 8000)):
        a = rng.integers(-a_limit, a_limit, (row_count, depth))
        b = rng.integers(-b_limit, b_limit, (depth, column_count))
        c = rng.integers(-8000, 8000, (row_count, column_count))
        result = c.astype(F)
        add_product(a.astype(F, order=order), b.astype(F), result)
        np.testing.assert_array_equal(result, c + a @ b)


@pytest.mark.parametrize("column_count", [1, 32, 70])
def test_aligned_copy_has_stride_of_odd_cache_line_count(column_count):
    source = np.random.default_rng(0).standard_normal((3, column_count), F)
    copy = simd.copy_aligned(source)
    np.testing.assert_array_equal(copy, source)
    assert copy.ctypes.data % 64 == 0
    assert copy.strides[0] % 128 == 64
