"""Bounds that a program implies, and that a solver needs to be told."""

import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.program import ConicProgram
from cvxchoquet._conic.radii import MISMATCH
from cvxchoquet._input.types import Floats, Matrix


def implied_signs(program: ConicProgram, sizes: Floats) -> Matrix | None:
    """Rows for ``t >= 0``, where t is tiny and at least two opposite multiples of an expression.

    That is the absolute loss of a heavy row in a sum. The two rows cannot resolve t, and a
    negative one would pay for all the other rows.
    """
    columns, A, inequalities = program.columns, program.A, program.cones.inequalities
    is_tiny = ~columns.declared & (MISMATCH * sizes < columns.largest(sizes))
    if not is_tiny.any():
        return None
    found, table = [], sp.hstack([A, program.b[:, None]], "csr")
    for column in np.flatnonzero(is_tiny):
        entries = slice(A.indptr[column], A.indptr[column + 1])
        rows = A.indices[entries][A.data[entries] < 0]
        if rows.size == 2 and inequalities.start <= rows.min() and rows.max() < inequalities.stop:
            pair = np.delete(table[rows].toarray(), column, axis=1)
            first, second = pair * np.linalg.norm(pair, axis=1)[::-1, None]
            if first.any() and np.allclose(first, -second, rtol=1e-12, atol=0):
                found.append(column)
    return sp.eye_array(sizes.size, format="csr")[found] if found else None
