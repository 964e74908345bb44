"""Coordinates for a program whose rows all but cancel, as those of inputs far from 0 do."""

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from cvxchoquet._conic.program import ConicProgram, largest_in_rows
from cvxchoquet._conic.radii import ordinary_size
from cvxchoquet._conic.step import Step
from cvxchoquet._input.types import Floats

# A row cancels if its value is below the first share of its entries. Below the second it is 0.
_CANCELLED, _EXACT = 1e-3, 1e-10
# A row of fewer declared entries is a bound or a difference, and no row of data.
_FEWEST_ENTRIES = 3
_MOST_ENTRIES = 10_000_000


def whitening_step(program: ConicProgram, sizes: Floats, x: Floats) -> Step | None:
    """A step of the declared columns from x, which moves the rows by about their own values."""
    columns, cones = program.columns, program.cones
    declared = np.flatnonzero(columns.declared)
    parts = columns.split(np.abs(x))
    ordinary = np.repeat([ordinary_size(part, program) for part in parts], list(map(len, parts)))
    values = largest_in_rows(program.A, np.where(columns.declared, 0, ordinary))
    curved = cones.sum(np.abs(program.slack(x))) / np.repeat(cones.lengths, cones.lengths)
    values[cones.linear :] = curved[cones.linear :]
    own = sp.csr_array(program.A[:, declared] @ sp.diags_array(sizes[declared]))
    entries = largest_in_rows(program.A, np.where(columns.declared, sizes, 0))
    cancels = (_EXACT * entries < values) & (values < _CANCELLED * entries)
    rows = np.flatnonzero(cancels & (np.diff(own.indptr) >= _FEWEST_ENTRIES))
    if not rows.size or (rows.size + declared.size) * declared.size > _MOST_ENTRIES:
        return None
    each = np.eye(declared.size)
    root = np.linalg.qr(np.vstack([own[rows].toarray() / values[rows, None], each]), mode="r")
    return Step(x[declared], sizes[declared, None] * scipy.linalg.solve_triangular(root, each))
