"""Large products, through the BLAS that SciPy's factorizations use.

NumPy has one of its own, and when calls alternate, the idle threads of each take the cores from
the other. That doubles the time of a fit.
"""

import numpy as np
from scipy.linalg import blas

from cvxchoquet._input.types import Floats


def times(rows: Floats, vector: Floats, *, transposed: bool = False) -> Floats:
    if not rows.size:
        return np.zeros(rows.shape[transposed])
    return np.asarray(blas.dgemv(1.0, rows.T, vector, trans=not transposed))


def inner_products(rows: Floats, others: Floats | None = None) -> Floats:
    """Of each row with each of the others; by default with each row."""
    if not rows.size or (others is not None and not others.size):
        return np.zeros((len(rows), len(rows if others is None else others)))
    if others is not None:
        return np.asarray(blas.dgemm(1.0, rows.T, others.T, trans_a=True))
    upper = blas.dsyrk(1.0, rows.T, trans=True)
    return np.asarray(upper + np.triu(upper, 1).T)
