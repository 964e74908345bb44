"""Measuring the constraint violations after a solve, and repairing those due to rounding."""

from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.atoms import Derived
from cvxchoquet._cvxpy.trees import (
    domain_of,
    hint_of,
    is_polyhedral,
    summands,
    total_of,
    variables_of,
)
from cvxchoquet._cvxpy.values import (
    Layout,
    Snapshot,
    is_discrete,
    is_plain,
    magnitude_of,
    rounding_sensitivity,
    value_of,
    violation_of,
)
from cvxchoquet._errors import SOLVE_ERRORS, SolverFailedError
from cvxchoquet._input.arguments import listing
from cvxchoquet._modeling.hints import Monotonicity
from cvxchoquet._solving.conic.steps import Step
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.program import Program, remove_rounding
from cvxchoquet._solving.solvers import Solver
from cvxchoquet._solving.subproblem import Goal
from cvxchoquet._solving.tolerances import (
    AMPLIFIED_ROUNDING_RTOL,
    CONSTRAINT_TOLERANCE,
    LINEAR_CONSTRAINT_RTOL,
    MAX_REPAIR,
    NONLINEAR_CONSTRAINT_RTOL,
)

# The unit of a projection's step, as a fraction of a variable's size, so that it is not tiny.
_REPAIR_UNIT = 1e-3


def ensure_feasible(
    program: Program, feasible_set: FeasibleSet, solver: Solver, typical: Mapping[int, float]
) -> None:
    """Leave the variables at a point that satisfies every constraint, or raise.

    Monotonicity and totals are corrected directly. If a violation above a tenth of the tolerance
    remains, or the objective is undefined, the point is projected onto the feasible set. A repair
    that changes a variable by more than `MAX_REPAIR` of its size is refused. `typical` has the
    expected sizes of variables, by id.
    """
    # The package's own terms are defined everywhere, or their routes stay inside the domain.
    terms = (part.expression for part in summands(program.objective))
    domain = domain_of(term for term in terms if not hint_of(term))
    solved = Snapshot(variables_of([*feasible_set.constraints, *domain]))
    if not all(
        np.isfinite(magnitude_of(v.value)) for v in program.variables if v.value is not None
    ):
        raise _bad_answer_error(solver, "holds NaN or infinity")
    sizes = {v.id: max(magnitude_of(value), typical.get(v.id, 0)) for v, value in solved.values}
    sizes = {key: size if key in typical else max(size, 1.0) for key, size in sizes.items()}
    remove_rounding(program)
    needs_repair = _violated_names(program, CONSTRAINT_TOLERANCE / 10 * min([1, *sizes.values()]))
    if is_outside := bool(domain) and _is_undefined(program.objective):
        feasible_set = FeasibleSet([*feasible_set.constraints, *domain], shortcuts=True)
    if needs_repair or is_outside:
        solver.progress.say("repairing rounding errors")
        _project(feasible_set, solver, sizes)
        remove_rounding(program)
    moved = any(
        magnitude_of(v.value - value) > MAX_REPAIR * sizes[v.id] for v, value in solved.values
    )
    if moved or (needs_repair and _violated_names(program, CONSTRAINT_TOLERANCE)):
        solved.restore()
        found = violations(program)
        worst = max(found, key=lambda name: found[name], default="the model")
        violated = _violated_names(program, CONSTRAINT_TOLERANCE) or [worst]
        raise _bad_answer_error(
            solver, f"violates {listing(violated)} by up to {max(found.values(), default=0):.2g}"
        )


def is_feasible(program: Program) -> bool:
    """Whether every constraint holds to a tenth of the tolerance, apart from rounding error."""
    return not _violated_names(program, CONSTRAINT_TOLERANCE / 10)


def violations(program: Program) -> dict[str, float]:
    """The largest violation of each named constraint."""
    return {
        name: max(map(_violation, group), default=0.0) for name, group in program.stated.items()
    }


def _is_undefined(objective: cp.Expression) -> bool:
    """Whether the variables are outside the objective's domain, as for the root of -1e-12."""
    has_values = all(variable.value is not None for variable in objective.variables())
    with np.errstate(all="ignore"):
        return has_values and not np.isfinite(value_of(objective))


def _project(feasible_set: FeasibleSet, solver: Solver, sizes: Mapping[int, float]) -> None:
    """Move the variables to the nearest feasible point, if the solver finds it."""
    variables = variables_of(feasible_set.constraints)
    layout = Layout(v for v in variables if is_plain(v))
    lengths = np.concatenate(
        [[], *(np.full(v.size, _REPAIR_UNIT * sizes[v.id]) for v in layout.variables)]
    )
    others = [v for v in variables if v.id not in layout.places]
    objective = total_of(cp.sum_squares(v - v.value) / _REPAIR_UNIT**2 for v in others)
    goal = Goal(objective, layout, fixed=list(filter(is_discrete, variables)))
    try:
        step = Step(layout.read(), lengths, np.full(layout.size, 2.0))
        feasible_set.minimize(goal, solver.auxiliary(), step)
    except SOLVE_ERRORS:
        return  # the violation stays, and is reported


def _violated_names(program: Program, tolerance: float) -> list[str]:
    """The names of the constraints that are violated beyond the tolerance and rounding error."""

    def is_violated(constraint: cp.Constraint) -> bool:
        excess = _violation(constraint) - tolerance
        if excess <= 0:
            return False
        rtol = LINEAR_CONSTRAINT_RTOL if is_polyhedral(constraint) else NONLINEAR_CONSTRAINT_RTOL
        is_rounding = excess <= rtol * _magnitude(constraint)
        return not (is_rounding or _is_amplified_rounding(constraint, excess))

    return [name for name, group in program.stated.items() if any(map(is_violated, group))]


def _is_amplified_rounding(constraint: cp.Constraint, excess: float) -> bool:
    """Whether rounding in the variables explains the excess, as under a very large weight."""
    if not excess <= AMPLIFIED_ROUNDING_RTOL * max(
        magnitude_of(arg.value) for arg in constraint.args
    ):
        return False
    variables = [v for v in constraint.variables() if not isinstance(v, Derived)]
    return excess <= rounding_sensitivity(lambda: _violation(constraint), variables)


def _violation(constraint: cp.Constraint) -> float:
    hint = hint_of(constraint)
    if isinstance(hint, Monotonicity):
        lowest = hint.basis.lowest_gains(value_of(hint.argument))
        return max(0.0, -float(lowest[hint.positions].min()))
    with np.errstate(all="ignore"):
        worst = float(np.asarray(violation_of(constraint)).max())
    return np.inf if np.isnan(worst) else worst


def _magnitude(node: Any) -> float:
    """The largest finite magnitude of any subexpression, which determines the rounding error."""
    with np.errstate(all="ignore"):
        own = magnitude_of(node.value) if isinstance(node, cp.Expression) else 0.0
    return max([float(own) if np.isfinite(own) else 0.0, *map(_magnitude, node.args)])


def _bad_answer_error(solver: Solver, fault: str) -> SolverFailedError:
    other = "OSQP" if solver.name == "CLARABEL" else "CLARABEL"
    return SolverFailedError(
        f"{solver.name} reported 'optimal', but its answer {fault}, which is more than rounding. "
        f"Try tighter tolerances, solver={other!r}, or scaled features.",
        cp.OPTIMAL,
    )
