"""Passing one scaled `ConicProgram` to one solver.

Clarabel and OSQP are called directly, so that they can report progress and be interrupted. All
other solvers are called through CVXPY.
"""

import multiprocessing
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import numpy as np
import osqp
import scipy.sparse as sp

from cvxchoquet._cvxpy.conic_form import Cones, ConicProgram, Point, psd_unpacking
from cvxchoquet._cvxpy.reductions import solve_quietly
from cvxchoquet._errors import (
    LimitReachedError,
    RefusedOptionsError,
    SolverFailedError,
    UnsuitableSolverError,
)
from cvxchoquet._input.arguments import listing
from cvxchoquet._input.types import Bools, Floats, Ints
from cvxchoquet._signals import caught_signals
from cvxchoquet._solving.solvers import Solver

# A ray d certifies unboundedness only if ``max|P d|`` is at most this multiple of ``max|d|``.
_MAX_RAY_CURVATURE = 1e-4
# The advice in the message of a failed solve.
_REMEDIES = "a ridge (alpha > 0), scaled features or a smaller k"

# The most nonzeros of a small program. Clarabel solves that too quickly to need a callback, and
# fastest with its simplest factorization.
_MAX_SMALL_ENTRIES = 50_000
# The most columns of a small program.
_MAX_SMALL_COLUMNS = 600
# Iterations times nonzeros in one call to OSQP. So much work takes under a second.
_OSQP_CHUNK_WORK = 2e7
# The iterations in one call to OSQP are a multiple of this.
_OSQP_MIN_CHUNK = 100
# OSQP treats larger numbers as infinite, and rejects rows that need them to be finite.
_OSQP_INFINITY = 1e30

# Clarabel's statuses as CVXPY's. Any other is a solver error.
_CLARABEL_OUTCOMES = {
    "Solved": cp.OPTIMAL,
    "AlmostSolved": cp.OPTIMAL,
    "PrimalInfeasible": cp.INFEASIBLE,
    "DualInfeasible": cp.UNBOUNDED,
    "MaxIterations": cp.USER_LIMIT,
    "MaxTime": cp.USER_LIMIT,
}
# The statuses with which OSQP has finished, as CVXPY's.
_OSQP_OUTCOMES = {
    "solved": cp.OPTIMAL,
    "primal infeasible": cp.INFEASIBLE,
    "dual infeasible": cp.UNBOUNDED,
    "problem non convex": cp.SOLVER_ERROR,
}
# CVXPY's statuses as outcomes. An inaccurate optimum counts as having stopped at a limit.
_CVXPY_OUTCOMES = {
    cp.OPTIMAL: cp.OPTIMAL,
    cp.OPTIMAL_INACCURATE: cp.USER_LIMIT,
    cp.USER_LIMIT: cp.USER_LIMIT,
    cp.INFEASIBLE: cp.INFEASIBLE,
    cp.UNBOUNDED: cp.UNBOUNDED,
    cp.settings.INFEASIBLE_OR_UNBOUNDED: cp.settings.INFEASIBLE_OR_UNBOUNDED,
}


class Call(NamedTuple):
    """The arguments of one call. `verbose` enables the solver's log, and `tick` prints progress."""

    solver: str
    settings: Mapping[str, Any]
    verbose: bool
    tick: Callable[[str], None]


class Result(NamedTuple):
    """The result of a call to a solver.

    Attributes
    ----------
    outcome
        One of CVXPY's statuses.
    status
        The solver's own status.
    point
        The last iterate, if there is one. The ``solve_with_*`` functions work on unrotated
        second-order cones, and `run` converts their duals to the rotated ones.
    """

    outcome: str
    status: str
    point: Point | None = None


def run(
    program: ConicProgram, unit: float, solver: Solver, proximal: Floats | None = None
) -> Result:
    """Solve with the objective divided by `unit`, trying each of the solver's settings in turn.

    A failure is returned as an outcome, except that reaching a limit set by the user raises
    `LimitReachedError`. The duals are those of the undivided objective.

    `proximal` adds ``sum(proximal * x**2)`` to the divided objective, unless that would turn a
    linear program into a quadratic one for a solver other than Clarabel.
    """
    cones, program = program.cones, program.times(1 / unit)
    if proximal is not None and proximal.any() and (program.P.nnz or solver.name == "CLARABEL"):
        each = np.arange(proximal.size + 1)
        program = replace(program, P=program.P + sp.csc_array((2 * proximal, each[:-1], each)))
    if cones.second_order.size:
        unrotate = cones.rotation(0.5)
        program = replace(program, A=sp.csc_array(unrotate @ program.A), b=unrotate @ program.b)
    for settings in solver.attempts():
        call = Call(solver.name, settings, solver.logs, solver.progress.tick)
        start, result = time.perf_counter(), _call_solver(program, call, solver)
        if result.outcome == cp.USER_LIMIT and solver.is_at_limit(time.perf_counter() - start):
            raise LimitReachedError(
                f"{solver.name} stopped with the status {result.status!r}, short of an optimum. "
                f"Raise the limit that you set, or try {_REMEDIES}.",
                result.status,
            )
        if _is_conclusive(result, program):
            break
    if result.point is None or not all(np.isfinite(part).all() for part in result.point):
        return result._replace(point=None)
    z = unit * result.point.z
    z[cones.inequalities] = np.maximum(z[cones.inequalities], 0)
    return result._replace(
        point=Point(result.point.x, unrotate @ z if cones.second_order.size else z)
    )


def failure(solver: Solver, status: str) -> SolverFailedError:
    return SolverFailedError(
        f"{solver.name} stopped with the status {status!r}, short of an optimum. Try {_REMEDIES}.",
        status,
    )


def _is_conclusive(result: Result, program: ConicProgram) -> bool:
    """Whether the result is final, so that no other settings need to be tried.

    After an unstable factorization, Clarabel may report unboundedness along a ray on which the
    objective has positive curvature. That certificate is rejected.
    """
    if result.outcome == cp.UNBOUNDED and result.point is not None:
        ray = result.point.x
        return bool(np.abs(program.P @ ray).max() <= _MAX_RAY_CURVATURE * np.abs(ray).max())
    return result.outcome not in (cp.USER_LIMIT, cp.SOLVER_ERROR)


def _call_solver(program: ConicProgram, call: Call, solver: Solver) -> Result:
    try:
        if solver.name not in ("CLARABEL", "OSQP"):
            return solve_with_cvxpy(program, call)
        if program.columns.integer.any() or not (
            solver.name == "CLARABEL" or program.cones.is_polyhedral
        ):
            raise UnsuitableSolverError(f"{solver.name} cannot take the problem.", "unsupported")
        return (solve_with_clarabel if solver.name == "CLARABEL" else solve_with_osqp)(
            program, call
        )
    except RefusedOptionsError as error:
        if not solver.options:
            return Result(cp.SOLVER_ERROR, cp.SOLVER_ERROR)
        raise ValueError(
            f"{solver.name} refused the options {listing(solver.options)}: {error}"
        ) from error


def solve_with_clarabel(program: ConicProgram, call: Call) -> Result:
    P, A = program.P, program.A
    is_small = program.c.size <= _MAX_SMALL_COLUMNS and P.nnz + A.nnz <= _MAX_SMALL_ENTRIES
    # Iterative refinement takes up to a third of the time, and scaled QPs rarely need it.
    defaults: dict[str, Any] = {"iterative_refinement_enable": not program.cones.is_polyhedral}
    defaults |= {"direct_solve_method": "qdldl"} if is_small else {}
    # A forked worker would wait forever for the threads of its parent.
    defaults |= {"max_threads": 1} if multiprocessing.parent_process() else {}
    settings = clarabel.DefaultSettings()
    try:
        for name, value in {**defaults, **call.settings, "verbose": call.verbose}.items():
            if name != "accept_unknown":  # an option of CVXPY's interface, not of Clarabel
                setattr(settings, name, value)
        data = (
            P if P.has_sorted_indices else P.sorted_indices(),  # Clarabel reads the upper triangle
            program.c,
            A if A.has_sorted_indices else A.sorted_indices(),
            program.b,
        )
        solver = clarabel.DefaultSolver(*data, _cones(program.cones), settings)
    except Exception as error:
        if type(error) not in (AttributeError, TypeError, OverflowError, Exception):
            raise  # not raised by Clarabel, but perhaps by a signal handler
        raise RefusedOptionsError(str(error)) from error
    if is_small:
        found = solver.solve()
    else:
        # Python runs signal handlers only during the callback, and Clarabel discards exceptions
        # from it. So they are collected, and raised after the solve.
        with caught_signals(at_once=False) as raised:

            def should_stop(info: Any) -> bool:
                call.tick(f"Clarabel iteration {info.iterations}, gap {info.gap_rel:.0e}")
                return bool(raised)

            solver.set_termination_callback(should_stop)
            found = solver.solve()
    status = str(found.status)
    outcome = _CLARABEL_OUTCOMES.get(status, cp.SOLVER_ERROR)
    at_limit = found.iterations >= settings.max_iter or found.solve_time >= settings.time_limit
    if at_limit and status.startswith("Almost"):
        outcome = cp.USER_LIMIT
    return Result(outcome, status, Point(np.array(found.x), np.array(found.z)))


def _cones(cones: Cones) -> list[Any]:
    return [
        clarabel.ZeroConeT(cones.zero),
        clarabel.NonnegativeConeT(cones.nonneg),
        *map(clarabel.SecondOrderConeT, cones.second_order.tolist()),
        *map(clarabel.PSDTriangleConeT, cones.semidefinite.tolist()),
        *[clarabel.ExponentialConeT()] * cones.exponential,
        *map(clarabel.PowerConeT, cones.power.tolist()),
    ]


def solve_with_osqp(program: ConicProgram, call: Call) -> Result:
    """Run OSQP in chunks of iterations, between which signals and progress are handled."""
    if (program.b < -_OSQP_INFINITY).any() or (
        program.b[: program.cones.zero] > _OSQP_INFINITY
    ).any():
        return Result(cp.SOLVER_ERROR, "numbers out of range", None)
    # With no active row, OSQP prints "Polishing not needed" even when it is not verbose. So a dummy
    # column is added, with a row that fixes it at 0.
    P = sp.block_diag([sp.triu(program.P), sp.csc_array((1, 1))])
    A, upper = sp.block_diag([program.A, sp.eye_array(1)]), np.append(program.b, 0)
    lower = upper.copy()
    lower[program.cones.inequalities] = -np.inf
    solver, settings = osqp.OSQP(), {**call.settings, "verbose": call.verbose}
    with caught_signals():  # a handler's exception must not be taken for a refused option
        try:
            solver.setup(
                sp.csc_matrix(P),
                np.append(program.c, 0),
                sp.csc_matrix(A),
                lower,
                upper,
                **settings,
            )
        except (ValueError, TypeError, osqp.OSQPException) as error:
            raise RefusedOptionsError(str(error)) from error
    left, deadline = settings["max_iter"], time.perf_counter() + settings.get("time_limit", np.inf)
    chunk = _OSQP_MIN_CHUNK * (1 + int(_OSQP_CHUNK_WORK / (P.nnz + A.nnz) / _OSQP_MIN_CHUNK))
    while True:
        solver.update_settings(max_iter=min(chunk, left))
        found = solver.solve(raise_error=False)
        left, status = left - chunk, found.info.status
        if status == "interrupted":  # OSQP caught Ctrl-C, so pass it on to Python
            signal.raise_signal(signal.SIGINT)
        elif status in _OSQP_OUTCOMES or left <= 0 or time.perf_counter() > deadline:
            point = Point(np.array(found.x[:-1], float), np.array(found.y[:-1], float))
            return Result(_OSQP_OUTCOMES.get(status, cp.USER_LIMIT), status, point)
        call.tick(f"OSQP iteration {settings['max_iter'] - left:,}")


def solve_with_cvxpy(program: ConicProgram, call: Call) -> Result:
    """State the standard form as a CVXPY problem, and solve that."""
    x, blocks = _variables(program), _cone_blocks(program)
    objective = program.c @ x
    if program.P.nnz:
        objective += cp.quad_form(x, program.P / 2, assume_PSD=True)
    rows = sp.csr_array(program.A)
    constraints = [
        declare(program.b[indices.ravel()] - cp.Constant(rows[indices.ravel()]) @ x)
        for indices, declare in blocks
    ]
    # SCS refuses to start without a constraint.
    problem = cp.Problem(cp.Minimize(objective), constraints or [cp.Variable() == 0])
    with caught_signals():  # a handler's exception must not be taken for a solver failure
        outcome, status = solve_quietly(problem, call.solver, call.verbose, call.settings)
    if outcome not in cp.settings.SOLUTION_PRESENT or x.value is None:
        return Result(_CVXPY_OUTCOMES.get(outcome, cp.SOLVER_ERROR), status)
    z = np.zeros(program.b.size)
    for (indices, _), constraint in zip(blocks, constraints, strict=True):
        if constraint.dual_variables[0].value is not None:
            z[indices.ravel()] = _dual(constraint)
    return Result(_CVXPY_OUTCOMES[outcome], status, Point(np.asarray(x.value, dtype=np.float64), z))


def _variables(program: ConicProgram) -> Any:
    """The vector x as a CVXPY expression, with its integer and boolean entries."""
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


def _cone_blocks(program: ConicProgram) -> list[tuple[Ints, Any]]:
    """For each group of like cones, its row indices and a function from slack to constraint.

    The indices of second-order, exponential and power cones have one column for each cone.
    """
    cones = program.cones
    rotated, triangles, exponential, power = cones.nonlinear_starts

    def table(slack: Any, rows: int) -> Any:
        return cp.reshape(slack, (rows, slack.size // rows), order="C")

    def triple(slack: Any) -> tuple[Any, Any, Any]:
        return table(slack, 3)[0], table(slack, 3)[1], table(slack, 3)[2]

    blocks: list[tuple[Ints, Any]] = [
        (np.arange(cones.zero), lambda s: -s == 0),
        (np.arange(cones.zero, cones.linear), lambda s: s >= 0),
        (exponential + np.c_[:3], lambda s: cp.ExpCone(*triple(s))),
        (
            power + np.c_[:3],
            lambda s: cp.PowCone3D(*triple(s), cones.power),
        ),
    ]
    for n in np.unique(cones.second_order).tolist():
        indices = rotated[cones.second_order == n] + np.c_[:n]
        blocks.append((indices, lambda s, n=n: cp.SOC(table(s, n)[0], table(s, n)[1:])))
    for start, n in zip(triangles, cones.semidefinite.tolist(), strict=True):
        indices = start + np.arange(n * (n + 1) // 2)
        blocks.append((indices, lambda s, n=n: table(cp.Constant(psd_unpacking(n)) @ s, n) >> 0))
    return [block for block in blocks if block[0].size]


def _dual(constraint: cp.Constraint) -> Floats:
    parts = np.concatenate([np.ravel(part.value) for part in constraint.dual_variables])
    return psd_unpacking(constraint.shape[0]).T @ parts if isinstance(constraint, cp.PSD) else parts
