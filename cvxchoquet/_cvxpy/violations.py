"""How far the variables' values are from meeting a constraint."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._conic.cones import Cones
from cvxchoquet._cvxpy.values import value_of

# The rounding of a power cone's bases, as a share of the largest.
_NUDGE = 1e-12


def violation_of(constraint: Any) -> Any:
    """For exponential and power cones, CVXPY would ask a solver, and get a rough answer."""
    if isinstance(constraint, cp.RelEntrConeQuad | cp.OpRelEntrConeQuad):
        return 0.0  # these are defined by the cones that they compile to, which the gap measures
    if not isinstance(constraint, cp.ExpCone | cp.PowCone3D | cp.PowConeND):
        return np.abs(constraint.residual)  # `violation` fails on some scalar ones
    values = [value_of(arg) for arg in constraint.args]
    if isinstance(constraint, cp.ExpCone):
        slack = np.column_stack([part.ravel() for part in values]).ravel()
        return np.abs(Cones(0, 0, exponential=slack.size // 3).nearby_point(slack) - slack)
    *bases, z = values
    alpha = value_of(constraint.alpha)
    if isinstance(constraint, cp.PowCone3D):
        W = np.stack([part.ravel() for part in bases])
        alpha, axis = np.stack([alpha.ravel(), 1 - alpha.ravel()]), 0
    else:
        W, axis = bases[0], constraint.axis if bases[0].ndim > 1 else 0
    # A mean is steep near 0, so there it is nearer to raise the bases than to lower z.
    raised = np.maximum(W, 0) + _NUDGE * np.abs(W).max()
    excess = np.abs(z.ravel()) - np.prod(raised**alpha, axis=axis).ravel()
    return max(excess.max(), -W.min(), 0)
