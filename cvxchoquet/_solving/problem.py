"""`Problem`: a convex problem with named terms and constraints."""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np

from cvxchoquet._capacity.capacity import capacity_from
from cvxchoquet._cvxpy.trees import variables_of, without_zero_terms
from cvxchoquet._cvxpy.values import Snapshot, store, value_of
from cvxchoquet._errors import SolverFailedError
from cvxchoquet._fitted.report import Report
from cvxchoquet._input.arguments import check_count, check_flag, check_non_negative, listing
from cvxchoquet._modeling.variable import CapacityVariable, symbolic_coordinates
from cvxchoquet._solving.named import Constraints, Terms, as_constraints, as_term
from cvxchoquet._solving.optimize import Certificate, optimize
from cvxchoquet._solving.program import FiniteSets, Program, Rewrite, SummedRows, with_current_data
from cvxchoquet._solving.ranges import Range, check_affine, preferences_over, warn_of_free_margins
from cvxchoquet._solving.report import Preferences, duals_by_name
from cvxchoquet._solving.sampling import Draws, uniform_values
from cvxchoquet._solving.solvers import Progress, Solver
from cvxchoquet._solving.verify.diagnosis import (
    check_constraint,
    check_parameters,
    check_term,
)
from cvxchoquet._solving.verify.feasibility import violations
from cvxchoquet._solving.verify.plain import adopt


class Problem:
    """Minimize a sum of named terms under named constraints.

    Parameters
    ----------
    objective : mapping from names to scalar convex expressions, optional
    constraints : mapping from names to a constraint or an iterable of them, optional
    tiebreak : expression, optional
        Convex, and minimized among the optima.

    Attributes
    ----------
    objective, constraints : mutable mappings
        Assign to a name to add or swap, and use ``del`` to drop.
    tiebreak : expression or None

    Examples
    --------
    >>> import cvxchoquet as cc
    >>> mu = cc.CapacityVariable(["a", "b"])
    >>> problem = cc.Problem({"spread": cc.ridge(mu)}, {"normalized": mu.total == 1})
    >>> problem.solve().status
    'optimal'
    >>> round(mu.value["a"], 6)
    0.5
    """

    def __init__(
        self,
        objective: Mapping[str, Any] | None = None,
        constraints: Mapping[str, Any] | None = None,
        tiebreak: cp.Expression | None = None,
    ) -> None:
        self._objective, self._constraints = Terms(objective), Constraints(constraints)
        self.tiebreak = tiebreak
        self._exported: Exported | None = None

    @property
    def objective(self) -> MutableMapping[str, cp.Expression]:
        """The terms by name."""
        return self._objective

    @objective.setter
    def objective(self, terms: Mapping[str, Any]) -> None:
        self._objective = Terms(terms)

    @property
    def constraints(self) -> MutableMapping[str, Any]:
        """The constraints by name: each is one constraint or a list."""
        return self._constraints

    @constraints.setter
    def constraints(self, constraints: Mapping[str, Any]) -> None:
        self._constraints = Constraints(constraints)

    def solve(
        self,
        solver: str = "CLARABEL",
        *,
        shortcuts: bool = True,
        verbose: bool = False,
        warm_start: bool = False,
        **options: Any,
    ) -> Report:
        """Find an optimum, verify it, and set the variables' values.

        After an error, every variable's value is None.

        Parameters
        ----------
        solver : str, default="CLARABEL"
            Any installed CVXPY solver.
        shortcuts : bool, default=True
            Allow faster routes to the same optimum. Without them the solver gets all rows of the
            data, all monotonicity inequalities, and each loss as its CVXPY expression.
        verbose : bool, default=False
            Print progress. ``solver_verbose=True`` prints the solver's own log.
        warm_start : bool, default=False
            If Newton's method is used, start it from the variables' current values.
        **options
            The solver's settings, as `cvxpy.Problem.solve` takes them.

        Returns
        -------
        Report

        Raises
        ------
        InfeasibleError, UnboundedError, NotConvexError, SolverFailedError, TooLargeError
        """
        progress = Progress(check_flag(verbose, "verbose"))
        try:
            chosen = Solver.checked(solver, options, progress)
            shortcuts = check_flag(shortcuts, "shortcuts")
            program, (gap, duals) = self._solved(chosen, shortcuts, warm_start)
            terms = _term_values(program)
            worst = violations(program)
        except BaseException:
            self._note_solve(None)
            for variable in self._variables():
                store(variable, None)
            raise
        objective = float(sum(terms.values()))
        progress.say(f"optimal: objective {objective:.8g}, gap {gap:.0e}")
        named = duals_by_name(self.constraints, duals)
        report = Report(
            chosen.name,
            cp.OPTIMAL,
            objective,
            terms,
            worst,
            progress.seconds,
            named,
            gap,
            program.is_local,
        )
        self._note_solve(report)
        return report

    def to_cvxpy(self) -> cp.Problem:
        """The complete problem, on the same variables, without the tie-break.

        Terms of weight 0 are left out, so that a linear program is one.

        Returns
        -------
        cvxpy.Problem
        """
        program = self._rewritten(self._declared())
        objective = cp.Minimize(without_zero_terms(program.objective))
        whole = cp.Problem(objective, program.all_constraints())
        self._exported = Exported(whole, program, Contents.of(self))
        return whole

    def bounds(
        self, expression: cp.Expression, solver: str = "CLARABEL", **options: Any
    ) -> tuple[Any, Any]:
        """The minimum and maximum of an expression over the feasible set.

        The objective plays no part, and the variables keep their values.

        Parameters
        ----------
        expression : cvxpy.Expression
            Affine, of any shape. Each entry is bounded on its own.
        solver, **options
            As in `solve`.

        Returns
        -------
        lower, upper : float, or ndarray of the expression's shape
            Infinite where the constraints set no limit.

        Raises
        ------
        InfeasibleError
        """
        check_affine(expression, "expression")
        chosen, each = Solver.checked(solver, options, Progress()), np.eye(expression.size)
        values = Range(*self._over_constraints(expression), chosen)
        found = [values.least(row) for row in np.vstack([each, -each])]
        lower, negated = np.reshape(found, (2, *expression.shape))
        return (lower, -negated) if expression.shape else (float(lower), -float(negated))

    def preferences(
        self, scores: cp.Expression, solver: str = "CLARABEL", *, tol: float = 1e-7, **options: Any
    ) -> Preferences:
        """Which alternatives are at least as good as which, under all or some feasible capacities.

        Parameters
        ----------
        scores : cvxpy.Expression of shape (n,)
            The alternatives' scores, such as ``mu.integral(alternatives)``.
        tol : float, default=1e-7
            Differences below this share of the largest possible one count as ties.
        solver, **options
            As in `solve`.

        Returns
        -------
        Preferences
            The boolean matrices `necessary` and `possible`.

        Warns
        -----
        FitWarning
            If a margin or slack variable makes constraints void, since the objective is ignored.
        """
        check_affine(scores, "scores")
        if scores.ndim != 1:
            raise ValueError(f"scores must be a vector, got shape {scores.shape}.")
        tol, chosen = check_non_negative(tol, "tol"), Solver.checked(solver, options, Progress())
        program, vector = self._over_constraints(scores)
        found = preferences_over(Range(program, vector, chosen), scores.size, tol)
        warn_of_free_margins(program, vector, chosen)
        return found

    def sample(
        self,
        mu: CapacityVariable,
        n: int,
        random_state: int | np.random.Generator | None = None,
    ) -> Draws:
        """Capacities drawn uniformly from those that meet the constraints.

        The objective plays no part, and other variables may take any feasible values.

        Parameters
        ----------
        mu : CapacityVariable
            Its feasible set must be a bounded polytope, which need not have full dimension.
        n : int
        random_state : int or numpy.random.Generator, optional

        Returns
        -------
        list of Capacity
            Its ``effective_sample_size`` says how many independent draws they are worth.

        Raises
        ------
        InfeasibleError, UnboundedError, TooLargeError
        """
        own, rng = symbolic_coordinates(mu), np.random.default_rng(random_state)
        program, vector = self._over_constraints(own.coefficients)
        rows, effective = uniform_values(program, vector, check_count(n, "n"), rng)
        return Draws((capacity_from(own.criteria, own.basis, row) for row in rows), effective)

    def __repr__(self) -> str:
        terms, constraints = listing(self.objective), listing(self.constraints)
        return f"Problem(objective=[{terms}], constraints=[{constraints}])"

    def _declared(self) -> Program:
        """The current terms and constraints as a `Program`, after checking their convexity."""
        terms = dict(self.objective)
        for name, term in terms.items():
            check_term(term, f"The term {name!r}")
        constraints = {}
        for name, item in self.constraints.items():
            parts = as_constraints(item, f"The constraint {name!r}")
            constraints[name] = [c for c in parts if c.size]  # a selection may be empty
            for constraint in constraints[name]:
                check_constraint(constraint, f"The constraint {name!r}")
        tiebreaks = [] if self.tiebreak is None else [as_term(self.tiebreak, "The tiebreak")]
        for tiebreak in tiebreaks:
            check_term(tiebreak, "The tiebreak")
        return Program(terms, constraints, constraints, tiebreaks=tiebreaks)

    def _rewrites(self) -> list[Rewrite]:
        return [FiniteSets(), SummedRows()]

    def _rewritten(self, program: Program) -> Program:
        for rewrite in self._rewrites():
            inversions = [rewrite.invert, *program.inversions]
            program = replace(rewrite.apply(program), inversions=inversions)
        return program

    def _variables(self) -> list[cp.Variable]:
        return variables_of(part for part in Contents.of(self).parts if hasattr(part, "variables"))

    def _solved(self, solver: Solver, shortcuts: bool, warm: bool) -> tuple[Program, Certificate]:
        """Set the variables to an optimum of the problem as it now stands."""
        program = self._rewritten(self._declared())
        check_parameters(program)
        program = with_current_data(program)
        return program, self._optimize(program, solver, shortcuts, warm)

    def _optimize(
        self, program: Program, solver: Solver, shortcuts: bool, warm: bool
    ) -> Certificate:
        return optimize(program, solver, shortcuts, warm)

    def _adopt_exported(self) -> None:
        """Record the user's own solution of `to_cvxpy` as a solve of this problem, if there is one.

        The problem is solved again, to measure the gap of the user's values.
        """
        if self._exported is None or self._exported.contents != Contents.of(self):
            return
        whole, program, _ = self._exported
        found = Snapshot(whole.variables())
        if any(value is None for _, value in found.values):
            return
        solver = whole.solver_stats.solver_name if whole.solver_stats else "CLARABEL"
        try:
            report = self.solve(solver if whole.is_mixed_integer() else "CLARABEL")
            gap = adopt(with_current_data(program), found, report.gap or 0.0)
        except BaseException:
            self._note_solve(None)
            found.restore()
            raise
        self._note_values(program, replace(report, solver=solver, gap=gap))

    def _note_values(self, program: Program, report: Report) -> None:
        """Record the current values as a solve, with their own terms and violations."""
        terms, report = _term_values(program), replace(report, violations=violations(program))
        self._note_solve(replace(report, objective=sum(terms.values()), terms=terms))

    def _note_solve(self, report: Report | None) -> None:
        """A hook for subclasses, called after each solve with its report, or None on failure."""

    def _over_constraints(self, expression: cp.Expression) -> tuple[Program, cp.Expression]:
        """The program and the expression, both rewritten so that its range stays the same."""
        program = self._declared()
        for rewrite in self._rewrites():
            program, expression = rewrite.apply_to_range(program, expression)
        return program, expression


@dataclass(frozen=True)
class Contents:
    """A problem's terms and constraints at one moment, compared by object identity.

    `parts` keeps the objects alive, so that their ids are not reused.
    """

    identities: list[tuple[str | None, int]]
    parts: list[Any] = field(compare=False)

    @classmethod
    def of(cls, problem: Problem) -> Self:
        named: list[tuple[str | None, Any]] = [*problem.objective.items(), (None, problem.tiebreak)]
        for name, item in problem.constraints.items():
            named += [(name, part) for part in (item if isinstance(item, list) else [item])]
        return cls([(name, id(part)) for name, part in named], [part for _, part in named])

    def parameter_values(self) -> list[Any]:
        """Copies of the current values of all Parameters."""
        parts = (part for part in self.parts if hasattr(part, "parameters"))
        found = (parameter for part in parts for parameter in part.parameters())
        return [None if p.value is None else value_of(p).copy() for p in found]


class Exported(NamedTuple):
    """The last result of `Problem.to_cvxpy`, with the program and contents it was built from."""

    whole: cp.Problem
    program: Program
    contents: Contents


def _term_values(program: Program) -> dict[str, float]:
    with np.errstate(all="ignore"):
        values = {
            name: np.asarray(term.value, float).item() for name, term in program.terms.items()
        }
    undefined = [name for name, value in values.items() if not np.isfinite(value)]
    if undefined:
        raise SolverFailedError(
            f"The answer lies where {listing(undefined)} is not finite. Constrain the "
            "argument to lie a little inside the term's domain.",
            cp.OPTIMAL,
        )
    return values
