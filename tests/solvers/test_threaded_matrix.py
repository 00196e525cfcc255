import numpy as np
import pytest
from scipy import sparse

from graphkt.solvers import threaded_matrix
from graphkt.utils import threads


@pytest.mark.parametrize("shape", [(40,), (40, 3)])
def test_threaded_product_equals_scipys_exactly(monkeypatch, shape):
    monkeypatch.setattr(threaded_matrix, "_MIN_ENTRIES_PER_THREAD", 10)
    for module in (threaded_matrix, threads):
        monkeypatch.setattr(module, "get_thread_count", lambda: 5)
    rng = np.random.default_rng(0)
    density = rng.random((30, 1)) * (np.arange(30)[:, None] % 3 != 2)  # some rows are empty
    matrix = sparse.csr_array(rng.normal(size=(30, 40)) * (rng.random((30, 40)) < density))
    dense, threaded = rng.normal(size=shape), threaded_matrix.ThreadedMatrix(matrix)
    assert len(threaded.parts) == 5
    np.testing.assert_array_equal(threaded @ dense, matrix @ dense)
