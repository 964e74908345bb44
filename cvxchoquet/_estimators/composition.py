"""Adding an estimator's ridge, penalty, constraints and edit to its problem."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from cvxchoquet._cvxpy.trees import total_of
from cvxchoquet._errors import UnknownNameError, warn
from cvxchoquet._estimators.data_term import DataTerm
from cvxchoquet._estimators.integral.problems import IntegralProblem
from cvxchoquet._estimators.integral_predictor import IntegralPredictor
from cvxchoquet._estimators.model_problem import ModelProblem
from cvxchoquet._estimators.scaled_rows import ScaledRows
from cvxchoquet._estimators.scaling import mean_variance
from cvxchoquet._input.arguments import check_non_negative, listing
from cvxchoquet._input.types import Table
from cvxchoquet._modeling.constraints import monotone
from cvxchoquet._modeling.hints import monotonicity_in
from cvxchoquet._modeling.losses.checked import spread_and_curvature
from cvxchoquet._modeling.variable import CapacityVariable
from cvxchoquet._solving.named import NotAConstraintError, as_term
from cvxchoquet._solving.problem import Contents

Penalty: TypeAlias = Callable[[CapacityVariable], cp.Expression]
Statement: TypeAlias = Callable[[CapacityVariable], Any]
Statements: TypeAlias = Mapping[str, Statement | None] | Iterable[Statement] | None
Edit: TypeAlias = Callable[[Any, Table, Table], object]


def add_ridges(
    problem: IntegralProblem, predictor: IntegralPredictor, term: DataTerm[ScaledRows], alpha: Any
) -> None:
    alpha = _auto_alpha(term) if is_auto(alpha) else check_non_negative(alpha, "alpha")
    problem.tiebreak = predictor.integral.ridge()  # which `solve` skips where the optimum is unique
    problem.objective["ridge"] = alpha * problem.tiebreak
    squares = [part for block in predictor.linear_blocks for part in block.tiebreaks()]
    if squares:
        # An effect costs what it would as that of a criterion, whatever the scale of those.
        weight = alpha / mean_variance(term.rows.inputs, term.weights)
        problem.objective["covariate ridge"] = weight * total_of(squares)


def is_auto(alpha: Any) -> bool:
    return isinstance(alpha, str) and alpha == "auto"


def _auto_alpha(term: DataTerm[ScaledRows]) -> float:
    """The ridge weighs as much as one row does, whatever the loss and the unit of y.

    Weights that are all below 0.1, or mostly 10 and more, count no rows, so it follows their order
    of magnitude. Under the squared loss it never exceeds 1, as in scikit-learn's `Ridge`.
    """
    loss, weights = term.row_loss.loss, np.ones(1) if term.weights is None else term.weights
    least = 0 if loss.profile().is_quadratic else np.median(weights)
    weight = 10.0 ** math.trunc(math.log10(np.clip(1, least, weights.max())))
    return spread_and_curvature(loss)[1] / 2 * weight


def add_penalty(problem: IntegralProblem, penalty: Penalty | None, penalty_weight: float) -> None:
    weight = check_non_negative(penalty_weight, "penalty_weight")
    if penalty is None:
        return
    if not callable(penalty):
        raise NotAConstraintError(
            f"penalty must be a function of mu, such as cvxchoquet.lasso; got {penalty!r}."
        )
    problem.objective["penalty"] = weight * as_term(penalty(problem.capacity), "The penalty")


def add_constraints(
    problem: IntegralProblem, built_in: Mapping[str, Statement], statements: Statements
) -> None:
    """The user's statements merged over the built-in ones: add, swap, or drop with None."""
    merged = dict(built_in)
    for name, statement in named_statements(statements).items():
        if statement is not None:
            merged[name] = statement
        elif merged.pop(name, None) is None:
            raise UnknownNameError(
                f"constraints drops {name!r}, but there is no such constraint. "
                f"The built-in ones are: {listing(built_in) or 'none'}."
            )
    for name, statement in merged.items():
        if not callable(statement):
            raise NotAConstraintError(
                f"The constraint {name!r} must be a function of mu, as in "
                f"lambda mu: mu.total <= 2; got {statement!r}."
            )
        try:
            problem.constraints[name] = statement(problem.capacity)
        except Exception as error:
            error.add_note(f"This happened in the constraint {name!r}.")
            raise
        if merged.get("monotone") is built_in.get("monotone") is monotone:
            _warn_of_partial_monotonicity(name, problem.constraints[name])


def _warn_of_partial_monotonicity(name: str, stated: Any) -> None:
    for held in monotonicity_in(stated if isinstance(stated, list) else [stated]):
        if len(held.positions) < held.basis.d:
            warn(
                f"The constraint {name!r} holds some criteria monotone, but the built-in one "
                "already holds all. To replace that, name it 'monotone'."
            )


def apply_edit(problem: ModelProblem, edit: Edit, X: Table, y: Table) -> None:
    if not callable(edit):
        raise NotAConstraintError(f"edit must be a function of (problem, X, y), got {edit!r}.")
    before = Contents.of(problem)
    try:
        returned = edit(problem, X, y)
    except Exception as error:
        error.add_note("This happened in edit(problem, X, y).")
        raise
    if returned is not None and returned is not problem and Contents.of(problem) == before:
        raise NotAConstraintError(
            f"edit returned a {type(returned).__name__}, and left the problem as it was. It must "
            "change the problem in place, as in problem.constraints['floor'] = ..."
        )


def named_statements(statements: Statements) -> dict[str, Statement | None]:
    if statements is None or isinstance(statements, Mapping):
        return dict(statements or {})
    listed = [statements] if callable(statements) else statements
    if not isinstance(listed, list | tuple):  # an iterator would be spent by the first fit
        raise NotAConstraintError(
            "constraints must be a list of functions of mu, or a mapping from names to them; "
            f"got {statements!r}."
        )
    return {
        f"{getattr(statement, '__name__', type(statement).__name__)}[{position}]": statement
        for position, statement in enumerate(listed)
    }
