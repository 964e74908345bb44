"""Single steps of CVXPY's compilation."""

import cvxpy as cp
from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone
from cvxpy.reductions.discrete2mixedint.valinvec2mixedint import Valinvec2mixedint


def conic_form(constraint: cp.Constraint) -> list[cp.Constraint]:
    """Constraints with affine arguments that mean the same, with auxiliary variables.

    The last has the dual of the given one.
    """
    if all(arg.is_affine() for arg in constraint.args):
        return [constraint]
    return list(Dcp2Cone().apply(cp.Problem(cp.Minimize(0), [constraint]))[0].constraints)


def integer_form(constraint: cp.FiniteSet) -> list[cp.Constraint]:
    """The same as linear constraints on boolean variables."""
    return list(Valinvec2mixedint().apply(cp.Problem(cp.Minimize(0), [constraint]))[0].constraints)


def can_take(solver: str, objective: cp.Expression, constraints: list[cp.Constraint]) -> bool:
    """Asks for the solving chain alone, which compiles nothing."""
    problem = cp.Problem(cp.Minimize(objective), constraints)
    try:
        problem._construct_chain(solver=solver, ignore_dpp=True)  # noqa: SLF001
    except cp.SolverError:
        return False
    return True
