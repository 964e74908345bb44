"""Measuring every constraint after a solve, and repairing what is only rounding."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.basis import Basis
from cvxchoquet._cvxpy.patterns import equated_sides
from cvxchoquet._cvxpy.trees import hint_of, variables_of
from cvxchoquet._cvxpy.values import Snapshot, is_discrete, is_plain, number_of, store, value_of
from cvxchoquet._errors import InfeasibleError, SolverFailedError
from cvxchoquet._input.arguments import listing
from cvxchoquet._modeling.hints import Monotonicity, Total
from cvxchoquet._solving.affine import Layout
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.region import Region
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.step import Step

_TOLERANCE = 1e-6
# A repair may move a variable by this share of its size. More than that is not rounding.
_LARGEST_REPAIR = 1e-4


def certify(program: Program, region: Region, solver: Solver, typical: Mapping[int, float]) -> None:
    """Leave the variables at a point that meets every constraint, or raise."""
    solved = Snapshot(variables_of(region.constraints))
    if not all(np.isfinite(v.value).all() for v in program.variables() if v.value is not None):
        raise _untrustworthy(solver, "holds NaN or infinity")
    sizes = {v.id: max(np.abs(value).max(), typical.get(v.id, 0)) for v, value in solved.values}
    sizes = {key: size if key in typical else max(size, 1.0) for key, size in sizes.items()}
    remove_rounding(program)
    if _broken(program, _TOLERANCE / 10 * min([1, *sizes.values()])):
        solver.progress.say("repairing rounding errors")
        _project(region, solver, sizes)
        remove_rounding(program)
    moved = any(
        np.abs(v.value - value).max() > _LARGEST_REPAIR * sizes[v.id] for v, value in solved.values
    )
    if moved or _broken(program, _TOLERANCE):
        solved.restore()
        found = violations(program)
        worst = max(found, key=lambda name: found[name], default="the model")
        broken = _broken(program, _TOLERANCE) or [worst]
        raise _untrustworthy(
            solver, f"violates {listing(broken)} by up to {max(found.values(), default=0):.2g}"
        )


def violations(program: Program) -> dict[str, float]:
    return {
        name: max(map(_violation, group), default=0.0) for name, group in program.stated.items()
    }


def remove_rounding(program: Program) -> None:
    """Make declared monotonicity and totals exact.

    Raising a singleton's mass raises all of that criterion's gains and no others.
    """
    monotone: dict[int, Monotonicity] = {}
    totals: list[tuple[Total, float]] = []
    for constraint in program.all_constraints():
        hint = hint_of(constraint)
        if isinstance(hint, Monotonicity) and isinstance(hint.argument, cp.Variable):
            monotone[hint.argument.id] = hint
        for side, other in equated_sides(constraint):
            hint = hint_of(side)
            if isinstance(hint, Total) and other.is_constant() and other.size == 1:
                totals.append((hint, number_of(other)))
    for hint in monotone.values():
        _lift(hint.argument, hint.basis)
    for hint, total in totals:
        if isinstance(hint.argument, cp.Variable):
            _rescale(hint.argument, hint.basis, total)


def _lift(variable: Any, basis: Basis) -> None:
    coefficients = variable.value
    # Gains summed in another order must not come out negative either, however large they are.
    margin = 4 * basis.d * np.finfo(float).eps * np.abs(coefficients).max()
    shortfall = np.maximum(margin - basis.lowest_gains(coefficients), 0)
    if shortfall.any():
        store(variable, coefficients + basis.additive(shortfall))
        # With inputs far from 0, even a tiny change of the total shifts every prediction.
        _rescale(variable, basis, basis.total_row @ coefficients)


def _rescale(variable: Any, basis: Basis, total: float) -> None:
    current = basis.total_row @ variable.value
    if abs(current - total) < 0.01 * abs(total):
        store(variable, variable.value * (total / current))


def _project(region: Region, solver: Solver, sizes: Mapping[int, float]) -> None:
    """Go to the nearest feasible point, if it can be found."""
    variables = variables_of(region.constraints)
    layout = Layout(v for v in variables if is_plain(v))
    lengths = np.concatenate([[], *(np.full(v.size, 1e-3 * sizes[v.id]) for v in layout.variables)])
    step = Step(layout, layout.read(), lengths, filter(is_discrete, variables))
    objective = cp.sum_squares(step.u)
    for variable in variables:
        if variable.id not in layout.places:
            objective += cp.sum_squares(step.rewrite(variable) - variable.value) * 1e6
    try:
        region.minimize(objective, solver.auxiliary(), step)
    except (InfeasibleError, SolverFailedError):
        return  # the violation stays, and is reported


def _broken(program: Program, tolerance: float) -> list[str]:
    def is_broken(constraint: cp.Constraint) -> bool:
        excess = _violation(constraint) - tolerance
        return excess > 0 and excess > 1e-14 * _magnitude(constraint)

    return [name for name, group in program.stated.items() if any(map(is_broken, group))]


def _violation(constraint: cp.Constraint) -> float:
    hint = hint_of(constraint)
    if isinstance(hint, Monotonicity):
        return max(0.0, -float(hint.basis.lowest_gains(value_of(hint.argument)).min()))
    with np.errstate(all="ignore"):
        worst = float(np.max(constraint.violation()))
    return np.inf if np.isnan(worst) else worst


def _magnitude(node: Any) -> float:
    """The largest number in a constraint: beyond 10^8, doubles cannot resolve the tolerance."""
    with np.errstate(all="ignore"):
        own = np.abs(value_of(node)).max() if isinstance(node, cp.Expression) else 0.0
    return max([float(own) if np.isfinite(own) else 0.0, *map(_magnitude, node.args)])


def _untrustworthy(solver: Solver, fault: str) -> SolverFailedError:
    other = "OSQP" if solver.name == "CLARABEL" else "CLARABEL"
    return SolverFailedError(
        f"{solver.name} reported 'optimal', but its answer {fault}, which is more than rounding. "
        f"Try tighter tolerances, solver={other!r}, or scaled features.",
        cp.OPTIMAL,
    )
