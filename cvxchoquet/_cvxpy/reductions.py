"""Individual steps of CVXPY's compilation, and the coefficients of affine expressions."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import MulExpression
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.reductions.dcp2cone.dcp2cone import Dcp2Cone

from cvxchoquet._capacity.operators import ComposedDesign, Design
from cvxchoquet._cvxpy.atoms import LazyProduct, check_lazy_matrices, is_design_times_variable
from cvxchoquet._cvxpy.trees import substitute
from cvxchoquet._cvxpy.values import Layout, value_of
from cvxchoquet._errors import RefusedOptionsError, UnsuitableSolverError
from cvxchoquet._input.types import Floats, Matrix
from cvxchoquet._signals import caught_signals


def cone_constraints(constraint: cp.Constraint) -> list[cp.Constraint]:
    """An equivalent list of constraints with affine arguments, using auxiliary variables.

    The dual of the last one is the dual of the given constraint.
    """
    if all(arg.is_affine() for arg in constraint.args):
        return [constraint]
    return list(Dcp2Cone().apply(cp.Problem(cp.Minimize(0), [constraint]))[0].constraints)


def integer_form(constraint: cp.FiniteSet) -> list[cp.Constraint]:
    """An equivalent list of linear constraints, with a boolean for each entry and member."""
    entries, members = cp.vec(constraint.expre, order="F"), value_of(constraint.vec)
    chosen = cp.Variable((entries.size, members.size), boolean=True)
    return [cp.sum(chosen, axis=1) == 1, entries == chosen @ members]


@caught_signals()  # a signal handler's exception must not be taken for a backend failure
def problem_data(problem: cp.Problem, solver: Any, backend: str | None = None, **more: Any) -> Any:
    """`cvxpy.Problem.get_problem_data`, with Parameters taken at their current values.

    With ``ignore_dpp=False``, CVXPY keeps the compilation for their next values. The default
    backend of CVXPY 1.10 fails on some atoms, such as `broadcast_to`. The compilation is then
    repeated with the SciPy backend, unless a backend was requested.
    """
    more.setdefault("ignore_dpp", bool(problem.parameters()))
    try:
        return problem.get_problem_data(solver, canon_backend=backend, **more)
    except (ValueError, NotImplementedError):
        fresh = cp.Problem(problem.objective, problem.constraints)  # `problem` caches its chain
        return fresh.get_problem_data(solver, canon_backend=backend or "SCIPY", **more)


def can_take(solver: str, objective: cp.Expression, constraints: list[cp.Constraint]) -> bool:
    """Whether CVXPY can build a reduction chain for this solver. Nothing is compiled."""
    problem = cp.Problem(cp.Minimize(objective), constraints)
    try:
        problem._construct_chain(solver=solver, ignore_dpp=True)  # noqa: SLF001
    except cp.SolverError:
        return False
    return True


def solve_quietly(
    problem: cp.Problem, solver: str, verbose: bool, settings: Mapping[str, Any]
) -> tuple[str, str]:
    """Solve, and return CVXPY's status and the solver's own.

    Unlike `cvxpy.Problem.solve`, this neither warns of an inaccurate solution nor raises an error
    for a failed one.
    """
    settings = copy.deepcopy(dict(settings))  # some of CVXPY's solver interfaces modify them
    try:
        data, chain, inverse = problem.get_problem_data(solver, solver_opts=settings)
    except cp.SolverError as error:
        raise UnsuitableSolverError(str(error), "unsupported") from error
    try:
        raw = chain.solve_via_data(problem, data, False, verbose, settings)
    except (cp.SolverError, ValueError, TypeError) as error:
        raise RefusedOptionsError(str(error)) from error
    solution = chain.invert(raw, inverse)
    if solver == cp.SCIPY and raw["status"] == 1:  # a limit, which CVXPY may report as an error
        return cp.USER_LIMIT, str(raw["message"])
    if solution.status in cp.settings.SOLUTION_PRESENT and solution.primal_vars:
        with np.errstate(all="ignore"):  # this evaluates the objective, which may be undefined
            problem.unpack(solution)
    info = raw.get("info") if isinstance(raw, dict) else None
    return solution.status, str(info.get("status") if isinstance(info, dict) else solution.status)


class LinearMap(NamedTuple):
    """One term ``sign * linear.T @ variable`` of an affine expression.

    `linear` is a `Design`, or a sparse matrix of shape (variable size, expression size). For a
    scalar term, which is added to every entry, it is a dense array with one column.
    """

    variable_id: int
    sign: float
    linear: Any


class AffineParts:
    """An affine expression, decomposed into a `constant` and a list of linear `maps`.

    Entries are in column-major order. The constant may be a single number for all of them.
    """

    def __init__(self, expression: cp.Expression) -> None:
        self.constant: Any = 0.0
        self.maps: list[LinearMap] = []
        self._add(expression, 1.0)

    def _add(self, expression: Any, sign: float) -> None:
        if expression.is_constant():
            scalar = isinstance(expression, Promote)
            value = value_of(expression.args[0] if scalar else expression)
            self.constant = self.constant + sign * np.ravel(value, order="F")
        elif isinstance(expression, AddExpression | Promote):
            for arg in expression.args:
                self._add(arg, sign)
        elif isinstance(expression, NegExpression):
            self._add(expression.args[0], -sign)
        elif isinstance(expression, cp.Variable):
            self._add_matrix(expression.id, sign, sp.eye_array(expression.size, format="csc"))
        elif is_design_times_variable(expression):
            self.maps.append(LinearMap(expression.args[0].id, sign, expression.operator))
        elif isinstance(expression, LazyProduct) and isinstance(expression.operator, Design):
            self._add_composed(expression.operator, expression.args[0], sign)
        elif _is_matrix_times_variable(expression):
            matrix, variable = expression.args
            rows = matrix.value.reshape(-1, variable.size)
            self._add_matrix(variable.id, sign, sp.csc_array(rows.T))
        else:
            self._add_compiled(expression, sign)

    def _add_composed(self, design: Design, coefficients: cp.Expression, sign: float) -> None:
        """Add a design times affine coefficients, as of a sum of capacities, without forming it."""
        inner, size = AffineParts(coefficients), coefficients.size
        if np.any(inner.constant):
            self.constant = self.constant + sign * design.apply(np.zeros(size) + inner.constant)
        for key, factor, linear in inner.maps:
            matrix = linear.design(slice(None)) if isinstance(linear, Design) else linear
            matrix = matrix if matrix.shape[1] == size else np.repeat(matrix, size, axis=1)
            self.maps.append(LinearMap(key, sign * factor, ComposedDesign(design, matrix)))

    def _add_compiled(self, expression: cp.Expression, sign: float) -> None:
        check_lazy_matrices([expression])
        # `expression.grad` is not used: it lacks some atoms, and is wrong for some 3-D arrays.
        plain = {v.id: cp.Variable(v.shape) for v in expression.variables()}
        problem = cp.Problem(cp.Minimize(0), [substitute(expression, plain) <= 0])
        data = problem_data(problem, cp.CLARABEL)[0]
        if data["A"].shape != (expression.size, sum(v.size for v in plain.values())):
            self._add_probed(substitute(expression, plain), plain, sign)
            return
        self.constant = self.constant - sign * data["b"]
        for key, variable in plain.items():
            start = data["param_prob"].var_id_to_col[variable.id]
            columns = data["A"][:, start : start + variable.size]
            self._add_matrix(key, sign, sp.csc_array(columns.T))

    def _add_probed(
        self, expression: cp.Expression, plain: dict[int, cp.Variable], sign: float
    ) -> None:
        """Find the coefficients by evaluating the expression at 0 and at each unit vector.

        This is for atoms such as cumsum, which compile with auxiliary variables.
        """
        layout = Layout(plain.values())

        def at(point: Floats) -> Floats:
            layout.write(point)
            return np.ravel(value_of(expression), order="F")

        constant = at(np.zeros(layout.size))
        self.constant = self.constant + sign * constant
        rows = [
            sp.csr_array([at(np.eye(1, layout.size, i)[0]) - constant]) for i in range(layout.size)
        ]
        for key, variable in plain.items():
            self._add_matrix(key, sign, sp.vstack(rows[layout.places[variable.id]], "csc"))

    def _add_matrix(self, key: int, sign: float, matrix: Matrix) -> None:
        self.maps.append(LinearMap(key, sign, matrix.toarray() if matrix.shape[1] == 1 else matrix))


def _is_matrix_times_variable(expression: Any) -> bool:
    """Whether the matrix can be read off directly. Compiling many rows takes seconds."""
    if type(expression) is not MulExpression:
        return False
    left, right = expression.args
    is_pair = isinstance(left, cp.Constant) and isinstance(right, cp.Variable)
    return is_pair and left.ndim in (1, 2) and right.ndim == 1
