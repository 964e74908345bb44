"""Dense products through SciPy's BLAS, for code that alternates them with SciPy's factorizations.

NumPy and SciPy may each load their own BLAS, with its own thread pool. When calls alternate
between the two, the idle threads of one compete for the cores with the working threads of the
other, which can double the time of a fit. Arguments in C order are not copied.
"""

import numpy as np
from scipy.linalg import blas

from cvxchoquet._input.types import Floats


def matvec(matrix: Floats, vector: Floats, *, transposed: bool = False) -> Floats:
    """``matrix @ vector``, or ``matrix.T @ vector``, computed in the matrix's precision."""
    if not matrix.size:
        return np.zeros(matrix.shape[transposed])
    gemv = blas.sgemv if matrix.dtype == np.float32 else blas.dgemv
    return np.asarray(gemv(1.0, matrix.T, vector, trans=not transposed), np.float64)


def inner_products(rows: Floats, others: Floats | None = None) -> Floats:
    """``rows @ others.T``, or by default the Gram matrix ``rows @ rows.T``."""
    if not rows.size or (others is not None and not others.size):
        return np.zeros((len(rows), len(rows if others is None else others)))
    if others is not None:
        return np.asarray(blas.dgemm(1.0, rows.T, others.T, trans_a=True))
    upper = blas.dsyrk(1.0, rows.T, trans=True)
    return np.asarray(upper + np.triu(upper, 1).T)
