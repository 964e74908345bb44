"""Checks before a solve, and errors that name the term or constraint behind a failed one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cvxpy as cp

from cvxchoquet._cvxpy.reductions import can_take
from cvxchoquet._cvxpy.trees import hint_of, is_polyhedral, summands, total_of
from cvxchoquet._cvxpy.values import is_discrete
from cvxchoquet._errors import (
    SOLVE_ERRORS,
    InfeasibleError,
    LimitReachedError,
    NotConvexError,
    SolverFailedError,
    UnboundedError,
    UnsuitableSolverError,
)
from cvxchoquet._input.arguments import listing
from cvxchoquet._modeling.losses.checked import RowLoss
from cvxchoquet._solving.prepare.feasible_set import FeasibleSet
from cvxchoquet._solving.program import Program
from cvxchoquet._solving.solvers import Solver, installed_solvers
from cvxchoquet._solving.subproblem import Goal

# The number of earlier compilations that the search for a conflict keeps, beside the latest.
_MAX_OLD_COMPILATIONS = 3


def check_term(term: cp.Expression, what: str) -> None:
    if not term.is_convex():
        raise NotConvexError(
            f"{what} is not convex by CVXPY's rules (DCP): its curvature is "
            f"{term.curvature.lower()}.{_sign_advice(term)}"
        )


def check_constraint(constraint: cp.Constraint, what: str) -> None:
    if not constraint.is_dcp():
        raise NotConvexError(
            f"{what} is not convex by CVXPY's rules (DCP), which allow convex <= concave "
            f"and affine == affine.{_sign_advice(constraint)}"
        )


def check_parameters(program: Program) -> None:
    named: list[tuple[str, list[Any]]] = [(name, [term]) for name, term in program.terms.items()]
    named += [*program.constraints.items(), ("tiebreak", program.tiebreaks)]
    for name, parts in named:
        for parameter in (parameter for part in parts for parameter in part.parameters()):
            if parameter.value is None:
                raise ValueError(f"The Parameter {parameter.name()} in {name!r} has no value.")


def _sign_advice(part: Any) -> str:
    unsigned = any(not (p.is_nonneg() or p.is_nonpos()) for p in part.parameters())
    return " A Parameter used as a weight needs nonneg=True." if unsigned else ""


@contextmanager
def explained(program: Program, solver: Solver, shortcuts: bool) -> Iterator[None]:
    """Replace the solver errors raised in the block by errors that name their cause."""
    try:
        yield
    except UnsuitableSolverError as error:
        raise _unsuitable(program, solver, shortcuts) from error
    except LimitReachedError:
        raise
    except SOLVE_ERRORS as error:
        # Solvers confuse infeasibility, unboundedness and failure, so test feasibility separately.
        conflict = find_conflict(program, solver)
        if conflict:
            raise _infeasible(conflict) from None
        if isinstance(error, SolverFailedError):
            raise
        if isinstance(error, InfeasibleError):
            raise SolverFailedError(
                f"{solver.name} reported {str(error)!r}, yet the constraints can hold. A term "
                "may be undefined wherever they do; otherwise try another solver or scaled data.",
                str(error),
            ) from None
        raise UnboundedError(
            f"The objective ({listing(program.terms)}) or its tiebreak can fall without limit. "
            "Add a ridge, or constraints such as monotone(mu) and mu.total == 1."
        ) from None


def find_conflict(program: Program, solver: Solver) -> list[str]:
    """The names of an irreducible infeasible subset of the constraints; empty if none is found.

    This is a deletion filter: going backwards, a constraint is dropped if the others are still
    infeasible without it. Constraints are tried in batches, whose size doubles after a success and
    halves after a failure. The duals of an infeasibility certificate are not used, because they can
    be nonzero for constraints that the conflict does not need.
    """
    test, names = _FeasibilityTest(program, solver), list(program.constraints)
    if not names or not test.is_infeasible(names):
        return []
    solver.progress.say("looking for the constraints that clash")
    needed: list[str] = []
    batch = 1
    while names:
        if test.is_infeasible(names[:-batch] + needed):
            names, batch = names[:-batch], 2 * batch
        elif batch == 1:
            needed.insert(0, names.pop())
        else:
            batch //= 2
    return needed


class _FeasibilityTest:
    """Tests subsets of a program's named constraints for feasibility.

    A compilation is reused for a subset if the constraints to leave out are polyhedral and have no
    hint, since their rows can then be switched off.
    """

    def __init__(self, program: Program, solver: Solver) -> None:
        discrete = any(map(is_discrete, program.variables))
        self._program, self._goal = program, Goal(cp.Constant(0.0))
        self._solver = solver if discrete else solver.auxiliary()
        self._removable = {
            name
            for name, group in program.constraints.items()
            if all(is_polyhedral(c) and c.variables() and not hint_of(c) for c in group)
        }
        self._compiled: list[tuple[set[str], FeasibleSet]] = []

    def is_infeasible(self, names: list[str]) -> bool:
        """Whether these constraints are proven infeasible. A failed solve proves nothing."""
        constraints = self._program.all_constraints(names)
        usable = (
            feasible_set
            for compiled_names, feasible_set in self._compiled
            if compiled_names.issuperset(names)
            and compiled_names.difference(names) <= self._removable
        )
        feasible_set = next(usable, None)
        if feasible_set is None:
            feasible_set = FeasibleSet(constraints, shortcuts=True)
            self._compiled = [(set(names), feasible_set), *self._compiled[:_MAX_OLD_COMPILATIONS]]
        kept = {constraint.id for constraint in constraints}
        ignored = [c for c in feasible_set.constraints if c.id not in kept]
        try:
            feasible_set.minimize(self._goal, self._solver, ignored=ignored)
        except InfeasibleError:
            return True
        except SolverFailedError:
            return False
        return False


def _infeasible(conflict: list[str]) -> InfeasibleError:
    if len(conflict) == 1:
        return InfeasibleError(f"The constraint {conflict[0]!r} cannot hold.", conflict)
    return InfeasibleError(
        f"The constraints {listing(conflict)} cannot all hold. Drop or loosen one of them.",
        conflict,
    )


def _unsuitable(program: Program, solver: Solver, shortcuts: bool) -> UnsuitableSolverError:
    zero = cp.Constant(0.0)
    terms = {name: _as_solved(term, shortcuts) for name, term in program.terms.items()}
    refused = [f"the term {name!r}" for name in terms if not can_take(solver.name, terms[name], [])]
    refused += [
        f"the constraint {name!r}"
        for name, group in program.constraints.items()
        if not can_take(solver.name, zero, group)
    ]
    whole = total_of(terms.values()), program.all_constraints()
    able = [name for name in installed_solvers() if can_take(name, *whole)]
    able = [name for name in able if name != solver.name]
    advice = f"Use solver={able[0]!r}." if able else "No installed solver can take the problem."
    if not able and any(map(is_discrete, program.variables)):
        advice += (
            " It has integer variables, and is not linear. For a quadratic or second-order cone "
            "problem, install SCIP (pip install pyscipopt) and pass solver='SCIP'. Or make it "
            "linear, as with the absolute loss and no ridge, and pass solver='HIGHS'."
        )
    return UnsuitableSolverError(
        f"{solver.name} cannot take {' or '.join(refused) or 'these terms together'}. {advice}",
        "unsupported",
    )


def _as_solved(term: cp.Expression, shortcuts: bool) -> cp.Expression:
    """The term as the solver gets it: with shortcuts, a smooth loss becomes a quadratic."""

    def seen(expression: cp.Expression) -> cp.Expression:
        hint = hint_of(expression)
        smooth = isinstance(hint, RowLoss) and hint.loss.is_smooth
        return cp.square(cp.Variable()) if shortcuts and smooth else expression

    return total_of(part.weight * seen(part.expression) for part in summands(term))
