"""An approximate inverse of a sparse regression's Hessian, for nearly collinear features.

Counts over nested time windows are such features.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, diags_array

_MAX_COLUMNS = 1500
_MAX_PRODUCTS = 30_000_000  # of two entries of a row
_RIDGE = 1e-4  # a fraction of the diagonal, since a sample of rows may make two columns equal


def build_block_preconditioner(
    x: csr_array, variance: np.ndarray, curvature: np.ndarray, precision: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that multiplies a vector by an approximate inverse of the Hessian.

    The most frequent columns have their correlations in a sample of rows; the others have none. The
    Hessian is `x.T @ diag(variance) @ x + diag(precision)`, and `curvature` is the diagonal of its
    first term. Both diagonals may be longer than the width of `x`.
    """
    product_count = np.sum(np.diff(x.indptr).astype(np.int64) ** 2)
    rows = slice(None, None, product_count // _MAX_PRODUCTS + 1)
    sample = diags_array(np.sqrt(variance[rows])) @ x[rows]
    counts = np.bincount(sample.indices, minlength=x.shape[1])
    columns = np.argsort(-counts, kind="stable")[:_MAX_COLUMNS]
    sample = sample[:, columns]
    block = (sample.T @ sample).toarray()
    scale = np.sqrt(curvature[columns] / np.where(block.diagonal(), block.diagonal(), 1))
    block *= np.outer(scale, scale)
    diagonal = curvature + precision
    np.fill_diagonal(block, (1 + _RIDGE) * diagonal[columns])
    factor = linalg.cho_factor(block, check_finite=False)

    def solve(vector: np.ndarray) -> np.ndarray:
        solution: np.ndarray = vector / diagonal
        solution[columns] = linalg.cho_solve(factor, vector[columns], check_finite=False)
        return solution

    return solve
