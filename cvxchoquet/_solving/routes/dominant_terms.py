"""Penalties so heavy that the loss would drown in the solver's tolerance.

If a lighter weight already brings a penalty as low as the full weight does, the lighter
problem's optimum is optimal for the full weight too, and it is far better resolved.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.summands import Summand
from cvxchoquet._cvxpy.trees import substitute
from cvxchoquet._cvxpy.values import Snapshot, number_of
from cvxchoquet._errors import InfeasibleError, SolverFailedError, UnboundedError
from cvxchoquet._solving.prepare.preconditioner import Frame

# In multiples of the loss: from where a penalty is heavy, and the weights tried in its place.
_HEAVY = 1e3
_LIGHTER = (1e1, 1e3, 1e5, 1e7)


def solve_despite_heavy_terms(
    frame: Frame, solve: Callable[[Frame], Frame], variables: list[cp.Variable]
) -> Frame:
    """Call `solve` on the frame, and on lighter ones if need be. Return the one that counts."""
    imitated = [part for part, _ in frame.smooth.imitated]
    others = [p for p in frame.smooth.rest if not any(p is loss for loss in imitated)]
    sizes = [(part, _typical_value(part, frame)) for part in others if frame.typical]
    heavy = [(part, size) for part, size in sizes if _HEAVY * frame.scale < size < np.inf]
    if not heavy:
        return solve(frame)
    try:
        full: Frame | Exception = solve(frame)
        lowest = [number_of(part.weighted()) for part, _ in heavy]
    except (InfeasibleError, UnboundedError, SolverFailedError) as error:
        full, lowest = error, [0 if part.weighted().is_nonneg() else np.nan for part, _ in heavy]
    optimum = Snapshot(variables)
    for multiple in _LIGHTER:
        factors = [(part, min(1, multiple * frame.scale / size)) for part, size in heavy]
        if all(factor == 1 for _, factor in factors):
            break
        with suppress(InfeasibleError, UnboundedError, SolverFailedError):
            lighter = solve(replace(frame, smooth=frame.smooth.reweighted(factors)))
            pairs = zip(heavy, lowest, strict=True)
            if all(
                number_of(p.weighted()) <= low + 1e-9 * size + 1e-6 * abs(low)
                for (p, size), low in pairs
            ):
                return lighter
    optimum.restore()
    if isinstance(full, Exception):
        raise full
    return full


def _typical_value(part: Summand, frame: Frame) -> float:
    """The term's size where its variables are of typical size, in no particular direction."""
    rng = np.random.default_rng(0)
    point = {
        v.id: cp.Constant(frame.typical.get(v.id, 1.0) * rng.uniform(-1, 1, v.shape))
        for v in part.expression.variables()
    }
    with np.errstate(all="ignore"), suppress(ValueError, np.linalg.LinAlgError):
        return abs(number_of(substitute(part.weighted(), point)))
    return np.nan
