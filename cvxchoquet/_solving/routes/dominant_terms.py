"""Penalties so large that the loss would be lost in the solver's tolerance.

This is the exact penalty argument. If a lighter weight already brings a penalty as low as the
full weight does, the lighter problem's optimum is optimal for the full weight too, and it is
far better resolved.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.summands import Summand
from cvxchoquet._cvxpy.trees import substitute
from cvxchoquet._cvxpy.values import Snapshot, number_of
from cvxchoquet._errors import SOLVE_ERRORS
from cvxchoquet._input.types import Floats
from cvxchoquet._solving.prepare.preconditioner import Preconditioner
from cvxchoquet._solving.routes.base import Optimum

# In multiples of the loss: from where a penalty is dominant, and the weights tried in its place.
_DOMINANT = 1e3
_LIGHTER = (1e1, 1e3, 1e5, 1e7)
# A penalty is as low as before within the solvers' accuracy: these shares of its typical
# value and of its lowest.
_ABSOLUTE_TOLERANCE, _RELATIVE_TOLERANCE = 1e-9, 1e-6
# The full solve resolves a dual to this share of one that grows with the dominant weight.
_DUAL_TOLERANCE = 1e-6


def solve_with_dominant_terms(
    preconditioner: Preconditioner,
    solve: Callable[[Preconditioner], Optimum],
    variables: list[cp.Variable],
) -> Optimum:
    """Call `solve`, again with lighter penalties if need be. Return what the best call gave."""
    nonsmooth = [part for part, _ in preconditioner.split.nonsmooth]
    others = [p for p in preconditioner.split.rest if not any(p is loss for loss in nonsmooth)]
    sizes = [
        (part, _typical_value(part, preconditioner)) for part in others if preconditioner.typical
    ]
    dominant = [
        (part, size) for part, size in sizes if _DOMINANT * preconditioner.scale < size < np.inf
    ]
    if not dominant:
        return solve(preconditioner)
    try:
        full: Optimum | Exception = solve(preconditioner)
        lowest = [number_of(part.weighted()) for part, _ in dominant]
    except SOLVE_ERRORS as error:
        full, lowest = error, [0 if part.weighted().is_nonneg() else np.nan for part, _ in dominant]
    optimum = Snapshot(variables)
    for multiple in _LIGHTER:
        factors = [
            (part, min(1, multiple * preconditioner.scale / size)) for part, size in dominant
        ]
        if all(factor == 1 for _, factor in factors):
            break
        with suppress(*SOLVE_ERRORS):
            lighter = solve(replace(preconditioner, split=preconditioner.split.reweighted(factors)))
            pairs = zip(dominant, lowest, strict=True)
            if all(
                number_of(p.weighted())
                <= low + _ABSOLUTE_TOLERANCE * size + _RELATIVE_TOLERANCE * abs(low)
                for (p, size), low in pairs
            ):
                least = min(factor for _, factor in factors)
                return lighter if isinstance(full, Exception) else _with_duals(lighter, full, least)
    optimum.restore()
    if isinstance(full, Exception):
        raise full
    return full


def _with_duals(lighter: Optimum, full: Optimum, factor: float) -> Optimum:
    """The lighter optimum, with the full solve's duals where they have grown with the weight.

    Those are of constraints that work against a dominant term. It resolves the others poorly.
    """
    growth = max(min(2, factor**-0.5), _DUAL_TOLERANCE / factor)

    def merged(light: Floats, heavy: Floats) -> Floats:
        return np.where((light != 0) & (np.abs(heavy) > growth * np.abs(light)), heavy, light)

    duals = {
        key: list(map(merged, lighter.scaled_duals[key], full.scaled_duals[key]))
        for key in lighter.scaled_duals.keys() & full.scaled_duals.keys()
    }
    return replace(lighter, scaled_duals=duals)


def _typical_value(part: Summand, preconditioner: Preconditioner) -> float:
    """The term's size where its variables are of typical size, in no particular direction."""
    rng = np.random.default_rng(0)
    point = {
        v.id: cp.Constant(preconditioner.typical.get(v.id, 1.0) * rng.uniform(-1, 1, v.shape))
        for v in part.expression.variables()
    }
    with np.errstate(all="ignore"), suppress(ValueError, np.linalg.LinAlgError):
        return abs(number_of(substitute(part.weighted(), point)))
    return np.nan
