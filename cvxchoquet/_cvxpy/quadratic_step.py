"""A Newton step written into compiled data, so that all steps share one compilation."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._cvxpy.equilibration import data_keys
from cvxchoquet._input.types import Floats, Matrix


@dataclass(frozen=True, eq=False)
class QuadraticStep:
    """Puts ``origin + transform @ u`` for `variable`, and adds a quadratic in u to the objective.

    After the solve, `variable` holds u. A `transform` that is a vector is a diagonal.
    """

    variable: cp.Variable
    origin: Floats
    transform: Floats
    hessian: Floats
    gradient: Floats

    def apply(self, data: dict[str, Any]) -> None:
        """Replace the entries of `data`, which is for Clarabel or OSQP."""
        blocks, cost = data_keys(data)
        start = data["param_prob"].var_id_to_col[self.variable.id]
        margins = start, data[cost].size - start - self.variable.size
        origin = np.pad(self.origin, margins)
        if self.transform.ndim == 1:
            transform = sp.diags_array(np.pad(self.transform, margins, constant_values=1))
        else:
            before, after = map(sp.eye_array, margins)
            transform = sp.block_diag([before, sp.coo_array(self.transform), after], "csc")
        for matrix, bound in blocks:
            data[bound] = data[bound] - data[matrix] @ origin
            data[matrix] = data[matrix] @ transform
        hessian, gradient = _padded(self.hessian, margins), data[cost]
        if "P" in data and data["P"].nnz:
            gradient = gradient + data["P"] @ origin
            hessian += transform.T @ data["P"] @ transform
        data["P"], data[cost] = hessian, transform.T @ gradient + np.pad(self.gradient, margins)


def _padded(square: Floats, margins: tuple[int, int]) -> Matrix:
    inner, side = sp.csc_array(square), len(square) + sum(margins)
    entries = inner.data, inner.indices + margins[0], np.pad(inner.indptr, margins, mode="edge")
    return sp.csc_array(entries, shape=(side, side))
