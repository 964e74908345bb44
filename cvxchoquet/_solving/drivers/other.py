"""Any other solver of CVXPY's, for which the program is declared again as a CVXPY problem."""

from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from cvxchoquet._conic.cones import unpacking
from cvxchoquet._conic.program import ConicProgram, Point
from cvxchoquet._cvxpy.reductions import solve_quietly
from cvxchoquet._input.types import Bools, Floats, Ints
from cvxchoquet._signals import caught_signals
from cvxchoquet._solving.drivers.base import Call, Result

_OUTCOMES = {
    cp.OPTIMAL: cp.OPTIMAL,
    cp.OPTIMAL_INACCURATE: cp.USER_LIMIT,
    cp.USER_LIMIT: cp.USER_LIMIT,
    cp.INFEASIBLE: cp.INFEASIBLE,
    cp.UNBOUNDED: cp.UNBOUNDED,
    cp.settings.INFEASIBLE_OR_UNBOUNDED: cp.settings.INFEASIBLE_OR_UNBOUNDED,
}


def solve(program: ConicProgram, call: Call) -> Result:
    x, pieces = _variables(program), _pieces(program)
    objective = program.c @ x
    if program.P.nnz:
        objective += cp.quad_form(x, program.P / 2, assume_PSD=True)
    rows = sp.csr_array(program.A)
    constraints = [
        declare(program.b[places.ravel()] - cp.Constant(rows[places.ravel()]) @ x)
        for places, declare in pieces
    ]
    # SCS refuses to start without a constraint.
    problem = cp.Problem(cp.Minimize(objective), constraints or [cp.Variable() == 0])
    with caught_signals():  # so that none passes for the solver's failure
        outcome, status = solve_quietly(problem, call.solver, call.verbose, call.settings)
    if outcome not in cp.settings.SOLUTION_PRESENT or x.value is None:
        return Result(_OUTCOMES.get(outcome, cp.SOLVER_ERROR), status)
    z = np.zeros(program.b.size)
    for (places, _), constraint in zip(pieces, constraints, strict=True):
        if constraint.dual_variables[0].value is not None:
            z[places.ravel()] = _dual(constraint)
    return Result(_OUTCOMES[outcome], status, Point(np.asarray(x.value, dtype=np.float64), z))


def _variables(program: ConicProgram) -> Any:
    integer, boolean = program.columns.integer, program.columns.boolean
    kinds: list[tuple[Bools, dict[str, Any]]] = [
        (~integer, {}),
        (integer & ~boolean, {"integer": True}),
        (boolean, {"boolean": True}),
    ]
    each = sp.eye_array(integer.size, format="csc")
    parts = [
        cp.Constant(each[:, np.flatnonzero(kind)]) @ cp.Variable(int(kind.sum()), **attributes)
        for kind, attributes in kinds
        if kind.any()
    ]
    return sum(parts[1:], parts[0]) if integer.any() else cp.Variable(integer.size)


def _pieces(program: ConicProgram) -> list[tuple[Ints, Any]]:
    """Rows, a cone in each column, with the function that puts their slack into the cones."""
    cones = program.cones
    rotated, triangles, exponential, power = cones.curved_starts

    def table(slack: Any, rows: int) -> Any:
        return cp.reshape(slack, (rows, slack.size // rows), order="C")

    def triple(slack: Any) -> tuple[Any, Any, Any]:
        return table(slack, 3)[0], table(slack, 3)[1], table(slack, 3)[2]

    pieces: list[tuple[Ints, Any]] = [
        (np.arange(cones.zero), lambda s: -s == 0),
        (np.arange(cones.zero, cones.linear), lambda s: s >= 0),
        (exponential + np.c_[:3], lambda s: cp.ExpCone(*triple(s))),
        (
            power + np.c_[:3],
            lambda s: cp.PowCone3D(*triple(s), cones.power),
        ),
    ]
    for n in np.unique(cones.second_order).tolist():
        places = rotated[cones.second_order == n] + np.c_[:n]
        pieces.append((places, lambda s, n=n: cp.SOC(table(s, n)[0], table(s, n)[1:])))
    for start, n in zip(triangles, cones.semidefinite.tolist(), strict=True):
        places = start + np.arange(n * (n + 1) // 2)
        pieces.append((places, lambda s, n=n: table(cp.Constant(unpacking(n)) @ s, n) >> 0))
    return [piece for piece in pieces if piece[0].size]


def _dual(constraint: cp.Constraint) -> Floats:
    parts = np.concatenate([np.ravel(part.value) for part in constraint.dual_variables])
    return unpacking(constraint.shape[0]).T @ parts if isinstance(constraint, cp.PSD) else parts
